"""What the user should know about how a table was read: notes, and warnings that limit what the results mean."""

from collections.abc import Sequence

import numpy as np

from sweeper.config.space import SpaceFile
from sweeper.dataset import units
from sweeper.dataset.coverage import MIN_UNSUPPORTED_FRACTION, LogCoverage
from sweeper.dataset.outliers import OUTLIER_RATIO, LossOutliers
from sweeper.dataset.table import SplitTable
from sweeper.errors import listed, quoted
from sweeper.splits import NAMES, TEST, VALIDATION
from trainers.arrays import Array


def list_coverage_warnings(names: Sequence[str], coverage: LogCoverage, allowed_gap: float) -> list[str]:
    """Return the assumption behind a partially observed log, and a warning on each model that it measures poorly."""
    warnings = [
        "Not every model was asked on every row, so the results are estimates for the full panel. They assume that "
        "who was asked depended only on the features, and not on what they would have said."
    ]
    for name, fraction in zip(names, coverage.unsupported_fractions, strict=True):
        if fraction == 1:
            warnings.append(
                f"The log has too few answers of {name} to tell how good it is. No row goes to it, and the verdict "
                "does not compare with it."
            )
        elif fraction >= MIN_UNSUPPORTED_FRACTION:
            warnings.append(
                f"The log cannot tell what {name} would do on {fraction:.0%} of the rows, since it was hardly ever "
                "asked on rows like those. The router does not rely on it there, the verdict allows for any outcome, "
                "and the other figures count it as wrong."
            )
    if confounded := [name for name, bound in zip(names, coverage.loss_bias_bound, strict=True) if bound > allowed_gap]:
        warnings.append(
            "Who was asked depends on words or embeddings in ways that these rows are too few to learn in full. The "
            f"estimates for {listed(confounded)} are extrapolated, and their margins are wider for it. Log each "
            "call's probability as data.propensity, or list the column that decided the calls in data.features."
        )
    return warnings


def list_outlier_warnings(outliers: LossOutliers | None, used: Array) -> list[str]:
    """Return a warning that names the capped rows, by their number from 1 in the table whose `used` rows they are."""
    if outliers is None or not len(outliers.rows):
        return []
    row_numbers = ", ".join(f"{row + 1:,}" for row in used[outliers.rows[:10]])
    return [
        f"Row{'s' * (len(outliers.rows) > 1)} {row_numbers}{' and others' * (len(outliers.rows) > 10)}: a loss is "
        f"over {OUTLIER_RATIO} times that of the other rows, and counts as {outliers.cap:.4g}. Check it. If such "
        "losses are real, the table has too few of them to estimate their risk."
    ]


def list_split_warnings(table: SplitTable, split: Array) -> list[str]:
    """Return a warning on each kind of row that is left out. `split` is -1 for the rows that are not measured."""
    warnings = []
    for part in (VALIDATION, TEST):
        if repeat_count := int(((table.split == part) & (split < 0)).sum()):
            warnings.append(
                f"{repeat_count:,} of the {(table.split == part).sum():,} {NAMES[part]} rows repeat an input of an "
                "earlier split. They are not measured, since a router could answer them from memory."
            )
    if dropped_count := int((table.split < 0).sum()):
        warnings.append(f"{dropped_count:,} rows with an empty answer are left out.")
    return warnings


def on_shortlist(spec: SpaceFile, shortlist: Sequence[int] | None) -> list[str]:
    if not shortlist or len(shortlist) == len(spec.experts_in_use):
        return []
    chosen = listed([spec.names[expert] for expert in shortlist])
    return [f"There are too many experts for a chain to ask them all, so chains use a shortlist: {chosen}."]


def on_split(table: SplitTable, used: Array) -> list[str]:
    data, own_units, notes = table.spec.data, table.units[used], []
    if table.given_split is not None and not data.split:
        notes.append("The names of the table's files give the split.")
    elif table.given_split is None and table.source.split_column:
        notes.append("No file of the table is named train, so the files are pooled and split afresh.")
    if data.time:
        notes.append(f"The test rows are the latest by {quoted(data.time)}, and the validation rows those before them.")
    count = units.count_distinct(own_units)
    repeat_count = np.count_nonzero(units.find_repeats_across_splits(table.units, table.split))
    if repeat_count and data.time:
        notes.append(f"{repeat_count:,} validation and test rows repeat an earlier input, as later traffic may.")
    elif count < len(used) and not repeat_count:
        notes.append(f"Rows that share a group or repeat an input make {count:,} units, each within one split.")
    return notes
