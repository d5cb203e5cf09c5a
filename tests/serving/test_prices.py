"""The price of a request, with and without rates per token."""

import json
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from sweeper import Router, load_router
from sweeper.routing.estimates import get_length_prices
from sweeper.routing.folder import load_stored_router
from sweeper.serving.replies import ReplyReader
from tests.serving.harness import APIS, get_model, iterate_tokens
from tests.serving.routers import EASY, HARD, TOKEN_RATES, make_prompts, sweep_prompts
from tests.serving.traffic import make_message, make_text
from tests.upstream import OUTPUT_TOKENS, count_input_tokens

DAY = datetime(2026, 1, 1)


@pytest.fixture(scope="module")
def inverse_run(tmp_path_factory):
    """Short prompts get long answers, and so cost most. "medium" has one price per call. It has other features too."""
    prompts, is_hard = make_prompts(800, 0, max_padding=60)
    lengths = np.array(list(map(len, prompts)))
    large_prices = 0.01 * lengths + np.where(lengths < 100, 8, 0.2)
    prices = {"small": large_prices / 30, "medium": 1, "large": large_prices}
    vectors = list(np.random.default_rng(0).normal(size=(800, 3)))
    directory = tmp_path_factory.mktemp("inverse")
    return sweep_prompts(
        directory, prompts, is_hard, prices, 1.5, vector=vectors, day=[DAY + timedelta(index) for index in range(800)]
    )


def get_spend(proxy):
    return sum(value for key, value in proxy.get_metrics().items() if key[0] == "router_spend_total")


def measure_price(proxy, messages, **options):
    """Return the spend that one request adds, and its model."""
    spend = get_spend(proxy)
    model = get_model(proxy.send(messages, **options))
    return get_spend(proxy) - spend, model


@pytest.mark.parametrize("is_rate_stored", [True, False], ids=["format 3", "format 2"])
def test_router_prices_rise_with_length_unless_they_are_constant(inverse_run, is_rate_stored):
    stored = load_stored_router(inverse_run)
    router = Router(stored if is_rate_stored else replace(stored, length_prices=None))
    lengths = np.array([200, 2_000, 9_000, 80_000])
    prices = router.prices([{"question": HARD + make_text(n), "vector": [0, 0, 0], "day": DAY} for n in lengths])
    assert np.all(np.diff(prices["large"]) > 0)
    assert prices["large"][-1].as_py() == pytest.approx(800, rel=0.1 if is_rate_stored else 0.7)
    assert np.ptp(prices["medium"]) < 0.05


def test_inferred_length_bound_leaves_prices_of_usual_rows_unbiased(token_run):
    stored = load_stored_router(token_run)
    prompts = make_prompts(500, 5, max_padding=60)[0]
    true_price = np.mean([np.dot(TOKEN_RATES["large"], (len(prompt) / 4, OUTPUT_TOKENS)) for prompt in prompts])
    for length_prices in (stored.length_prices, None):
        prices = Router(replace(stored, length_prices=length_prices)).prices({"question": prompts})
        assert np.mean(prices["large"]) == pytest.approx(true_price, rel=0.02)
    assert get_length_prices(stored).character_rates[2] == pytest.approx(TOKEN_RATES["large"].input / 4, rel=0.05)


def test_estimate_counts_everything_that_is_sent(start_proxy, token_run):
    proxy = start_proxy(token_run, goal={"accuracy": 0.5})
    base_price, model = measure_price(proxy, EASY)
    text = make_text(8_000)
    user_turn = make_message("user", EASY)
    tool_call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": text}}
    requests = [
        ([make_message("system", text), user_turn], {}),
        ([make_message("user", text[:4000]), make_message("assistant", text[4000:]), user_turn], {}),
        ([user_turn, {"role": "assistant", "tool_calls": [tool_call]}], {}),
        ([user_turn], {"tools": [{"type": "function", "function": {"name": "add", "description": text}}]}),
        ([user_turn], {"api": "responses", "instructions": text}),
    ]
    for messages, options in requests:
        expected = base_price + TOKEN_RATES[model].input * len(text) / 4
        assert measure_price(proxy, messages, **options) == (pytest.approx(expected, rel=0.06), model)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}
    image_price, _ = measure_price(proxy, [make_message("user", [{"type": "text", "text": EASY}, image])])
    assert base_price < image_price < expected


def test_constant_price_stays_constant(proxy):
    messages = [make_message("system", make_text(80_000)), make_message("user", HARD)]
    assert measure_price(proxy, messages, n=3) == (pytest.approx(5), "large")


