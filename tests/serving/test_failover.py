"""What the caller gets, and what is counted, when a model fails."""

import asyncio
import itertools
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from email.utils import formatdate

import openai
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from sweeper import Router, load_router
from sweeper.routing.folder import load_stored_router
from sweeper.serving import circuit_breaker, reloading, settings
from sweeper.serving.circuit_breaker import CircuitBreaker
from sweeper.serving.deployment import RoutedRequest
from sweeper.serving.failures import FailureKind, classify_error, get_retry_after, parse_retry_after
from sweeper.serving.replies import split_events
from tests.helpers import many_experts, search, wait_until
from tests.serving.harness import APIS, get_model, get_received, iterate_tokens
from tests.serving.routers import CALL_PRICES, EASY, HARD, make_prompts


def read_until_closed(tokens):
    """Assert that the stream of `tokens` ends in an error, and neither looks complete nor hangs."""
    with pytest.raises(Exception) as caught:
        list(tokens)
    assert "Timeout" not in type(caught.value).__name__
    assert type(caught.value).__module__.startswith(("openai", "httpx"))


@pytest.mark.parametrize("api", APIS)
def test_unstreamed_answer_may_take_longer_than_the_stream_timeout(start_proxy, flat_run, api):
    proxy = start_proxy(flat_run, stream_timeout=0.01)
    with ThreadPoolExecutor() as pool:
        response = pool.submit(proxy.send, HARD, "*=slow", api)
        wait_until(lambda: proxy.upstream.calls)
        time.sleep(0.1)
        proxy.open_gate()
    assert get_model(response.result()) == "large"
    assert proxy.upstream.called_models == ["large"]


def test_generation_timeout_costs_one_billed_generation_despite_client_retries(start_proxy, flat_run, monkeypatch):
    monkeypatch.setattr(settings, "GENERATION_TIMEOUT_SECONDS", 0.5)
    proxy = start_proxy(flat_run, stream_timeout=0.01)
    with pytest.raises(openai.APIStatusError) as caught:
        proxy.send(HARD, "*=slow", client=proxy.client.with_options(max_retries=2))
    assert caught.value.status_code == 504
    assert proxy.get_outcomes() == {("large", "timeout"): 1}
    assert proxy.get_metrics()["router_spend_total", "large"] == pytest.approx(5)


def test_generation_timeout_is_shared_by_all_calls_of_a_request(proxy, monkeypatch):
    deadlines = []
    timeout_at = asyncio.timeout_at
    monkeypatch.setattr(asyncio, "timeout_at", lambda deadline: timeout_at(deadlines.append(deadline) or deadline))
    assert get_model(proxy.send(HARD, "large=408,medium=408")) == "small"
    assert deadlines.count(deadlines[0]) == 3


@pytest.mark.parametrize(
    ("trouble", "status", "model"),
    [
        ("large=429,*=context", 429, "large"),
        ("medium=503,*=tools", 503, "medium"),
        ("large=context,*=retired", 400, "large"),
    ],
)
def test_error_of_a_capable_model_takes_priority_over_that_of_a_fallback(proxy, trouble, status, model):
    with pytest.raises(openai.APIStatusError) as caught:
        proxy.send(HARD, trouble)
    assert (caught.value.status_code, get_model(caught.value.response)) == (status, model)
    assert caught.value.response.headers["x-should-retry"] == "false"


def test_stream_that_ends_before_its_last_choice_closes_the_connection(proxy):
    # The first choice finishes with the fifth event.
    read_until_closed(iterate_tokens(proxy.send(HARD, "large=truncate@5", stream=True, n=2)))
    assert proxy.get_outcomes() == {("large", "stream error"): 1}
    assert list(iterate_tokens(proxy.send(HARD, "large=truncate@5", stream=True))) == ["0", "1", "2"]


def test_single_model_pick_fails_over_by_features_as_route_does(start_proxy, flat_run, monkeypatch):
    stored = load_stored_router(flat_run).with_goal(budget=5)
    stored = replace(stored, points={family: [stored.singles[2]] for family in stored.points})
    monkeypatch.setattr(reloading, "load_stored_router", lambda directory: stored)
    proxy = start_proxy(flat_run)
    routes = Router(stored).route({"question": [EASY, HARD], "tier": ["paid"] * 2}, unavailable=["large"])
    assert [get_model(proxy.send(prompt)) for prompt in (EASY, HARD)] == ["large", "large"]
    assert [get_model(proxy.send(prompt, "large=503")) for prompt in (EASY, HARD)] == routes == ["small", "medium"]


