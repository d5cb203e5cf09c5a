"""`sweep serve` and `router.route` on single prompts.

    python -m benchmarks.serving FILE

FILE is a space file whose only feature is a text. The upstream is the tests' stand-in, on this machine.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
import psutil
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from benchmarks.common import SWEEP
from sweeper import load_router
from tests.helpers import ROOT, free_port, read, search, serving

STREAMS, ROUNDS = 200, 6


def medians_ms(calls, texts):
    """The calls take turns, so that a change in the machine's speed affects them alike."""
    seconds = []
    for text in texts:
        for call in calls:
            started = time.perf_counter()
            call(text)
            seconds.append(time.perf_counter() - started)
    return 1000 * np.median(np.reshape(seconds, (-1, len(calls))), 0)


async def chat(session, url, text, **options):
    body = {"model": "auto", "messages": [{"role": "user", "content": text}], **options}
    async with session.post(f"{url}/v1/chat/completions", json=body, raise_for_status=True) as response:
        return response.headers.get("X-Router-Model"), await response.read()


async def measure_proxy(upstream, proxy, texts, routes):
    async with aiohttp.ClientSession() as session:
        seconds, chosen = {upstream: [], proxy: []}, []
        for text in texts:
            for url, own in seconds.items():
                started = time.perf_counter()
                model, _ = await chat(session, url, text)
                own.append(time.perf_counter() - started)
            chosen.append(model)
    direct, routed = (1000 * np.median(own) for own in seconds.values())
    print(f"a direct call {direct:.2f} ms, through the proxy {routed:.2f} ms")
    print(f"the same choice as route on {sum(np.array(chosen) == routes)} of {len(texts)} test rows")

    (server,) = (child for child in psutil.Process().children() if "serve" in child.cmdline())
    slowly, megabytes = {"X-Pieces": "40", "X-Pause": "0.1"}, []
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=slowly) as session:
        for _ in range(ROUNDS):
            ended = await asyncio.gather(
                *(chat(session, proxy, texts[n % len(texts)], stream=True) for n in range(STREAMS))
            )
            assert all(body.endswith(b"[DONE]\n\n") for _, body in ended)
            megabytes.append(round(server.memory_info().rss / 1e6))
    print(f"{ROUNDS} rounds of {STREAMS} open streams, with no error. MB after each: {megabytes}")


def main(file, folder):
    run, table = search(file, "search.trials=32", out=folder), read(file)
    (column,) = table.spec.data.features
    texts, test = np.array(table.source.read([column])[column].text().to_pylist(), object), table.split == 2
    budget = run.findings.proxyier[len(run.findings.proxyier) // 2].budget
    router = load_router(folder, budget=budget)
    rival = make_pipeline(TfidfVectorizer(sublinear_tf=True, min_df=2, ngram_range=(1, 2)), Ridge())
    rival.fit(texts[~test], table.judged.right[~test])
    calls = lambda text: router.route({column: [text]}), lambda text: rival.predict([text]).argmax()
    ours, theirs = medians_ms(calls, texts[test])
    print(f"one prompt: route {ours:.3f} ms, scikit-learn {theirs:.3f} ms, ratio {ours / theirs:.2f}")

    ports = free_port(), free_port()
    with serving([sys.executable, "-m", "tests.upstream", ports[0]], ports[0], "/health", ROOT) as upstream:
        serve = [SWEEP, "serve", folder, "--upstream", upstream, "--port", ports[1], "--budget", budget]
        with serving(serve, ports[1], "/health", ROOT) as proxy:
            asyncio.run(measure_proxy(upstream, proxy, texts[test], router.route({column: list(texts[test])})))


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch) / "run")
