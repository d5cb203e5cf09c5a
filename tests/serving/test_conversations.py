"""Which text the router reads, and how a conversation keeps its model."""

from dataclasses import replace

import numpy as np
import pytest

from sweeper import BadInput
from sweeper.features.textual import Text
from sweeper.routing.folder import load_stored_router
from sweeper.serving import selection
from sweeper.serving.features import FeatureReader
from tests.serving.harness import APIS, get_model
from tests.serving.routers import CALL_PRICES, EASY, HARD, make_prompts, sweep_prompts
from tests.serving.traffic import make_message
from tests.upstream import TOOL_CALL


def make_chat(*texts):
    """Return turns that alternate between the user and the assistant."""
    return [make_message(("user", "assistant")[index % 2], text) for index, text in enumerate(texts)]


def make_tool_turns(api, result):
    if api == "chat":
        call = {"role": "assistant", "tool_calls": [TOOL_CALL]}
        return [call, {"role": "tool", "tool_call_id": "call_1", "content": result}]
    call = {"type": "function_call", "call_id": "call_1", **TOOL_CALL["function"]}
    return [call, {"type": "function_call_output", "call_id": "call_1", "output": result}]


@pytest.mark.parametrize("api", APIS)
def test_router_of_plain_prompts_reads_the_last_user_message(proxy, api):
    for prompt, other, expected in ((EASY, HARD, "small"), (HARD, EASY, "large")):
        assert get_model(proxy.send([make_message("system", other * 9), *make_chat(prompt)], api=api)) == expected
        assert get_model(proxy.send(make_chat(other * 9, other, prompt), api=api)) == expected


@pytest.mark.parametrize("api", APIS)
def test_tool_results_never_change_the_model(start_proxy, token_run, api):
    proxy = start_proxy(token_run)
    # The first of these belongs to an unknown conversation. Together they are far over the budget.
    messages = [*make_chat(HARD), *make_tool_turns(api, f"{EASY} " * 1000)]
    assert [get_model(proxy.send(messages, api=api)) for _ in range(4)] == ["large"] * 4
    assert proxy.get_metrics()["router_budget_unreachable"] == 1


@pytest.mark.parametrize("api", APIS)
def test_conversation_is_known_by_its_opening_once_it_has_a_reply(proxy, api):
    assert get_model(proxy.send(HARD, api=api)) == "large"
    assert get_model(proxy.send(make_chat(HARD, "Yes.", EASY), api=api)) == "large"
    other_opening = [make_message("system", "Be brief."), *make_chat(HARD, "Yes.", EASY)]
    assert get_model(proxy.send(other_opening, api=api)) == "small"


def test_conversation_stays_on_the_model_that_took_over(proxy):
    assert get_model(proxy.send(HARD, "large=503")) == "medium"
    assert get_model(proxy.send(make_chat(HARD, "Yes.", HARD))) == "medium"
    assert get_model(proxy.send(HARD)) == "large", "A new conversation is routed afresh."


@pytest.mark.parametrize("api", APIS)
def test_session_header_holds_the_model_until_failover_or_a_lower_budget(proxy, api):
    def send_in_session(prompt, session, trouble="", **headers):
        return get_model(proxy.send(prompt, trouble, api, {"X-Router-Session": session} | headers))

    assert [send_in_session(prompt, "a") for prompt in (HARD, EASY)] == ["large", "large"]
    assert [send_in_session(prompt, "b") for prompt in (EASY, HARD)] == ["small", "small"]
    replacement = send_in_session(HARD, "a", "large=context")
    assert replacement == send_in_session(EASY, "a") == "medium"
    assert send_in_session(EASY, "a", **{"X-Router-Budget": "0.5"}) == "small"


@pytest.mark.parametrize("stream", [False, True])
def test_stored_response_is_continued_on_its_model_and_at_its_size(start_proxy, token_run, stream):
    proxy = start_proxy(token_run, goal={"accuracy": 0.9})
    response = proxy.send([make_message("developer", EASY * 50), *make_chat(HARD)], api="responses", stream=stream)
    response = response.parse()
    response_id = list(response)[-1].response.id if stream else response.id
    first_price = proxy.get_metrics()["router_spend_total", "large"]
    assert get_model(proxy.send(EASY, api="responses", previous_response_id=response_id)) == "large"
    assert proxy.get_metrics()["router_spend_total", "large"] > 1.9 * first_price


@pytest.mark.parametrize("field", ["instructions", "tools"])
def test_stored_history_excludes_the_fields_that_each_request_repeats(start_proxy, token_run, field):
    proxy = start_proxy(token_run, goal={"accuracy": 0.9})
    text = EASY * 1000
    options = {field: text if field == "instructions" else [{"type": "function", "name": "add", "description": text}]}
    spend_totals = []
    for _ in range(4):
        events = list(proxy.send(HARD, api="responses", stream=True, **options).parse())
        options["previous_response_id"] = events[-1].response.id
        spend_totals.append(proxy.get_metrics()["router_spend_total", "large"])
    assert np.diff(spend_totals) == pytest.approx(spend_totals[0], rel=0.02)


def test_session_memory_is_bounded(start_proxy, flat_run, monkeypatch):
    monkeypatch.setattr(selection, "MAX_SESSIONS", 2)
    proxy = start_proxy(flat_run)
    for session in "abc":
        proxy.send(HARD, headers={"X-Router-Session": session})
    assert [get_model(proxy.send(EASY, headers={"X-Router-Session": session})) for session in "ca"] == [
        "large",
        "small",
    ]


def test_router_of_chats_reads_every_turn_up_to_the_last_user_message(start_proxy, tmp_path):
    prompts, is_hard = make_prompts(600, 0)
    chats = [[make_message("system", prompt), make_message("user", "Go on.")] for prompt in prompts]
    run = sweep_prompts(tmp_path, chats, is_hard, CALL_PRICES, 3, note=np.array(prompts[::-1]))
    proxy = start_proxy(run)
    metadata = {"note": EASY}
    for prompt, other, is_small in ((EASY, HARD, True), (HARD, EASY, False)):
        messages = [make_message("system", prompt), make_message("user", "Go on."), *make_tool_turns("chat", other * 9)]
        assert (get_model(proxy.send(messages, metadata=metadata)) == "small") == is_small

    encoder = load_stored_router(run).encoder
    assert FeatureReader(encoder, "note").metadata_columns == ["question"]
    two_texts = replace(encoder, features=[Text("question"), Text("note")])
    with pytest.raises(BadInput, match="Say which with --prompt"):
        FeatureReader(two_texts, None)