def test_retries_do_not_multiply_across_layers(proxy):
    assert get_received(proxy.send(HARD))["headers"]["x-litellm-num-retries"] == "0"
    with pytest.raises(openai.RateLimitError, match="small fails") as caught:
        proxy.send(HARD, "large=503,medium=500,small=429", client=proxy.client.with_options(max_retries=2))
    assert caught.value.response.headers["Retry-After"] == "700"
    assert proxy.upstream.called_models[1:] == ["large", "medium", "small"]


def test_abandoned_call_is_closed_upstream_and_billed(proxy):
    body = json.dumps({"model": "auto", "messages": [{"role": "user", "content": HARD}], "metadata": {"tier": "paid"}})
    with socket.create_connection(("127.0.0.1", int(proxy.url.rpartition(":")[2]))) as connection:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nX-Trouble: *=slow\r\nContent-Length: {len(body)}"
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_until(lambda: proxy.upstream.open_count == 1)
    wait_until(lambda: proxy.upstream.open_count == 0)
    assert proxy.get_outcomes() == {("large", "hung up"): 1}
    assert proxy.get_metrics()["router_spend_total", "large"] == pytest.approx(5)


@pytest.mark.parametrize(("api", "stream"), [("chat", False), ("chat", True), ("responses", False)])
@pytest.mark.parametrize(
    ("trouble", "outcome", "spend"),
    [
        *((trouble, "400", 0) for trouble in ("context", "tools", "vision", "unlisted")),
        *((status, status, 0) for status in ("429", "503")),
        ("retired", "404", 0),
        ("408", "408", 5),
        ("drop", "no answer", 5),
    ],
)
def test_next_model_answers_when_the_chosen_one_cannot(proxy, trouble, outcome, spend, api, stream):
    response = proxy.send(HARD, f"large={trouble}", api=api, stream=stream)
    assert get_model(response) == "medium"
    assert not stream or list(iterate_tokens(response)) == ["0", "1", "2"]
    assert proxy.get_outcomes() == {("large", outcome): 1, ("medium", "answered"): 1}
    assert proxy.get_metrics()["router_spend_total", "large"] == pytest.approx(spend)


@pytest.mark.parametrize(("trouble", "status"), [("invalid", 400), ("401", 401), ("422", 422)])
def test_request_that_every_model_would_reject_returns_at_once(proxy, trouble, status):
    for _ in range(5):
        with pytest.raises(openai.APIStatusError) as caught:
            proxy.send(HARD, f"*={trouble}")
        assert caught.value.status_code == status
    assert proxy.upstream.called_models == ["large"] * 5


def test_incapable_models_do_not_count_against_the_limit_on_failed_calls(start_proxy, tmp_path):
    proxy = start_proxy(search(many_experts(tmp_path, 4)).folder.path)
    with pytest.raises(openai.InternalServerError):
        proxy.send(EASY, "*=500", metadata={"topic": "t1"})
    assert len(proxy.upstream.calls) == 3
    assert get_model(proxy.send(EASY, "*=context,small=none", metadata={"topic": "t1"})) == "small"
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        proxy.send(EASY, "*=context", metadata={"topic": "t1"})
    assert len(set(proxy.upstream.called_models[-5:])) == 5


def test_rate_limited_model_rests_only_for_that_key(proxy):
    assert [get_model(proxy.send(HARD, "large=429")) for _ in range(3)] == ["medium"] * 3
    assert proxy.upstream.called_models.count("large") == 1
    assert get_model(proxy.send(HARD, client=proxy.client.with_options(api_key="another"))) == "large"
    assert get_model(proxy.send(HARD, "medium=503,small=503")) == "large", "A resting model is the last resort."