def test_estimate_counts_the_output_of_each_choice(start_proxy, token_run):
    proxy = start_proxy(token_run, goal={"accuracy": 0.9})
    prompt = HARD + " please" * 30
    bill = np.dot(TOKEN_RATES["large"], (len(prompt) / 4, 5 * OUTPUT_TOKENS))
    single_price, _ = measure_price(proxy, prompt)
    input_price = TOKEN_RATES["large"].input * len(prompt) / 4
    price, _ = measure_price(proxy, prompt, n=5)
    assert price == pytest.approx(input_price + 5 * (single_price - input_price), rel=0.05)
    assert price == pytest.approx(bill, rel=0.25)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}, (10, 5)),
        ({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 915}, (10, 905)),
        ({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 0}, (10, 5)),
        ({"prompt_tokens": 10, "completion_tokens": None, "total_tokens": 15}, (10, 5)),
        ({"prompt_tokens": None, "input_tokens": 10, "output_tokens": 5}, (10, 5)),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, None),
        ({"prompt_tokens": "10", "completion_tokens": float("nan")}, None),
        ({"prompt_tokens": 10, "completion_tokens": -1}, None),
        ({"total_tokens": 15}, None),
        ([], None),
    ],
)
def test_usage_includes_tokens_that_only_the_total_counts_and_ignores_invalid_counts(usage, expected):
    reader = ReplyReader(choice_count=1)
    reader.read_body(json.dumps({"usage": usage}).encode())
    assert reader.usage == expected


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_spend_comes_from_usage_where_rates_are_given(start_proxy, flat_run, api, stream):
    proxy = start_proxy(flat_run, token_rates={"large": TOKEN_RATES["large"]})
    response = proxy.send([make_message("system", "Be brief."), make_message("user", HARD)], api=api, stream=stream)
    assert not stream or list(iterate_tokens(response)) == ["0", "1", "2"]
    bill = np.dot(TOKEN_RATES["large"], (count_input_tokens(proxy.upstream.calls[0]), OUTPUT_TOKENS))
    assert get_spend(proxy) == pytest.approx(bill)
    assert measure_price(proxy, EASY) == (pytest.approx(0.1), "small")


def test_usage_chunk_reaches_only_a_caller_that_asked_for_it(start_proxy, flat_run):
    proxy = start_proxy(flat_run, token_rates={"large": TOKEN_RATES["large"]})
    assert not any(chunk.usage for chunk in proxy.send(HARD, stream=True).parse())
    chunks = list(proxy.send(HARD, stream=True, stream_options={"include_usage": True}).parse())
    assert chunks[-1].usage.completion_tokens == OUTPUT_TOKENS
    list(proxy.send(EASY, stream=True).parse())
    assert "stream_options" not in json.dumps(proxy.upstream.calls[-1])


def test_broken_stream_is_billed_for_its_input_and_its_output_so_far(start_proxy, flat_run):
    proxy = start_proxy(flat_run, token_rates=TOKEN_RATES)
    with pytest.raises(Exception, match="busy"):
        list(proxy.send(HARD, "*=error@41", headers={"X-Pieces": "99"}, stream=True).parse())
    output_length = len("".join(map(str, range(40))))
    assert get_spend(proxy) == pytest.approx(np.dot(TOKEN_RATES["large"], (len(HARD), output_length)) / 4)


def test_long_system_prompt_changes_the_choice_through_its_price(start_proxy, token_run):
    proxy = start_proxy(token_run)
    prompts = make_prompts(30, 4, max_padding=60)[0]
    routes = load_router(token_run).route({"question": prompts})
    system_turn = make_message("system", "Be brief.")
    assert [get_model(proxy.send([system_turn, make_message("user", prompt)])) for prompt in prompts] == routes
    assert get_model(proxy.send(HARD)) == "large"
    assert get_model(proxy.send([make_message("system", make_text(80_000)), make_message("user", HARD)])) == "small"


def test_metric_gives_the_share_of_requests_unlike_the_training_rows(proxy):
    for prompt in make_prompts(16, 6)[0]:
        proxy.send(prompt)
    assert proxy.get_metrics()["router_out_of_distribution_share"] == 0
    proxy.send(EASY * 50)
    proxy.send([make_message("system", make_text(900)), make_message("user", EASY)])
    proxy.send("wie viel ergibt drei und vier")
    proxy.send(EASY, metadata={"tier": "trial"})
    assert proxy.get_metrics()["router_out_of_distribution_share"] == 4 / 20
