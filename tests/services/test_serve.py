"""`sweep serve` as a process: its options, its file limit, its log and its shutdown. tests/serving has the rest."""

import asyncio
import resource
import socket
import sys
from functools import partial

import openai
import pytest
import requests

from sweeper.serving.listener import raise_file_limit
from tests.helpers import ROOT, end, free_port, serving, start, wait_until
from tests.serving.harness import API_KEY, parse_metrics
from tests.serving.routers import EASY, HARD, sweep_flat_prices
from tests.serving.traffic import make_message
from tests.upstream import OUTPUT_TOKENS

REQUEST_COUNT = 800


def make_request(prompt, **headers):
    messages = [make_message("user", prompt)]
    return {"model": "auto", "messages": messages, "metadata": {"tier": "paid"}, "extra_headers": headers}


async def stream_concurrently(url, count):
    """Return the text of each of `count` streams that are all requested at once, and each last a while."""
    async with openai.AsyncOpenAI(base_url=url, api_key=API_KEY, max_retries=0, timeout=600) as client:

        async def read_stream():
            stream = await client.chat.completions.create(**make_request(EASY, **{"X-Pause": "0.3"}), stream=True)
            return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

        return await asyncio.gather(*(read_stream() for _ in range(count)))


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def upstream_url():
    raise_file_limit()  # For the client and the upstream.
    port = free_port()
    with serving([sys.executable, "-m", "tests.upstream", port], port, "/health", ROOT) as url:
        yield url


def test_process_serves_at_the_usual_file_limit_and_finishes_open_requests_on_sigterm(tmp_path, upstream_url):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    options = ["--name", "medium=vendor/mid", "--unavailable", "large", "--price", "medium=0,0.25"]
    process = start(
        *("serve", sweep_flat_prices(tmp_path), "--upstream", upstream_url, "--port", port, *options),
        cwd=tmp_path,
        preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, (1024, 1024)),
    )
    try:
        assert f"{url}/v1" in process.stdout.readline()
        assert asyncio.run(stream_concurrently(f"{url}/v1", REQUEST_COUNT)) == ["012"] * REQUEST_COUNT

        with openai.OpenAI(base_url=f"{url}/v1", api_key=API_KEY, max_retries=0) as client:
            assert client.chat.completions.create(**make_request(HARD)).model == "vendor/mid"
            metrics = parse_metrics(requests.get(f"{url}/metrics").text)
            assert metrics["router_requests_total", "small", "answered"] == REQUEST_COUNT
            assert metrics["router_spend_total", "medium"] == 0.25 * OUTPUT_TOKENS

            stream = client.chat.completions.create(**make_request(EASY, **{"X-Pause": "0.3"}), stream=True)
            process.terminate()
            wait_until(lambda: not is_listening(port))
            assert list(stream)[-1].choices[0].finish_reason == "stop"
        assert process.communicate(timeout=120) == ("", ""), "It must log no prompt and no key."
        assert process.returncode == 0
    finally:
        if process.returncode is None:
            end(process)
