import math
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import losses
from losses import SURROGATES, predictor_rejector_loss, score_based_loss

ALPHA = 0.6
SETTINGS = {
    "score": (score_based_loss, losses.score_based_deferral_loss),
    "rejector": (predictor_rejector_loss, losses.predictor_rejector_deferral_loss),
}
EIGHT = pytest.mark.parametrize(("setting", "surrogate"), list(product(SETTINGS, SURROGATES)))


def rows(seed=0, count=12, experts=3, most_cost=1.0):
    random = torch.Generator().manual_seed(seed)
    scores, predictor = (2 * torch.randn(count, n, generator=random, dtype=torch.float64) for n in (experts, 2))
    costs = most_cost * torch.rand(count, experts, generator=random, dtype=torch.float64)
    return scores, predictor, torch.randint(2, (count,), generator=random), costs


def table_2(surrogate, h, top, right, c_bar):
    experts = range(len(h))
    if surrogate == "exp":
        return right * sum(math.exp(h[i] - top) for i in experts) + sum(
            c_bar[j] * (sum(math.exp(h[i] - h[j]) for i in experts if i != j) + math.exp(top - h[j])) for j in experts
        )
    total = math.exp(top) + sum(math.exp(h[i]) for i in experts)
    return of_shares(surrogate, right, math.exp(top) / total, c_bar, [math.exp(h[j]) / total for j in experts])


def table_3(surrogate, r, right, c_bar):
    experts = range(len(r))
    if surrogate == "exp":
        return right * sum(math.exp(-r[i]) for i in experts) + sum(
            c_bar[j] * (sum(math.exp(r[j] - r[i]) for i in experts if i != j) + math.exp(r[j])) for j in experts
        )
    total = 1 + sum(math.exp(-r[i]) for i in experts)
    return of_shares(surrogate, right, 1 / total, c_bar, [math.exp(-r[j]) / total for j in experts])


def of_shares(surrogate, right, own, c_bar, shares):
    term = {"log": lambda p: -math.log(p), "gce": lambda p: (1 - p**ALPHA) / ALPHA, "mae": lambda p: 1 - p}[surrogate]
    return right * term(own) + sum(weight * term(share) for weight, share in zip(c_bar, shares, strict=True))


@EIGHT
def test_values_are_the_papers_tables(setting, surrogate):
    scores, predictor, labels, costs = rows()
    expected = []
    for h, p, label, c in zip(scores.tolist(), predictor.tolist(), labels.tolist(), costs.tolist(), strict=True):
        right, c_bar = p.index(max(p)) == label, [1 - cost for cost in c]
        expected.append(
            table_2(surrogate, h, max(p), right, c_bar) if setting == "score" else table_3(surrogate, h, right, c_bar)
        )
    assert SETTINGS[setting][0](scores, predictor, labels, costs, surrogate, ALPHA).tolist() == pytest.approx(
        expected, rel=1e-10
    )


@EIGHT
@pytest.mark.parametrize("spread", [1, 20])
def test_gradients_are_those_of_the_values(setting, surrogate, spread):
    scores, *rest = rows(most_cost=1.8, count=4)
    loss = SETTINGS[setting][0]
    assert torch.autograd.gradcheck(
        lambda s: loss(s, *rest, surrogate, ALPHA).log1p(), (spread * scores).requires_grad_()
    )


@EIGHT
def test_extreme_scores_stay_finite(setting, surrogate):
    scores = torch.tensor(list(product([-1e4, 0, 1e4], repeat=3)), requires_grad=True)
    predictor = torch.tensor([[1e4, -1e4], [-1e4, -1e4], [0, 0]]).repeat(9, 1)
    value = SETTINGS[setting][0](
        scores, predictor, torch.zeros(27, dtype=torch.long), torch.full((27, 3), 0.3), surrogate
    )
    value.sum().backward()
    assert value.isfinite().all() and scores.grad.isfinite().all()


