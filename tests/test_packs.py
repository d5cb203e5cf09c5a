from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from losses import SURROGATES, predictor_rejector_loss
from trainers import dense, optim, resnets
from trainers.calls import Calls
from trainers.data import Outcomes, RouterData, Splits
from trainers.device import padded_product
from trainers.members import Member, PackShape
from trainers.pack import Pack, diverged
from trainers.states import States
from trainers.tensors import DeviceData
from trainers.transitions import END

SHAPE = PackShape("mlp", hidden=8, batch_size=32, epochs=3, seed=0, calls=Calls(2))
PLAIN = Member("rejector", "log", 0.0, [0, 0.1, 0.2], [1, 1, 1], [True] * 3, lr=0.01, weight_decay=0.1)
VARIED = [
    replace(
        PLAIN,
        setting=setting,
        surrogate=surrogate,
        gce_alpha=0.1 * n + 0.1,
        beta=[0, 0.05 * n, 0.3],
        lr=0.003 * (n + 1),
        usable=[True, True, n % 3 > 0],
    )
    for n, (setting, surrogate) in enumerate(product(("score", "rejector"), SURROGATES))
]


def on_device(device="cpu", rows=300, dtype=np.float64, folds=1):
    random = np.random.default_rng(0)
    inputs = np.column_stack([np.ones(rows), random.normal(size=(rows, 5))])
    errors = (random.random((rows, 3)) < 0.5 + 0.3 * np.tanh(inputs[:, 1:4])).astype(float)
    inputs, errors = inputs.astype(dtype), errors.astype(dtype)
    needs = (frozenset(),) * 4 + (frozenset({1}), frozenset({2}))
    outcomes = Outcomes(errors, 1 - errors, random.random((rows, 3)) + 1)
    splits = Splits.of(np.repeat(range(3), [rows - 100, 50, 50]), np.arange(rows - 50) % folds if folds > 1 else None)
    return DeviceData(RouterData(inputs, needs, None, outcomes, splits), device)


def trained(members, shape=SHAPE, data=None):
    pack = Pack(data or on_device(), shape, members)
    pack.train_to(shape.epochs)
    return pack


def assert_same(one, other, tolerance=1e-9):
    for name in one:
        np.testing.assert_allclose(one[name], other[name], atol=tolerance, rtol=0)


@pytest.mark.parametrize(("dtype", "folds", "tolerance"), [(np.float64, 3, 1e-9), (np.float32, 1, 1e-4)])
@pytest.mark.parametrize("shape", [SHAPE, replace(SHAPE, router="linear"), replace(SHAPE, calls=Calls(2, max_calls=2))])
def test_a_member_trains_as_if_alone_even_when_it_is_packed_afresh(shape, dtype, folds, tolerance):
    data = on_device(dtype=dtype, folds=folds)
    pack = Pack(data, shape, VARIED)
    pack.train_to(1)
    staying = [0, 1, 2, 3, 5, 7]
    progress = pack.progress()
    pack = Pack(data, shape, [VARIED[index] for index in staying], [progress[index] for index in staying])
    pack.train_to(3)
    for position, index in enumerate(staying):
        alone = trained([VARIED[index]], shape, data)
        assert_same(pack.weights()[position], alone.weights()[0], tolerance)
        assert pack.measure("validation")[position].measure.ratios == alone.measure("validation")[0].measure.ratios


