"""A proxy and a stand-in upstream on an event loop of this process, so that each test can have new ones."""

import asyncio
import json
import threading
from contextlib import contextmanager

import openai
import requests
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from sweeper.serving.server import ProxyServer
from tests.helpers import free_port
from tests.serving.traffic import make_message, make_settings
from tests.upstream import StandInUpstream

API_KEY = "sk-a-secret-key"
APIS = ["chat", "responses"]


def parse_metrics(text):
    """Return each sample of Prometheus' `text`, keyed by its name, or by its name and its label values."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(one.name, *one.labels.values()) if one.labels else one.name: one.value for one in samples}


def get_model(response):
    return response.headers["X-Router-Model"]


def get_received(response):
    """Return the body and the headers that the upstream received, from its unstreamed `response`."""
    reply = response.parse()
    return json.loads(reply.output_text if hasattr(reply, "output") else reply.choices[0].message.content)


def iterate_tokens(response):
    for event in response.parse():
        if hasattr(event, "choices"):
            token = event.choices[0].delta.content
        else:
            token = event.delta if event.type == "response.output_text.delta" else None
        if token:
            yield token


class RunningProxy:
    def __init__(self, url, upstream, loop):
        self.url = url
        self.upstream = upstream
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key=API_KEY, max_retries=0, timeout=120)
        self._loop = loop

    def send(self, messages, trouble="", api="chat", headers=None, client=None, **options):
        """Return the raw response to `messages`, which may be a user's text, from OpenAI's client."""
        client = client or self.client
        messages = [make_message("user", messages)] if isinstance(messages, str) else messages
        options = {"model": "auto", "metadata": {"tier": "paid"}} | options
        options["extra_headers"] = {"X-Trouble": trouble} | (headers or {})
        if api == "chat":
            return client.chat.completions.with_raw_response.create(messages=messages, **options)
        return client.responses.with_raw_response.create(input=messages, **options)

    def open_gate(self):
        self._loop.call_soon_threadsafe(self.upstream.gate.set)

    def get_metrics(self):
        return parse_metrics(requests.get(f"{self.url}/metrics").text)

    def get_outcomes(self):
        """Return the number of calls by model and outcome, where it is not 0."""
        metrics = self.get_metrics().items()
        return {key[1:]: count for key, count in metrics if key[0] == "router_requests_total" and count}


@contextmanager
def run_proxy(directory, **settings):
    """Serve the router in `directory` with the `ServerSettings` fields in `settings`."""
    upstream = StandInUpstream()
    runner = web.AppRunner(upstream.app, handler_cancellation=True, shutdown_timeout=0.01, max_field_size=2**16)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    port = free_port()
    settings = {"upstream": f"http://127.0.0.1:{runner.addresses[0][1]}", "port": port} | settings
    server = ProxyServer(directory, make_settings(**settings))
    stop = asyncio.Event()
    is_listening = threading.Event()
    thread = threading.Thread(target=loop.run_until_complete, args=[server.serve_until(stop, is_listening.set)])
    thread.start()
    proxy = RunningProxy(f"http://127.0.0.1:{port}", upstream, loop)
    try:
        assert is_listening.wait(60)
        yield proxy
    finally:
        proxy.client.close()
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()