@pytest.mark.parametrize(("margin", "expected"), [(29, math.exp(29)), (30, math.exp(30)), (50, 21 * math.exp(30))])
def test_exp_is_exact_up_to_30_and_linear_beyond(margin, expected):
    one = torch.ones(1, 1, dtype=torch.float64)
    assert predictor_rejector_loss(-margin * one, one, torch.tensor([0]), one, "exp").item() == pytest.approx(expected)


def test_exp_is_exact_when_several_experts_lead_by_30():
    ones = torch.ones(1, 3, dtype=torch.float64)
    assert score_based_loss(30 * ones, 0 * ones, torch.tensor([0]), ones, "exp").item() == pytest.approx(
        3 * math.exp(30)
    )


def test_a_cost_above_1_shifts_every_weight():
    costs = torch.tensor([[1.3, 0.3]])
    value = predictor_rejector_loss(torch.zeros(1, 2), torch.tensor([[0.0, 1.0]]), torch.tensor([0]), costs)
    assert value.item() == pytest.approx((0.3 + 0 + 1.0) * math.log(3))


@given(st.integers(0, 999), st.floats(0, 50), st.sampled_from(SURROGATES))
def test_the_loss_is_never_negative(seed, most_cost, surrogate):
    assert (score_based_loss(*rows(seed, most_cost=most_cost), surrogate) >= 0).all()


@EIGHT
def test_minimising_it_finds_the_optimal_rule(setting, surrogate):
    """Three kinds of row, each best served by another model, with base costs that push some costs above 1."""
    torch.manual_seed(0)
    chances = torch.tensor([[0.8, 0.9, 0.95], [0.3, 0.85, 0.9], [0.2, 0.3, 0.95]])
    betas, kind = torch.tensor([0.25, 0.45]), torch.arange(3).repeat(1000)
    wrong = torch.rand(3000, 3) > chances[kind]
    predictor = torch.tensor([1.5, 0.0]).expand(3000, 2)
    given = (predictor, wrong[:, 0].long(), wrong[:, 1:] + betas)
    loss, true_loss = SETTINGS[setting]
    scores = torch.full((3, 2), 1.5 * (setting == "score"), requires_grad=True)
    optimizer = torch.optim.Adam([scores], lr=0.05)
    for _ in range(120):
        optimizer.zero_grad()
        loss(scores[kind], *given, surrogate).mean().backward()
        optimizer.step()
    optimal = torch.cat([wrong[:, :1].float(), given[2]], 1)[torch.arange(3000), kind]
    assert torch.equal(true_loss(scores[kind], *given), optimal)


@EIGHT
def test_a_pack_of_scores_gives_each_routers_loss(setting, surrogate):
    scores, *rest = rows()
    pack, (loss, true_loss) = torch.stack([scores, -scores]), SETTINGS[setting]
    assert torch.allclose(loss(pack, *rest, surrogate)[1], loss(-scores, *rest, surrogate))
    assert torch.equal(true_loss(pack, *rest)[1], true_loss(-scores, *rest))


def test_a_function_of_the_users_stands_in_for_a_name():
    assert torch.allclose(score_based_loss(*rows(), lambda log_p: 1 - log_p.exp()), score_based_loss(*rows(), "mae"))


def test_bad_arguments_are_named():
    scores, predictor, labels, costs = rows()
    with pytest.raises(ValueError, match="surrogate must be"):
        score_based_loss(scores, predictor, labels, costs, "hinge")
    with pytest.raises(ValueError, match="gce_alpha"):
        score_based_loss(scores, predictor, labels, costs, "gce", 0)
    with pytest.raises(ValueError, match="rows, experts"):
        score_based_loss(scores, predictor, labels, costs[:, :1])


@pytest.mark.parametrize("surrogate", ["log", lambda log_p: 1 - log_p.exp()])
@pytest.mark.parametrize("loss", [score_based_loss, predictor_rejector_loss])
def test_only_the_routers_scores_get_a_gradient(loss, surrogate):
    scores, predictor, labels, costs = rows()
    for tensor in (scores, predictor, costs):
        tensor.requires_grad_()
    loss(scores, predictor, labels, costs, surrogate).sum().backward()
    assert scores.grad.any() and predictor.grad is None and costs.grad is None
