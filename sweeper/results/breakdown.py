"""Who is affected: the pick's figures by class and by subgroup on the test rows, and its decision on every row."""

import numpy as np
import pyarrow as pa

from sweeper import splits
from sweeper.dataset.breakdown import Breakdown
from sweeper.results.contrasts import estimate_contrast
from sweeper.results.evaluator import Evaluator, Played
from sweeper.results.findings import ClassResult, SubgroupResult
from sweeper.results.margins import estimate
from trainers.arrays import Array


def by_class(breakdown: Breakdown, evaluator: Evaluator, played: Played) -> list[ClassResult]:
    """`played` is on the test rows. In a log with gaps, each answer counts for all the rows that it stands for."""
    if breakdown.classes is None:
        return []
    rows, (names, index) = evaluator.rows("test"), breakdown.classes
    labels, right, precisions = index[rows], played.right, [None] * len(names)

    def shares(part: Array, whole: Array) -> list[float | None]:
        return [min(1.0, max(0.0, float(a / b))) if b else None for a, b in zip(part, whole, strict=True)]

    if breakdown.said is not None:
        said = breakdown.said[rows, played.endings.column]
        coverage = evaluator.coverage
        weights = np.ones(len(rows)) if coverage is None else coverage.weights[rows, played.endings.column]
        totals = (np.bincount(said[said >= 0], w[said >= 0], len(names)) for w in (weights * (said == labels), weights))
        precisions = shares(*totals)  # type: ignore[assignment]
    counts = np.bincount(labels, minlength=len(names))
    recalls = shares(np.bincount(labels, right, len(names)), counts)
    results = map(ClassResult, names, counts.tolist(), recalls, precisions, strict=True)
    return sorted(results, key=lambda result: (len(result.name) * result.name.isdigit(), result.name))


def by_subgroup(breakdown: Breakdown, evaluator: Evaluator, played: Played) -> list[SubgroupResult]:
    """`played` is on the test rows."""
    results = []
    for column, (names, index) in breakdown.by.items():
        of_row = index[evaluator.rows("test")]
        for number in np.unique(of_row):
            own = of_row == number
            units = np.unique(evaluator.units("test")[own], return_inverse=True)[1]
            accuracy = estimate_contrast(evaluator, [(1, played)], "right", row_mask=own).as_share()
            loss = estimate_contrast(evaluator, [(1, played)], row_mask=own)
            deferred = estimate(played.endings.paid[own, 1:].max(1).astype(float), units)
            results.append(SubgroupResult(column, names[number], int(own.sum()), accuracy, loss, deferred))
    return results


def rows_table(breakdown: Breakdown, models: list[str], played: Played) -> pa.Table:
    """rows.parquet. `played` is on every row in use. One that is left out has only its number."""
    cost = played.cost if breakdown.prices is None else (played.endings.paid * breakdown.prices).sum(1)
    split, left_out = breakdown.split, breakdown.split < 0
    place = pa.array(np.cumsum(~left_out) - 1, mask=left_out)
    columns = {"row": np.arange(len(split))} | ({} if breakdown.ids is None else {"id": breakdown.ids})
    decided = {"route": pa.array(models).take(played.endings.answering).take(place), "cost": pa.array(cost).take(place)}
    return pa.table(columns | {"split": pa.array(splits.NAMES).take(pa.array(split, mask=left_out))} | decided)
