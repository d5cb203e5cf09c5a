"""The NumPy runtime computes what training does, and chooses the best open action."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweeper.routing.decisions import choose_next_model, trace_calls
from sweeper.routing.policy import CorrectnessEstimate, NetworkPolicy
from trainers import dense
from trainers.inference import NetworkInputs, concatenate_networks, load_dense_network
from trainers.states import States

SEEDS = st.integers(0, 999)
INPUT_COUNT = 6


def make_weights(random, fold_count, state_count, hidden_size):
    shapes = {"hidden": (hidden_size, INPUT_COUNT - 1), "output": (3, hidden_size), "direct": (3, 2)}
    return {
        name: random.standard_normal((fold_count, state_count, *shape), np.float32) for name, shape in shapes.items()
    }


@given(SEEDS, st.integers(1, 3), st.integers(1, 4), st.sampled_from([0, 1, 64]), st.sampled_from([1, 7, 1100]))
def test_forward_pass_equals_that_of_training(seed, fold_count, state_count, hidden_size, row_count):
    random = np.random.default_rng(seed)
    weights = make_weights(random, fold_count, state_count, hidden_size)
    numbers = random.standard_normal((row_count, INPUT_COUNT), np.float32)
    tensors = {name: torch.tensor(array).double() for name, array in weights.items()}
    expected = dense.forward(tensors, torch.tensor(numbers).double()[None])[0].numpy()
    np.testing.assert_allclose(load_dense_network(weights)(NetworkInputs(numbers)), expected, rtol=0, atol=1e-11)


def test_concatenated_network_gives_the_scores_of_both():
    random = np.random.default_rng(0)
    networks = [make_weights(random, 3, 1, hidden_size) for hidden_size in (8, 5)]
    inputs = NetworkInputs(random.standard_normal((20, INPUT_COUNT), np.float32))
    expected = np.concatenate([load_dense_network(weights)(inputs) for weights in networks], 2)
    np.testing.assert_allclose(load_dense_network(concatenate_networks(*networks))(inputs), expected, atol=1e-12)


@st.composite
def draw_policy_and_scores(draw):
    usable = draw(st.lists(st.booleans(), min_size=2, max_size=5).filter(any))
    max_calls = draw(st.integers(1, 4))
    combines = draw(st.booleans())
    experts = range(1, len(usable))
    shortlist = draw(st.none() | st.sets(st.sampled_from(experts), min_size=1).map(sorted).map(tuple))
    policy = NetworkPolicy(
        name="random",
        usable=(True, *usable[1:]) if shortlist else tuple(usable),
        max_calls=max_calls,
        combines=combines,
        reads_predictor=combines or draw(st.booleans()),
        shortlist=shortlist,
        offset=draw(st.floats(-3, 3)),
    )
    shape = len(policy.calls.states), 1 + len(policy.calls.askable), 12
    return policy, np.random.default_rng(draw(SEEDS)).normal(size=shape)


@given(draw_policy_and_scores())
def test_trace_ends_where_training_would(policy_and_scores):
    policy, scores = policy_and_scores
    states = States(policy.calls)
    shifted_scores = torch.tensor(scores)[None] + states.asks.unsqueeze(-1).double() * policy.offset
    expected = states.path(states.best(shifted_scores, states.open_to(torch.tensor([policy.usable]))))[-1][0]
    trace = trace_calls(policy, scores)
    endings = torch.tensor(trace.endings.take(trace.find_ending_indices(policy.offset))).long()
    assert torch.equal(states.column[endings], states.column[expected])
    assert torch.equal(states.paid[endings], states.paid[expected])


@given(draw_policy_and_scores())
def test_single_steps_make_the_calls_of_the_trace(policy_and_scores):
    policy, scores = policy_and_scores
    trace = trace_calls(policy, scores)
    for row_index, is_called in enumerate(trace.is_called(policy.offset).T):
        called = []
        while frozenset(called) in policy.calls.states:
            state = policy.calls.states.index(frozenset(called))
            model = choose_next_model(policy, scores[..., [row_index]], state)
            if model in (0, *called):
                break
            called.append(model)
        assert called == trace.experts[is_called, row_index].tolist()


def test_tie_goes_to_the_predictor_and_then_to_the_first_expert():
    policy = NetworkPolicy(name="constant", usable=(True, True, True))
    scores = np.zeros((1, 3, 1))
    assert choose_next_model(policy, scores, 0) == 0
    assert choose_next_model(replace(policy, offset=1e-9), scores, 0) == 1


def test_nan_score_calls_no_expert():
    policy = NetworkPolicy(name="diverged", usable=(True, True, False))
    assert choose_next_model(policy, np.array([[[0], [np.nan], [1]]]), 0) == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("loss_unit", "expected"), [(None, [0, 0.5, 1]), (2.0, [1, -1, 1 - 2 * np.exp(8)])])
def test_extreme_scores_give_finite_estimates(loss_unit, expected):
    policy = CorrectnessEstimate(usable=(True,), penalties=(0.0,), loss_unit=loss_unit)
    merits, relative_prices = policy.estimates(np.tile([-1e6, 0, 1e6], (1, 2, 1)))
    assert merits[0, 0].tolist() == pytest.approx(expected)
    assert np.isfinite(relative_prices).all()
