"""The kinds of traffic that applications send, and a simulation of serving them without HTTP."""

from typing import NamedTuple

import numpy as np

from sweeper.serving.content import Api, read_content
from sweeper.serving.metrics import ANSWERED, ProxyMetrics
from sweeper.serving.pricing import TokenUsage
from sweeper.serving.reloading import RouterLoader
from sweeper.serving.selection import CallResult, ModelSelector
from sweeper.serving.settings import ServerSettings, build_listen_url, parse_upstream_url

FILLER = "Follow the house style, keep every reply short, and cite the handbook wherever it applies. "


def make_text(length):
    return (FILLER * (length // len(FILLER) + 1))[:length]


def make_message(role, content):
    return {"role": role, "content": content}


def make_earlier_turns(index, turn_length):
    """Return three earlier turns, which begin a different conversation for each `index`."""
    text = make_text(turn_length)
    return [make_message("user", f"{index} {text}"), make_message("assistant", text), make_message("user", text)]


# Each takes a prompt, the request's index and the length of an earlier turn, and returns the messages.
TRAFFIC_KINDS = {
    "as in the table": lambda prompt, index, turn_length: [make_message("user", prompt)],
    "three earlier turns": lambda prompt, index, turn_length: [
        *make_earlier_turns(index, turn_length),
        make_message("user", prompt),
    ],
    "system prompt of 1,200": lambda prompt, index, turn_length: [
        make_message("system", make_text(1_200)),
        make_message("user", prompt),
    ],
    "system prompt of 9,000": lambda prompt, index, turn_length: [
        make_message("system", make_text(9_000)),
        make_message("user", prompt),
    ],
    "context of 80,000": lambda prompt, index, turn_length: [make_message("user", f"{make_text(80_000)}\n{prompt}")],
}


def make_settings(upstream="http://127.0.0.1:9", port=8000, **changes):
    defaults = {"stream_timeout": 120, "max_request_bytes": 32_000_000}
    return ServerSettings(parse_upstream_url(upstream), build_listen_url("127.0.0.1", port), **defaults | changes)


class SimulatedCall(NamedTuple):
    model: str
    usage: TokenUsage


class SimulatedProxy:
    """The proxy's choice of model and its accounting, for an upstream that always answers at once."""

    def __init__(self, directory, **changes):
        settings = make_settings(**changes)
        self.metrics = ProxyMetrics()
        self.deployment = RouterLoader(directory, settings, self.metrics).deployment
        self.selector = ModelSelector(settings, self.metrics)
        self._evaluations = {}

    def send_request(self, messages, count_usage, session_id=None, budget=None, failing=()):
        """Return the call that answers `messages`. `count_usage` takes its model, and `failing` models answer 400."""
        request = self.deployment.read_request(read_content(Api.CHAT, {"messages": messages}, session_id), budget)
        excluded = self.deployment.retired
        while True:
            key = (hash(self.deployment.reader.get_prompt(request.content)), budget, excluded)
            if key not in self._evaluations:
                self._evaluations[key] = request.evaluate_router(excluded)
            call = self.selector.begin_call(request, self._evaluations[key], excluded)
            if call.model not in failing:
                usage = count_usage(call.model)
                self.selector.end_call(call, CallResult(ANSWERED, is_billed=True, is_served=True, usage=usage))
                return SimulatedCall(call.model, usage)
            self.selector.end_call(call, CallResult("400", is_billed=False))
            excluded |= {call.model_index}


def compute_bills(calls, token_rates):
    return np.array([np.dot(token_rates[call.model], call.usage) for call in calls])