def test_failing_model_rests_and_is_tried_again(start_proxy, flat_run, monkeypatch):
    clock = [0]
    monkeypatch.setattr(circuit_breaker, "monotonic", lambda: clock[0])
    proxy = start_proxy(flat_run)
    for _ in range(6):
        proxy.send(HARD, "large=503")
    assert proxy.upstream.called_models.count("large") == circuit_breaker.FAILURE_THRESHOLD
    clock[0] += circuit_breaker.INITIAL_COOLDOWN_SECONDS
    assert [get_model(proxy.send(HARD)) for _ in range(2)] == ["large", "large"]


def test_circuit_breaker_probes_with_one_call_and_backs_off(monkeypatch):
    clock = [0]
    monkeypatch.setattr(circuit_breaker, "monotonic", lambda: clock[0])
    breaker = CircuitBreaker()
    call_times = []
    for clock[0] in range(200):
        if not breaker.is_open("large", caller=1):
            breaker.record_attempt("large", caller=1)
            assert breaker.is_open("large", caller=2) == (len(call_times) >= 3)
            breaker.record_failure("large", 1, FailureKind.SERVER_ERROR, None)
            call_times.append(clock[0])
    assert call_times == [0, 1, 2, 7, 17, 37, 77, 137, 197]

    breaker.record_failure("small", 1, FailureKind.RATE_LIMITED, retry_after=30)
    breaker.record_success("small", caller=1)
    assert breaker.is_open("small", caller=1)
    clock[0] += 30
    assert not breaker.is_open("small", caller=1)


def test_outage_keeps_the_budget_as_route_does(start_proxy, flat_run):
    proxy = start_proxy(flat_run, goal={"budget": 2.3})
    prices = [CALL_PRICES[get_model(proxy.send(prompt, "small=503"))] for prompt in make_prompts(100, 3)[0]]
    assert load_router(flat_run, budget=2.3).keeps_goal_without(["small"])
    assert sum(prices) / len(prices) <= 2.3 * 1.05


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("fault", ["error@0", "error@1", "garble@1", "truncate@1", "break@1", "framing@1"])
def test_stream_fault_before_the_first_token_fails_over(proxy, fault, api):
    proxy.open_gate()
    response = proxy.send(HARD, f"large={fault}", api=api, stream=True)
    assert (get_model(response), list(iterate_tokens(response))) == ("medium", ["0", "1", "2"])
    outcome, spend = ("stream error", 0) if fault.startswith("error") else ("no answer", 5)
    assert proxy.get_outcomes() == {("large", outcome): 1, ("medium", "answered"): 1}
    assert proxy.get_metrics()["router_spend_total", "large"] == pytest.approx(spend)


@pytest.mark.parametrize("trouble", ["slow", "stall@1"])
def test_stream_without_a_token_in_time_is_abandoned_for_the_next_model(start_proxy, flat_run, trouble):
    proxy = start_proxy(flat_run, stream_timeout=0.1)
    with pytest.raises(openai.APIStatusError) as caught:
        proxy.send(HARD, f"*={trouble}", stream=True)
    assert caught.value.status_code == 504
    assert proxy.get_outcomes() == {(model, "timeout"): 1 for model in CALL_PRICES}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("fault", ["error", "garble", "truncate", "break", "framing"])
def test_stream_fault_after_the_first_token_closes_the_connection(proxy, fault, api):
    tokens = iterate_tokens(proxy.send(HARD, f"large={fault}@2", api=api, stream=True))
    assert next(tokens) == "0"
    proxy.open_gate()
    read_until_closed(tokens)
    assert proxy.get_outcomes() == {("large", "stream error"): 1}
    assert proxy.get_metrics()["router_spend_total", "large"] == pytest.approx(5)


@pytest.mark.parametrize("fault", ["break", "framing"])
def test_broken_stream_of_another_model_closes_the_connection(proxy, fault):
    tokens = iterate_tokens(proxy.send(HARD, f"*={fault}@2", model="another", stream=True))
    assert next(tokens) == "0"
    proxy.open_gate()
    read_until_closed(tokens)


def test_connection_closed_while_idle_is_retried_on_the_same_model(proxy):
    assert [get_model(proxy.send(EASY, "*=stale")) for _ in range(2)] == ["small", "small"]
    assert proxy.upstream.called_models == ["small"] * 3
    assert proxy.get_outcomes() == {("small", "answered"): 2}


