"""The second-stage surrogate losses: equations 3 and 5."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from losses import actions
from losses.surrogates import exponent, surrogate_descent, surrogate_loss

GCE_ALPHA = 0.7
# From log-probabilities [rows, actions] to a loss for each action, of the same shape.
type Surrogate = Callable[[Tensor], Tensor]


def score_based_loss(
    deferral_scores: Tensor,
    predictor_scores: Tensor,
    labels: Tensor,
    costs: Tensor,
    surrogate: str | Surrogate = "log",
    gce_alpha: float = GCE_ALPHA,
) -> Tensor:
    """Equation 3: 1[h_p(x) = y] ℓ_2(h̄, x, 0) + Σ_j (1 - c_j) ℓ_2(h̄, x, j), shifted as in `action_weights`.

    Args:
        deferral_scores: [rows, experts], the router's h_d. Leading axes may hold several routers.
        predictor_scores: [rows, classes], the predictor's score for each class.
        labels: [rows], each row's class.
        costs: [rows, experts], the cost c_j of deferring to each expert.
        surrogate: One of `SURROGATES`, or a function from log-probabilities [rows, actions] to losses of that shape.
        gce_alpha: The exponent of the gce surrogate, above 0 and at most 1.

    Returns:
        [rows], each row's loss.

    >>> predictor, label, cost = torch.tensor([[2.0, 0.0]]), torch.tensor([1]), torch.tensor([[0.25]])
    >>> score_based_loss(torch.tensor([[2.0]]), predictor, label, cost)  # 0.75 log 2
    tensor([0.5199])
    """
    weights = action_weights(actions.action_costs(deferral_scores, predictor_scores, labels, costs))
    return two_stage_loss(actions.score_based(deferral_scores, predictor_scores), weights, surrogate, gce_alpha)


def predictor_rejector_loss(
    rejector_scores: Tensor,
    predictor_scores: Tensor,
    labels: Tensor,
    costs: Tensor,
    surrogate: str | Surrogate = "log",
    gce_alpha: float = GCE_ALPHA,
) -> Tensor:
    """Equation 5: equation 3 with r̄ = (0, -r) in place of h̄, so that a low r_j defers to expert j.

    Args:
        rejector_scores: [rows, experts], the rejector's r. Leading axes may hold several routers.
        predictor_scores: [rows, classes], the predictor's score for each class.
        labels: [rows], each row's class.
        costs: [rows, experts], the cost c_j of deferring to each expert.
        surrogate: One of `SURROGATES`, or a function from log-probabilities [rows, actions] to losses of that shape.
        gce_alpha: The exponent of the gce surrogate, above 0 and at most 1.

    Returns:
        [rows], each row's loss.

    >>> predictor, label, cost = torch.tensor([[2.0, 0.0]]), torch.tensor([0]), torch.tensor([[0.25]])
    >>> predictor_rejector_loss(torch.tensor([[0.0]]), predictor, label, cost, "mae")  # 0.5 + 0.75 * 0.5
    tensor([0.8750])
    """
    weights = action_weights(actions.action_costs(rejector_scores, predictor_scores, labels, costs))
    return two_stage_loss(actions.predictor_rejector(rejector_scores), weights, surrogate, gce_alpha)


def action_weights(costs: Tensor, usable: Tensor | None = None) -> Tensor:
    """max(1, max_k c_k) - c_j for costs [..., actions, rows], over the `usable` actions and 0 elsewhere.

    This is the paper's 1 - c_j wherever costs are at most 1. Above that its weight turns negative and the
    loss has no lower bound; a shift that all actions share mends that and keeps the best action.
    """
    if usable is None:
        return costs.amax(-2, keepdim=True).clamp(min=1) - costs
    return action_weights(costs * usable) * usable


def two_stage_loss(scores: Tensor, weights: Tensor, surrogate: str | Surrogate, gce_alpha: float = GCE_ALPHA) -> Tensor:
    """Σ_j w_j ℓ_2(scores, j): [..., actions, rows] -> [..., rows]."""
    if isinstance(surrogate, str):
        a = scores.new_tensor(exponent(surrogate, gce_alpha))
        return _BuiltIn.apply(*torch.broadcast_tensors(scores, weights.detach()), a)
    log_p = scores.log_softmax(-2).mT
    return (weights.detach() * surrogate(log_p.flatten(0, -2)).reshape(log_p.shape).mT).sum(-2)


def two_stage_gradient(scores: Tensor, weights: Tensor, a: Tensor) -> Tensor:
    """The gradient of a built-in `two_stage_loss` by its scores. `a` may differ along the leading axes.

    Packs call this directly: at their size, autograd's bookkeeping would cost more than the arithmetic.
    """
    log_p = scores.log_softmax(-2)
    pull = weights * surrogate_descent(log_p, a)
    return log_p.exp() * pull.sum(-2, keepdim=True) - pull


class _BuiltIn(torch.autograd.Function):
    """Gives one router the very gradient that a pack trains on."""

    generate_vmap_rule = True

    @staticmethod
    def forward(scores: Tensor, weights: Tensor, a: Tensor) -> Tensor:
        return (weights * surrogate_loss(scores.log_softmax(-2), a)).sum(-2)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return upstream.unsqueeze(-2) * two_stage_gradient(*ctx.saved_tensors), None, None
