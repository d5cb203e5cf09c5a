"""The true deferral losses, which the surrogates stand in for: equations 1 and 4."""

import torch
from torch import Tensor

from losses import actions


def score_based_deferral_loss(
    deferral_scores: Tensor, predictor_scores: Tensor, labels: Tensor, costs: Tensor
) -> Tensor:
    """Equation 1: c_j where expert j has the highest score of all, else the predictor's error.

    Args:
        deferral_scores: [rows, experts], the router's h_d. Leading axes may hold several routers.
        predictor_scores: [rows, classes], the predictor's score for each class.
        labels: [rows], each row's class.
        costs: [rows, experts], the cost c_j of deferring to each expert.

    Returns:
        [rows], each row's loss.

    >>> predictor, label, cost = torch.tensor([[2.0, 0.0]]), torch.tensor([1]), torch.tensor([[0.25]])
    >>> score_based_deferral_loss(torch.tensor([[3.0]]), predictor, label, cost)
    tensor([0.2500])
    """
    incurred = actions.action_costs(deferral_scores, predictor_scores, labels, costs)
    return _of(incurred, actions.score_based(deferral_scores, predictor_scores).argmax(-2))


def predictor_rejector_deferral_loss(
    rejector_scores: Tensor, predictor_scores: Tensor, labels: Tensor, costs: Tensor
) -> Tensor:
    """Equation 4: c_j where r_j is the lowest and at most 0, else the predictor's error.

    Args:
        rejector_scores: [rows, experts], the rejector's r. Leading axes may hold several routers.
        predictor_scores: [rows, classes], the predictor's score for each class.
        labels: [rows], each row's class.
        costs: [rows, experts], the cost c_j of deferring to each expert.

    Returns:
        [rows], each row's loss.

    >>> predictor, label, cost = torch.tensor([[2.0, 0.0]]), torch.tensor([1]), torch.tensor([[0.25]])
    >>> predictor_rejector_deferral_loss(torch.tensor([[3.0]]), predictor, label, cost)
    tensor([1.])
    """
    incurred = actions.action_costs(rejector_scores, predictor_scores, labels, costs)
    lowest, expert = rejector_scores.min(-1)
    return _of(incurred, torch.where(lowest <= 0, expert + 1, 0))


def _of(costs: Tensor, action: Tensor) -> Tensor:
    return costs.expand(*action.shape[:-1], -1, -1).gather(-2, action.unsqueeze(-2)).squeeze(-2)
