"""The upper bound on any router of one call: know who is right, and pay only the model that answers."""

from collections.abc import Sequence

import numpy as np

from sweeper.results import curves
from sweeper.results.evaluator import Evaluator
from sweeper.results.findings import CurvePoint, FamilyResult
from sweeper.routing.points import ORACLE

ERROR_PRICES = 48
NAME, TITLE, PHRASE, RULE = ORACLE, "Oracle", "the oracle", "Know who is right: an upper bound, not a method"


def result(evaluator: Evaluator, ladder: Sequence[float]) -> FamilyResult:
    """The oracle on the test rows."""
    outcomes = evaluator.outcomes("test")
    every = np.arange(len(outcomes.loss))
    points = []
    for error_price in [ladder[0] * 1e-6, *np.geomspace(ladder[0] / 4, ladder[-1], ERROR_PRICES), ladder[-1] * 1e6]:
        best = (outcomes.loss[:, : evaluator.models] + outcomes.price / error_price).argmin(1)
        points.append(
            CurvePoint(outcomes.price[every, best].mean(), 1 - outcomes.loss[every, best].mean(dtype=np.float64))
        )
    costs, accuracies = np.array(points).T
    kept = curves.hull(costs, accuracies)
    aiq = curves.mean_accuracy(
        costs[kept], accuracies[kept], outcomes.price.mean(0).min(), outcomes.price.mean(0).max()
    )
    return FamilyResult(NAME, TITLE, PHRASE, RULE, aiq, [points[index] for index in kept])
