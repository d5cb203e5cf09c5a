"""How each model's price depends on the length of a row's text.

The network that estimates prices cannot extrapolate, and where short prompts get long answers it learns that a longer
prompt is cheaper. Every input token is billed whatever the answer, so the cheapest rows of each length lie on a rising
line. Its slope is the price of one more character, and the line is a lower bound on the price of a text of any length.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sweeper.features.encoder import Encoder
from sweeper.features.feature import Feature
from sweeper.features.moment import Moment
from sweeper.features.numeric import Number, NumberList
from sweeper.features.textual import Text
from sweeper.sampling import evenly
from sweeper.table.source import Columns, Source, in_memory
from trainers.arrays import Array

MAX_FIT_ROWS = 4_000
# The fraction of the training rows whose price lies below the line.
QUANTILE = 0.05
# The candidate slopes, as fractions of the slope at which the input alone would account for the cheapest rows' prices.
SLOPE_FRACTIONS = np.geomspace(1 / 16, 1, 65)
# In characters: the length that the mean price is assumed to pay for, if the router has no text feature.
DEFAULT_LENGTH = 4_000


@dataclass(frozen=True)
class LengthPrices:
    """For each model, a lower bound on the price of a row, linear in its text length. Stored as JSON.

    Attributes:
        intercepts: The bound at length 0.
        character_rates: The price of one more character. It is 0 for a model whose price is constant.
        max_length: The length of the longest training row, in characters.
    """

    intercepts: tuple[float, ...]
    character_rates: tuple[float, ...]
    max_length: float

    @classmethod
    def infer(cls, encoder: Encoder, mean_prices: Array, sample_prices: Array) -> Self:
        """Infer the lines of a router that stores none, assuming that text lengths are log-normal.

        The rate attributes the whole mean price to the input. The line is then lowered until it stays below the prices
        of rows of a usual length.

        Args:
            encoder: The router's encoder, which holds the mean and the deviation of each text's log length.
            mean_prices: [models].
            sample_prices: [rows, models], the prices of some rows of the table.
        """
        mean, deviation = _get_log_length_moments(encoder)
        mean_length, high_length, max_length = (
            float(np.exp(mean + offset).sum()) or DEFAULT_LENGTH
            for offset in (deviation**2 / 2, 2 * deviation, 3 * deviation)
        )
        rates = np.where(np.ptp(sample_prices, axis=0) > 0, mean_prices / mean_length, 0)
        intercepts = np.fmin(0, np.quantile(sample_prices, 0.9, axis=0) - rates * high_length)
        return cls(tuple(intercepts.tolist()), tuple(rates.tolist()), max_length)

    def compute_lower_bounds(self, lengths: Array) -> Array:
        """Return the lowest price [rows, models] of rows with these `lengths`."""
        return np.multiply.outer(lengths, self.character_rates) + self.intercepts


def get_text_features(features: Sequence[Feature]) -> list[Text]:
    """Return those of `features` that are a text or a chat."""
    return [feature for feature in features if isinstance(feature, Text)]


def fit_length_prices(
    features: Sequence[Feature], source: Source, rows: Array, prices: Array, is_observed: Array
) -> LengthPrices | None:
    """Fit `LengthPrices` on a sample of the training rows. Return None if none of `features` is a text.

    Args:
        features: The router's features.
        source: The table.
        rows: The indices of the training rows in `source`, in rising order.
        prices: [rows, models].
        is_observed: [rows, models]. False where the model was not called, so that its price is unknown.
    """
    if not (texts := get_text_features(features)):
        return None
    sample = evenly(np.arange(len(rows)), MAX_FIT_ROWS)
    lengths = measure_text_lengths(texts, source.read([text.column for text in texts], rows[sample]), len(sample))
    lines = [
        _fit_line(lengths[observed], model_prices[observed])
        for model_prices, observed in zip(prices[sample].T, is_observed[sample].T, strict=True)
    ]
    intercepts, character_rates = zip(*lines, strict=True)
    return LengthPrices(intercepts, character_rates, float(lengths.max()))


def measure_text_lengths(features: Sequence[Feature], columns: Columns, row_count: int) -> Array:
    """Return the number of characters in each of `row_count` rows, summed over the text `features` in `columns`."""
    lengths = np.zeros(row_count)
    for feature in get_text_features(features):
        lengths += np.expm1(next(feature.blocks(columns[feature.column])).values[:, 0])
    return lengths.round()


def make_placeholder_cells(features: Sequence[Feature]) -> dict[str, list[Any]]:
    """Return one row that each of `features` can read. A cell is empty wherever its feature allows that."""
    cells: dict[str, list[Any]] = {feature.column: [None] for feature in features}
    for feature in features:
        if isinstance(feature, NumberList):
            cells[feature.column] = [[0.0] * feature.width]
        elif isinstance(feature, Number):
            cells[feature.column] = [0.0]
        elif isinstance(feature, Moment):
            cells[feature.column] = ["2000-01-01"]
    return cells


def _fit_line(lengths: Array, prices: Array) -> tuple[float, float]:
    """Return the intercept and the slope with the least pinball loss. Both are 0 if `prices` is constant."""
    is_billed = (lengths > 0) & (prices > 0)
    if not is_billed.any() or np.ptp(prices) == 0:
        return 0.0, 0.0
    slopes = SLOPE_FRACTIONS * np.quantile(prices[is_billed] / lengths[is_billed], QUANTILE)
    remainders = prices - np.multiply.outer(slopes, lengths)
    intercepts = np.quantile(remainders, QUANTILE, axis=1)
    residuals = remainders - intercepts[:, None]
    losses = (residuals * (QUANTILE - (residuals < 0))).mean(1)
    # Equal lengths leave the slope undetermined. The steepest one cannot underestimate a long request.
    best = np.flatnonzero(losses <= losses.min() * (1 + 1e-9))[-1]
    return float(intercepts[best]), float(slopes[best])


def _get_log_length_moments(encoder: Encoder) -> tuple[Array, Array]:
    """Return the training mean and deviation of the log length of each text feature of `encoder`."""
    unscaled = replace(encoder, mean=np.zeros_like(encoder.mean), scale=np.ones_like(encoder.scale))

    def encode_row(text_column: str | None) -> Array:
        cells = make_placeholder_cells(encoder.features) | ({text_column: ["?!?"]} if text_column else {})
        return unscaled.inputs(in_memory(cells, cells).read(cells), 1)[0]

    # A text with no words differs from an empty cell in one input only, which is its length.
    indices = [(encode_row(text.column) != encode_row(None)).argmax() for text in get_text_features(encoder.features)]
    return encoder.mean[indices], np.nan_to_num(encoder.scale[indices], posinf=0)
