"""The paper's two settings, each as a choice among actions: 0 keeps the prediction, j defers to expert j.

Tensors of actions are shaped [..., actions, rows]. Any leading axes hold a pack of routers.
"""

import torch
from torch import Tensor


def score_based(deferral_scores: Tensor, predictor_scores: Tensor) -> Tensor:
    """h̄(x, 0) = max_y h_p(x, y) and h̄(x, j) = h_d(x, j). The predictor is fixed, so it gets no gradient."""
    return _stack(predictor_scores.detach().amax(-1), deferral_scores)


def predictor_rejector(rejector_scores: Tensor) -> Tensor:
    """r̄(x, 0) = 0 and r̄(x, j) = -r_j(x)."""
    return _stack(rejector_scores.new_zeros(()), -rejector_scores)


def action_costs(scores: Tensor, predictor_scores: Tensor, labels: Tensor, costs: Tensor) -> Tensor:
    """The predictor's error, then each expert's cost c_j. Checks the shapes of all four."""
    rows = labels.shape[-1:]
    if scores.ndim < 2 or scores.shape[-2:] != costs.shape[-2:] or scores.shape[-2:-1] != rows:
        raise ValueError(
            f"scores and costs must be [rows, experts] and labels [rows], "
            f"not {list(scores.shape)}, {list(costs.shape)} and {list(labels.shape)}"
        )
    if predictor_scores.shape[-2:-1] != rows:
        raise ValueError(f"predictor_scores must be [rows, classes], not {list(predictor_scores.shape)}")
    return _stack(predictor_scores.argmax(-1) != labels, costs.to(scores.dtype))


def _stack(first: Tensor, others: Tensor) -> Tensor:
    first = first.to(others.dtype).expand(others.shape[:-1])
    return torch.cat([first.unsqueeze(-2), others.mT], dim=-2)