@pytest.mark.parametrize("surrogate", SURROGATES)
def test_training_is_autograd_and_adamw_on_the_public_loss(surrogate):
    data = on_device()
    shape = replace(SHAPE, batch_size=200, epochs=6)
    pack = Pack(data, shape, [replace(PLAIN, surrogate=surrogate, gce_alpha=0.7)])
    hidden = torch.tensor(pack.weights()[0]["hidden"][0, 0], requires_grad=True)
    output, bias = (torch.zeros(2, n, dtype=torch.float64, requires_grad=True) for n in (8, 1))
    groups = [{"params": [hidden, output]}, {"params": [bias], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, 0.01, (optim.MOMENTUM, optim.SQUARE_MOMENTUM), 1e-12, 0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 6)
    errors, prices = data.loss[:200], data.price[:200]
    costs = errors[:, 1:] + torch.tensor([0.1, 0.2], dtype=torch.float64) * (prices / prices.mean(0))[:, 1:]
    for _ in range(6):
        optimizer.zero_grad()
        scores = (output @ (hidden @ data.numbers[:200, :4].T).relu() + bias).T
        predictor_rejector_loss(
            -scores, torch.tensor([1.0, 0]).expand(200, 2), errors[:, 0], costs, surrogate
        ).sum().backward()
        optimizer.step()
        schedule.step()
    pack.train_to(6)
    ours = pack.weights()[0]
    assert ours["hidden"][0, 0] == pytest.approx(hidden.detach().numpy(), abs=1e-6)
    assert ours["output"][0, 0, 1:] == pytest.approx(output.detach().numpy(), abs=1e-6)


def test_a_fold_learns_nothing_from_the_rows_that_it_holds_out():
    data = on_device(folds=3)
    loss = data.host.outcomes.loss.copy()
    loss[data.host.splits.folds[1].held_out] = 0.5
    changed = DeviceData(replace(data.host, outcomes=replace(data.host.outcomes, loss=loss)))
    one, other = (trained([PLAIN], data=rows).weights()[0]["output"] for rows in (data, changed))
    assert [np.array_equal(*pair) for pair in zip(one, other, strict=True)] == [False, True, False]


def test_a_member_that_diverges_harms_no_other():
    pack = trained([replace(PLAIN, lr=1e200), PLAIN])
    assert list(map(diverged, pack.weights())) == [True, False]
    assert_same(pack.weights()[1], trained([PLAIN]).weights()[0])


def test_an_unusable_experts_beta_changes_nothing():
    unusable = replace(PLAIN, usable=[True, True, False])
    pack = trained([replace(unusable, beta=[0, 0.1, 1000]), unusable])
    assert_same(pack.weights()[0], pack.weights()[1])
    assert pack.measure("test")[0].measure.ratios[1] == 0


def test_a_users_surrogate_trains_beside_the_others():
    pack = trained([replace(PLAIN, surrogate=lambda log_p: 1 - log_p.exp()), replace(PLAIN, surrogate="mae")])
    assert_same(pack.weights()[0], pack.weights()[1])


def test_paper_loss_is_equation_1_at_the_members_own_beta():
    data = on_device()
    data = DeviceData(replace(data.host, outcomes=replace(data.host.outcomes, price=np.ones((300, 3)))))
    pack = trained([PLAIN], data=data)
    ((measure, paper_loss),) = pack.measure("test")
    assert 0 < measure.ratio < 1
    assert paper_loss == pytest.approx(1 - measure.accuracy + np.dot(measure.ratios, [0.1, 0.2]))
    assert measure.cost == pytest.approx(1 + measure.ratio)


def random_router(seed, experts, max_calls):
    random = torch.Generator().manual_seed(seed)
    states = States(Calls(experts, max_calls))
    usable = torch.rand(1, experts + 1, generator=random) < 0.8
    usable[0, 0] = True
    return states, usable, torch.randn(1, len(states), experts + 1, 20, generator=random, dtype=torch.float64)


ROUTERS = st.builds(random_router, st.integers(0, 999), st.integers(1, 4), st.integers(1, 4))


@given(ROUTERS)
def test_the_cost_of_an_action_is_what_playing_on_from_it_incurs(router):
    states, usable, scores = router
    errors, betas = scores[:, 0].abs(), scores[:, -1].square()
    betas[:, 0] = 0
    choices = states.best(scores, states.open_to(usable))
    costs = states.costs_to_go(errors[:, None], betas, choices if states.depth else None)
    for row, first in product(range(3), range(states.actions)):
        state, action, spent = 0, first, 0.0
        while True:
            spent += betas[0, action, row] * states.asks[state, action]
            if states.next[state, action] == END:
                break
            state = states.next[state, action]
            action = choices[0, state, row]
        assert costs[0, 0, first, row] == pytest.approx(spent + errors[0, action, row])


@pytest.mark.parametrize(
    ("name", "convolutions"), [("resnet4", 3), ("resnet10", 7), ("resnet16", 13), ("resnet28", 25)]
)
def test_resnets_have_their_depth(name, convolutions):
    network = resnets.resnet(name, 10)
    assert sum(getattr(module, "kernel_size", None) == (3, 3) for module in network.modules()) == convolutions
    assert network(torch.zeros(2, 3, 28, 28)).shape == (2, 10)


def test_training_on_rounded_inputs_comes_to_nearly_the_same_router(monkeypatch):
    data = on_device(dtype=np.float32)
    exact = trained(VARIED, data=data).measure("validation")
    monkeypatch.setattr(dense, "WIDE", 1)
    monkeypatch.setattr(dense, "rounded_for_products", torch.Tensor.bfloat16)
    pack = trained(VARIED, data=data)
    assert all(array.dtype == np.float32 for own in pack.weights() for array in own.values())
    gaps = [ours.paper_loss - theirs.paper_loss for ours, theirs in zip(pack.measure("validation"), exact, strict=True)]
    assert np.abs(gaps).mean() < 0.01


def test_only_the_last_rung_is_measured_on_every_row(monkeypatch):
    monkeypatch.setattr("trainers.pack.ROWS_FOR_PRUNING", 10)
    data, never_defers = on_device(), replace(PLAIN, usable=[True, False, False])
    pack, errors = Pack(data, SHAPE, [never_defers]), data.host.outcomes.loss[data.host.splits.validation, 0]
    for epoch, rows in ((1, errors[::5]), (SHAPE.epochs, errors)):
        pack.train_to(epoch)
        assert pack.measure("validation")[0].measure.loss == pytest.approx(rows.mean())


@pytest.mark.parametrize("columns", [2, 8, 9, 45])
def test_padding_changes_no_product(columns):
    draw = torch.Generator().manual_seed(0)
    left, right = torch.randn(2, 5, 7, generator=draw), torch.randn(2, 7, columns, generator=draw)
    torch.testing.assert_close(padded_product(left, right), left @ right)