def test_prompt_that_begins_with_megabytes_of_json_is_routed_off_the_event_loop(proxy, monkeypatch):
    is_evaluating = threading.Event()
    may_continue = threading.Event()
    evaluate_router = RoutedRequest.evaluate_router

    def evaluate_when_allowed(request, excluded):
        is_evaluating.set()
        may_continue.wait(120)
        return evaluate_router(request, excluded)

    monkeypatch.setattr(RoutedRequest, "evaluate_router", evaluate_when_allowed)
    # A search that is quadratic in the number of "from" keys would take hours on this.
    prompt = json.dumps([{"from": index} for index in range(200_000)]) + f"\n{HARD}"
    with ThreadPoolExecutor() as pool:
        response = pool.submit(proxy.send, prompt)
        assert is_evaluating.wait(120)
        assert requests.get(f"{proxy.url}/health", timeout=60).ok
        may_continue.set()
    assert response.result().status_code == 200


@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [
        (400, "context_length_exceeded", FailureKind.INCAPABLE),
        (400, "litellm.ContextWindowExceededError: BadRequestError", FailureKind.INCAPABLE),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", FailureKind.INCAPABLE),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8)", FailureKind.INCAPABLE),
        (400, '"auto" tool choice requires --enable-auto-tool-choice to be set', FailureKind.INCAPABLE),
        (400, "small is not a multimodal model", FailureKind.INCAPABLE),
        (400, "Unsupported parameter: 'max_tokens' is not supported with this model.", FailureKind.INCAPABLE),
        (404, "No endpoints found that support tool use.", FailureKind.INCAPABLE),
        (413, "Request Entity Too Large", FailureKind.INCAPABLE),
        (400, "The model `small` has been decommissioned and is no longer supported.", FailureKind.UNKNOWN_MODEL),
        (401, "key_model_access_denied", FailureKind.UNKNOWN_MODEL),
        (410, "Gone", FailureKind.UNKNOWN_MODEL),
        (400, "Invalid schema for function 'add': invalid_function_parameters", FailureKind.BAD_REQUEST),
        (400, "A message with role 'tool' must follow a message with 'tool_calls'.", FailureKind.BAD_REQUEST),
        (400, "You uploaded an unsupported image. invalid_image_format", FailureKind.BAD_REQUEST),
        (400, "Invalid value: 'robot'. Supported values are: 'system', 'user'.", FailureKind.BAD_REQUEST),
        (400, "Invalid 'stop': array too long. array_above_max_length", FailureKind.BAD_REQUEST),
        (404, "Previous response with id 'resp_1' not found.", FailureKind.BAD_REQUEST),
        (401, "Incorrect API key provided.", FailureKind.BAD_REQUEST),
    ],
)
def test_error_is_classified_by_whether_another_model_may_answer(status, message, expected):
    assert classify_error(status, json.dumps({"error": {"message": message}}).encode()) is expected


def test_retry_after_is_seconds_or_a_date():
    assert [parse_retry_after(text) for text in ("1.5", "-3", "nan", "soon", None)] == [1.5, 0, None, None, None]
    assert parse_retry_after(formatdate(time.time() + 3000, usegmt=True)) == pytest.approx(3000, abs=300)


def test_retry_after_is_read_under_the_prefix_of_litellm_and_must_be_positive():
    assert get_retry_after({"llm_provider-retry-after": "7"}) == 7
    assert get_retry_after({"Retry-After": "3", "llm_provider-retry-after": "7"}) == 3
    assert get_retry_after({"Retry-After": "0"}) is None


@given(st.sampled_from([b"\n\n", b"\r\n\r\n"]), st.lists(st.integers(0, 60)))
def test_events_do_not_depend_on_chunk_boundaries(separator, cuts):
    events = [b"data: " + text + separator for text in (b"{}", b'{"a": "b"}', b"[DONE]")]
    body = b"".join(events)

    async def generate_chunks():
        for start, stop in itertools.pairwise([0, *sorted(cuts), len(body)]):
            yield body[start:stop]

    async def collect_events():
        return [event async for batch in split_events(generate_chunks()) for event in batch]

    assert asyncio.run(collect_events()) == events
