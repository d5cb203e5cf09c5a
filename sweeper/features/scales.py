"""Detect scores, confidences and numbers that are on another scale than the one that a router was trained on."""

import numpy as np

from sweeper.features.feature import InputStatistics
from sweeper.features.outputs import QUANTILES, OutputFeatures
from sweeper.table.cells import Column
from trainers.arrays import Array

# A pattern that valid rows can show by chance counts as evidence only in a table of at least this many rows.
MIN_EVIDENCE_ROWS = 8
# A range of values is unexpected if less than this fraction of the training rows lay in it.
MAX_UNEXPECTED_FRACTION = 0.05
# Rounded probabilities sum to 1 within the first. Two logits come that close by chance, so they get the second.
SUM_TOLERANCE, PAIR_SUM_TOLERANCE = 0.02, 1e-4
# A value above this is no fraction, whatever the rounding.
MIN_PERCENTAGE = 1.5


def is_widespread(mask: Array) -> bool:
    """Return whether `mask` holds on most rows, or on too many of them to be chance."""
    count = int(mask.sum())
    return 2 * count > len(mask) or (count >= MIN_EVIDENCE_ROWS and 5 * count > len(mask))


def validate_scores(outputs: OutputFeatures, column: Column, top_score: InputStatistics | None) -> None:
    """Raise `BadInput` if the scores in `column` are of another type than in training.

    Args:
        outputs: What training showed about the model.
        column: The model's scores. Empty cells are skipped.
        top_score: The statistics of the highest logit. None if no network reads it, so that a shift is harmless.
    """
    scores = column.lists(len(outputs.classes), empty_ok=True)
    row_indices = np.flatnonzero(np.isfinite(scores.max(1)))
    if not len(row_indices):
        return
    scores = scores[row_indices].astype(np.float64)
    column = column.take(row_indices)
    mean_top_score = float(top_score.mean[0]) if top_score else None
    is_non_negative = scores.min(1) >= -SUM_TOLERANCE / 2
    tolerance = SUM_TOLERANCE if scores.size > 2 else PAIR_SUM_TOLERANCE
    is_probability = is_non_negative & (np.abs(scores.sum(1) - 1) <= tolerance)
    is_percentage = is_non_negative & (np.abs(scores.sum(1) / 100 - 1) <= tolerance)

    def reject(mask: Array, found: str, expected: str) -> None:
        column.refuse(mask, f"looks like {found}, but the router was trained on {expected}. Give {expected}.")

    if outputs.probabilities:
        is_fraction = is_non_negative & (scores.max(1) <= 1 + SUM_TOLERANCE)
        # The logarithm of the highest score is above 0 only for percentages.
        was_percentage = mean_top_score is not None and mean_top_score > SUM_TOLERANCE
        expected = "percentages" if was_percentage else "probabilities from 0 to 1"
        reject(~is_fraction & ~(is_non_negative & (np.abs(scores.sum(1) - 100) <= 5)), "logits", expected)
        if was_percentage:
            reject(is_fraction & (scores.max(1) > 0), "probabilities from 0 to 1", expected)
        elif mean_top_score is not None:
            reject(~is_fraction, "percentages", expected)
        return
    if top_score and 0 < top_score.mean[0] <= 1 and top_score.deviation[0] < 0.3:
        return  # The training scores lay between 0 and 1 too, bar a few that made them count as logits.
    mismatches = {"probabilities": is_probability, "percentages": is_percentage}
    expected = "logits"
    if mean_top_score is not None:
        log_sums = np.logaddexp.reduce(scores, 1)
        is_log_probability = np.abs(log_sums) <= (tolerance if len(scores) > 1 else PAIR_SUM_TOLERANCE)
        if _had_log_probabilities(outputs, mean_top_score):
            expected = "log-probabilities"
            mismatches["logits"] = scores.max(1) > 0.5
        elif mean_top_score > 0 and len(scores) >= MIN_EVIDENCE_ROWS:
            mismatches["log-probabilities"] = is_log_probability
    for found, mask in mismatches.items():
        if is_widespread(mask):
            reject(mask, found, expected)


def _had_log_probabilities(outputs: OutputFeatures, mean_top_score: float) -> bool:
    """Return whether the highest training score averaged the logarithm of the highest probability."""
    if outputs.confidence or not outputs.quantiles or mean_top_score > 0:
        return False
    return bool(abs(np.trapezoid(np.log(outputs.quantiles), QUANTILES) - mean_top_score) < 0.02)


def validate_confidence(outputs: OutputFeatures, column: Column) -> None:
    """Raise `BadInput` if `column` holds percentages for fractions, logarithms for probabilities, or the reverse."""
    values = column.parse_numbers()[0]
    row_indices = np.flatnonzero(np.isfinite(values))
    quantiles = np.array(outputs.quantiles)
    if not len(row_indices) or len(quantiles) != len(QUANTILES):
        return
    values = values[row_indices]
    minimum = quantiles[0]
    maximum = quantiles[-1]
    if minimum <= values.min() and values.max() <= maximum and len(values) < MIN_EVIDENCE_ROWS:
        return
    # So far outside the training range that one row is evidence.
    is_outlier = (values < minimum - max(abs(minimum), 0.1) / 2) | (values > maximum + max(abs(maximum), 0.1) / 2)
    is_mismatch = np.zeros(len(values), bool)
    if minimum >= 0 and 0 < maximum <= 1:
        is_mismatch |= values > MIN_PERCENTAGE
    for lower, upper in ((-np.inf, 0), (0, 1), (1, np.inf)):
        in_range = (values > lower) & (values < upper)
        if np.mean((quantiles > lower) & (quantiles < upper)) < MAX_UNEXPECTED_FRACTION:
            # A sorted batch may hold only the extremes of the training range. Fractions lie within that of percentages.
            is_suspect = in_range & ((values < minimum) | (values > maximum) | (lower == 0 and 50 < maximum <= 100))
            is_majority = len(values) >= MIN_EVIDENCE_ROWS and is_suspect.mean() > 0.5
            if is_majority or is_widespread(in_range & is_outlier):
                is_mismatch |= in_range
    column.take(row_indices).refuse(
        is_mismatch,
        f"is on another scale than the confidences that the router was trained on, which ran from {minimum:.3g} to "
        f"{maximum:.3g}. Convert it to that scale.",
    )


def validate_numbers(column: Column, statistics: InputStatistics) -> None:
    """Raise `BadInput` if the numeric feature `column` holds percentages where it held fractions, or the reverse."""
    values = column.parse_numbers()[0]
    training_mean = float(statistics.mean[0])
    if len(values) < MIN_EVIDENCE_ROWS or not np.isfinite(values).all() or training_mean <= 0:
        return
    if values.min() < 0 or values.max() > 100:
        return
    ratio = values.mean() / training_mean
    # A count that is mostly 0 or 1, or a centred number, also has a small mean. Its deviation is larger than that.
    had_fractions = training_mean < 1 and statistics.deviation[0] < 2 * training_mean
    has_fractions = values.max() <= 1 and np.mean(values % 1 > 0) > 0.5
    is_hundredth = training_mean > 10 and has_fractions and 1 / 200 < ratio < 1 / 50
    if is_hundredth or (had_fractions and np.median(values) > MIN_PERCENTAGE and 50 < ratio < 200):
        column.fail(
            f"has a mean of {values.mean():.3g}, and had {training_mean:.3g} in training. If one is a percentage and "
            "the other a fraction, convert the column to the scale of training."
        )
