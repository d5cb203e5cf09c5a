"""What the proxy forwards, changes and rejects."""

import json
import socket

import openai
import pytest
import requests

from sweeper import load_router
from tests.helpers import free_port, wait_until
from tests.serving.harness import API_KEY, APIS, get_model, get_received, iterate_tokens
from tests.serving.routers import EASY, HARD, make_prompts
from tests.serving.traffic import make_message

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


@pytest.mark.parametrize("api", APIS)
def test_choices_equal_those_of_route_under_the_upstream_names(start_proxy, flat_run, api):
    proxy = start_proxy(flat_run, upstream_names={"large": "vendor/big"})
    prompts = make_prompts(40, 2)[0]
    for headers, goal in (({}, {}), ({"X-Router-Budget": "1"}, {"budget": 1})):
        routes = load_router(flat_run, **goal).route({"question": prompts, "tier": ["paid"] * len(prompts)})
        models = [get_model(proxy.send(prompt, api=api, headers=headers)) for prompt in prompts]
        assert models == [name.replace("large", "vendor/big") for name in routes]
        assert len(set(models)) > 1


def test_other_fields_and_the_key_are_forwarded_unchanged(proxy):
    messages = [make_message("user", [{"type": "text", "text": f"{HARD} é"}])]
    proxy.send(EASY)
    response = proxy.send(messages, headers={"Cookie": openai.Omit()}, tools=TOOLS, temperature=0.25)
    received = get_received(response)
    assert received["body"] == {"model": "large", "messages": messages, "tools": TOOLS, "temperature": 0.25}
    assert received["headers"]["Authorization"] == f"Bearer {API_KEY}"
    assert response.parse().choices[0].message.tool_calls[0].function.name == "add"


@pytest.mark.parametrize("api", APIS)
def test_features_are_removed_from_metadata(proxy, api):
    assert "metadata" not in get_received(proxy.send(EASY, api=api))["body"]
    response = proxy.send(EASY, api=api, metadata={"tier": "paid", "trace": "7"})
    assert get_received(response)["body"]["metadata"] == {"trace": "7"}


def test_responses_input_may_be_a_text_with_instructions(proxy):
    response = proxy.client.responses.create(model="auto", input=HARD, instructions=EASY, metadata={"tier": "free"})
    assert response.model == "large"
    assert json.loads(response.output_text)["body"] == {"model": "large", "input": HARD, "instructions": EASY}


@pytest.mark.parametrize("model", ["auto", "another"])
def test_hop_by_hop_headers_are_dropped_in_both_directions(proxy, model):
    headers = {"Connection": "keep-alive, X-Hop", "X-Hop": "1", "Proxy-Connection": "close", "X-Long": "x" * 20_000}
    response = proxy.send(EASY, model=model, headers=headers | {"X-Router-Budget": "3", "X-Router-Session": "a"})
    received = {name.lower(): value for name, value in get_received(response)["headers"].items()}
    assert not {"x-hop", "proxy-connection", "x-router-budget", "x-router-session"} & set(received)
    assert len(received["x-long"]) == 20_000
    assert "X-Upstream-Hop" not in response.headers


def test_model_list_includes_auto(proxy):
    assert [model.id for model in proxy.client.models.list()] == ["small", "auto"]
    assert proxy.client.models.retrieve("auto").id == "auto"


def test_other_models_and_paths_pass_through(proxy):
    response = proxy.send(HARD, model="another")
    assert get_received(response)["body"]["metadata"] == {"tier": "paid"}
    assert "X-Router-Model" not in response.headers
    assert requests.get(f"{proxy.url}/v1/models/vendor%2Fbig?x&z=%FF").json() == "/v1/models/vendor%2Fbig?x&z=%FF"
    anonymous = requests.post(f"{proxy.url}/v1/chat/completions", json={"model": "another"}).json()
    assert not {"Cookie", "Authorization"} & set(json.loads(anonymous["choices"][0]["message"]["content"])["headers"])


@pytest.mark.parametrize("model", ["auto", "another"])
def test_redirect_is_not_followed(proxy, model):
    body = {"model": model, "messages": [], "metadata": {"tier": "paid"}}
    url = f"{proxy.url}/v1/chat/completions"
    assert requests.post(url, json=body, headers={"X-Trouble": "*=307"}, allow_redirects=False).status_code == 307


