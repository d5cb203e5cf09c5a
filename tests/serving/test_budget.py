"""Budget control, on simulated traffic whose bill is known."""

import numpy as np
import pytest

from sweeper import load_router
from sweeper.serving.budget import NEUTRAL_LEVEL, WEIGHT_FACTORS, BudgetController, SpendTarget
from sweeper.serving.pricing import TokenUsage
from tests.serving.harness import get_model, parse_metrics
from tests.serving.routers import HARD, TOKEN_RATES, make_prompts
from tests.serving.traffic import TRAFFIC_KINDS, SimulatedProxy, compute_bills, make_message, make_text
from tests.upstream import OUTPUT_TOKENS, count_input_tokens

REQUEST_COUNT = 2_000
PROMPTS, IS_HARD = make_prompts(400, 7, max_padding=60)


def send_traffic(proxy, kind, count=REQUEST_COUNT, only_hard=False, **options):
    """Return the prompts of `count` requests of `kind`, and the calls that answered them."""
    pool = [prompt for prompt, is_hard in zip(PROMPTS, IS_HARD, strict=True) if is_hard or not only_hard]
    prompts = [pool[index] for index in np.random.default_rng(0).integers(len(pool), size=count)]
    calls = []
    for index, prompt in enumerate(prompts):
        messages = TRAFFIC_KINDS[kind](prompt, index, 60)
        usage = TokenUsage(count_input_tokens({"messages": messages}), OUTPUT_TOKENS)
        calls.append(proxy.send_request(messages, lambda model, usage=usage: usage, **options))
    return prompts, calls


def get_metrics(proxy):
    return parse_metrics(proxy.metrics.render_text().decode())


def get_models(calls):
    return [call.model for call in calls]


@pytest.mark.parametrize("token_rates", [TOKEN_RATES, {}], ids=["with rates", "estimated"])
def test_choices_on_traffic_like_the_table_are_those_of_route(token_run, token_rates):
    prompts, calls = send_traffic(SimulatedProxy(token_run, token_rates=token_rates), "as in the table")
    assert get_models(calls) == load_router(token_run).route({"question": prompts})


@pytest.mark.parametrize(
    ("kind", "only_hard", "token_rates"),
    [
        ("three earlier turns", False, TOKEN_RATES),
        ("system prompt of 1,200", False, TOKEN_RATES),
        ("system prompt of 1,200", False, {}),
        ("as in the table", True, TOKEN_RATES),
    ],
)
def test_shifted_traffic_spends_the_budget_and_no_more(token_run, kind, only_hard, token_rates):
    proxy = SimulatedProxy(token_run, token_rates=token_rates)
    bills = compute_bills(send_traffic(proxy, kind, only_hard=only_hard)[1], TOKEN_RATES)
    assert 0.9 <= bills.mean() <= 1.05
    metrics = get_metrics(proxy)
    assert metrics["router_mean_cost"] == pytest.approx(bills.mean(), rel=0.02 if token_rates else 0.05)
    assert metrics["router_budget_unreachable"] == 0


@pytest.mark.parametrize("length", [60, 120, 240])
def test_added_input_is_controlled_even_if_its_excess_is_within_chance(token_run, length):
    proxy = SimulatedProxy(token_run, token_rates=TOKEN_RATES)
    calls = []
    for index in np.random.default_rng(length).integers(len(PROMPTS), size=REQUEST_COUNT):
        messages = [make_message("system", make_text(length)), make_message("user", PROMPTS[index])]
        usage = TokenUsage(count_input_tokens({"messages": messages}), OUTPUT_TOKENS)
        calls.append(proxy.send_request(messages, lambda model, usage=usage: usage))
    assert 0.9 <= compute_bills(calls, TOKEN_RATES).mean() <= 1.04


@pytest.mark.parametrize(
    ("kind", "failing", "expected"),
    [
        ("system prompt of 9,000", (), "small"),
        ("context of 80,000", (), "small"),
        ("system prompt of 9,000", ("small",), "medium"),
    ],
)
def test_unreachable_budget_gives_the_cheapest_able_model_and_a_warning(token_run, kind, failing, expected, caplog):
    proxy = SimulatedProxy(token_run, token_rates=TOKEN_RATES)
    calls = send_traffic(proxy, kind, 200, failing=failing)[1]
    assert set(get_models(calls)[10:]) == {expected}
    assert get_metrics(proxy)["router_budget_unreachable"] == 1
    assert caplog.text.count("The budget of 1 cannot be met") == 1