@pytest.mark.parametrize("api", APIS)
def test_stream_is_relayed_as_it_arrives_and_closed_when_the_caller_hangs_up(proxy, api):
    assert list(iterate_tokens(proxy.send(EASY, api=api, stream=True))) == ["0", "1", "2"]
    response = proxy.send(HARD, "large=stall@2", api=api, stream=True)
    tokens = iterate_tokens(response)
    assert next(tokens) == "0"
    assert proxy.upstream.open_count == 1
    response.http_response.close()
    wait_until(lambda: proxy.upstream.open_count == 0)
    assert proxy.get_outcomes() == {("small", "answered"): 1, ("large", "hung up"): 1}
    assert proxy.get_metrics()["router_spend_total", "large"] == pytest.approx(5)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"metadata": {}}, 400, 'metadata lacks "tier"'),
        ({"metadata": {"tier": {"a": [1]}}}, 400, 'metadata "tier": holds'),
        ({"metadata": ["paid"]}, 400, "metadata must be a map"),
        ({"extra_body": {"messages": "hello"}}, 400, "messages must be a list"),
        ({"api": "responses", "extra_body": {"input": 7}}, 400, "input must be a text or a list"),
        ({"headers": {"X-Router-Budget": "lots"}}, 400, "must be a number"),
        ({"headers": {"X-Router-Budget": "nan"}}, 400, "budget"),
        ({"headers": {"X-Router-Budget": "0.01"}}, 400, "below the cheapest"),
        ({"user": "x" * 100_001}, 413, "larger than 100,000 bytes"),
    ],
)
def test_invalid_request_is_rejected_with_its_cause(start_proxy, flat_run, options, status, message):
    proxy = start_proxy(flat_run, max_request_bytes=100_000)
    with pytest.raises(openai.APIStatusError, match=message) as caught:
        proxy.send(EASY, **options)
    assert caught.value.status_code == status
    assert proxy.get_metrics()["router_refused_total", str(status)] == 1


@pytest.mark.parametrize("field", ["messages", "metadata"])
def test_nesting_past_the_limit_is_rejected(proxy, field):
    nested = '{"tier": 1, "content": ' + "[" * 3000 + "]" * 3000 + "}"
    body = f'{{"model": "auto", "{field}": {f"[{nested}]" if field == "messages" else nested}}}'
    response = requests.post(f"{proxy.url}/v1/chat/completions", data=body)
    assert response.status_code == 400
    assert "more than 100 deep" in response.text


def test_malformed_requests_are_rejected_without_a_log_record(proxy, caplog):
    url = f"{proxy.url}/v1/chat/completions"
    assert requests.post(url, data="{").status_code == 400
    assert requests.post(url, "{}", headers={"Content-Encoding": "gzip"}).status_code == 400
    for head in (f"GET /v1/models HTTP/1.1\r\nAuthorization {API_KEY}", "GET /v1/%2e%2e/health HTTP/1.1\r\nHost: x"):
        with socket.create_connection(("127.0.0.1", int(proxy.url.rpartition(":")[2]))) as connection:
            connection.sendall(f"{head}\r\n\r\n".encode())
            assert b" 400 " in connection.recv(100)
    assert not caplog.records


@pytest.mark.parametrize(
    "prompt",
    ['[{"role":"user","content":"\\ud83d hi"}]', "[{'role':1if 1 else 2}]", "中文 \ud83d", HARD * 3000],
    ids=["json", "python", "surrogate", "long"],
)
def test_any_prompt_arrives_as_it_was_sent(proxy, prompt):
    body = {"model": "auto", "messages": [make_message("user", prompt)], "metadata": {"tier": "paid"}}
    reply = requests.post(f"{proxy.url}/v1/chat/completions", json=body).json()
    assert json.loads(reply["choices"][0]["message"]["content"])["body"]["messages"] == body["messages"]


def test_counters_start_at_zero(proxy):
    metrics = proxy.get_metrics()
    keys = [("router_requests_total", "medium", outcome) for outcome in ("answered", "timeout", "hung up", "429")]
    keys += [("router_spend_total", "large"), ("router_refused_total", "400"), ("router_reloads_total", "failed")]
    assert [metrics[key] for key in keys] == [0] * len(keys)
    assert requests.get(f"{proxy.url}/health").json() == {"status": "ok"}


def test_metrics_compare_the_spend_with_each_request_budget(proxy, flat_run):
    for prompt in (EASY, EASY, EASY, HARD):
        proxy.send(prompt)
    metrics = proxy.get_metrics()
    assert metrics["router_requests_total", "small", "answered"] == 3
    assert metrics["router_share", "large"] == 0.25
    assert metrics["router_mean_cost"] == pytest.approx(5.3 / 4)
    assert metrics["router_budget"] == 3
    assert metrics["router_request_bytes_total"] > 4 * len(EASY)

    proxy.send(HARD, headers={"X-Router-Budget": "0.5"})
    metrics = proxy.get_metrics()
    assert metrics["router_budget"] == 12.5 / 5
    expected_spend = 4 * load_router(flat_run).cost + load_router(flat_run, budget=0.5).cost
    assert metrics["router_expected_spend_total"] == pytest.approx(expected_spend)


def test_unreachable_upstream_is_reported_after_one_call(start_proxy, flat_run):
    proxy = start_proxy(flat_run, upstream=f"http://127.0.0.1:{free_port()}")
    for send_request in (proxy.client.models.list, lambda: proxy.send(HARD)):
        with pytest.raises(openai.APIStatusError, match="The upstream gave no answer") as caught:
            send_request()
        assert caught.value.status_code == 502
    assert proxy.get_outcomes() == {("large", "no answer"): 1}
    assert proxy.get_metrics()["router_spend_total", "large"] == 0