@pytest.mark.parametrize(("kind", "only_hard"), [("as in the table", True), ("system prompt of 9,000", False)])
def test_control_is_released_when_the_traffic_returns(token_run, kind, only_hard):
    proxy = SimulatedProxy(token_run, token_rates=TOKEN_RATES)
    send_traffic(proxy, kind, 300, only_hard)
    prompts, calls = send_traffic(proxy, "as in the table", 900)
    assert get_models(calls)[600:] == load_router(token_run).route({"question": prompts[600:]})
    metrics = get_metrics(proxy)
    assert (metrics["router_price_factor"], metrics["router_budget_unreachable"]) == (1, 0)


def test_control_can_be_turned_off(token_run):
    prompts, calls = send_traffic(SimulatedProxy(token_run, controls_budget=False), "as in the table", 300, True)
    assert get_models(calls) == load_router(token_run).route({"question": prompts})
    assert compute_bills(calls, TOKEN_RATES).mean() > 1.5


def test_budget_overrides_a_session(token_run):
    proxy = SimulatedProxy(token_run, token_rates=TOKEN_RATES)
    usage = TokenUsage(60, OUTPUT_TOKENS)
    assert proxy.send_request([make_message("user", HARD)], lambda model: usage, "a").model == "large"
    calls = send_traffic(proxy, "as in the table", 400, session_id="a")[1]
    assert get_models(calls)[:3] == ["large"] * 3
    assert compute_bills(calls, TOKEN_RATES).mean() <= 1.05


def test_each_request_budget_is_controlled_separately(token_run):
    proxy = SimulatedProxy(token_run, token_rates=TOKEN_RATES)
    send_traffic(proxy, "as in the table", 100, budget=1000)
    calls = send_traffic(proxy, "as in the table", 800, only_hard=True, budget=0.5)[1]
    assert compute_bills(calls, TOKEN_RATES).mean() <= 0.5 * 1.05
    prompts, calls = send_traffic(proxy, "as in the table", 100)
    assert get_models(calls) == load_router(token_run).route({"question": prompts})


def test_budget_is_held_over_http_for_streams(start_proxy, token_run):
    proxy = start_proxy(token_run, token_rates=TOKEN_RATES)
    for prompt in PROMPTS[:150]:
        response = proxy.send([make_message("system", make_text(1_200)), make_message("user", prompt)], stream=True)
        assert list(response.parse())[-1].model == get_model(response)
    bills = [
        np.dot(TOKEN_RATES[body["model"]], (count_input_tokens(body), OUTPUT_TOKENS)) for body in proxy.upstream.calls
    ]
    assert proxy.get_metrics()["router_mean_cost"] == pytest.approx(np.mean(bills))
    assert np.mean(bills) < 1.2


def simulate_controller(expected_fraction, true_fraction, request_count, seed):
    """Return the mean cost over the budget, and whether control became active, where a call costs 10 or 0.2.

    The budget is 2 % above the mean cost at `expected_fraction` expensive calls. Any control makes a call cheap.
    """
    mean = 0.2 + 9.8 * expected_fraction
    deviation = np.sqrt(expected_fraction * (1 - expected_fraction))
    target = SpendTarget(mean * 1.02, mean, 9.8 * deviation, (1 - 2 * expected_fraction) / deviation)
    curves = [np.where(np.arange(len(WEIGHT_FACTORS)) <= NEUTRAL_LEVEL, price, 0.2) for price in (0.2, 10)]
    controller = BudgetController()
    spend = 0
    was_active = False
    for is_expensive in (np.random.default_rng(seed).random(request_count) < true_fraction).tolist():
        spend += curves[is_expensive][controller.reserve_call(curves[is_expensive], 0.2, 0, target).level]
        was_active |= controller.is_active
    return spend / request_count / target.budget, was_active


@pytest.mark.parametrize("expensive_fraction", [0.02, 0.1, 0.4])
def test_chance_rarely_activates_the_controller(expensive_fraction):
    assert sum(simulate_controller(expensive_fraction, expensive_fraction, 1_000, seed)[1] for seed in range(20)) <= 1


def test_mild_shift_stays_under_control_despite_noise():
    cost_ratios = [simulate_controller(0.2, 0.26, REQUEST_COUNT, seed)[0] for seed in range(10)]
    assert 0.95 <= min(cost_ratios) <= max(cost_ratios) <= 1.05


def test_expensive_tool_loop_is_not_reported_as_an_unreachable_budget(token_run):
    proxy = SimulatedProxy(token_run)
    messages = [make_message("user", HARD), make_message("assistant", ""), make_message("tool", make_text(400))]
    assert {proxy.send_request(messages, lambda model: None).model for _ in range(20)} == {"large"}
    metrics = get_metrics(proxy)
    assert metrics["router_price_factor"] > 1
    assert metrics["router_budget_unreachable"] == 0
