"""What each model is expected to come to on each row, whichever router is in use."""

from typing import NamedTuple

import numpy as np

from sweeper.features.length_prices import LengthPrices, get_text_features, measure_text_lengths
from sweeper.routing.policy import CorrectnessEstimate
from sweeper.routing.scoring import Scorer
from sweeper.routing.stored import StoredRouter
from sweeper.table.source import Columns, Source
from trainers.arrays import Array
from trainers.inference import NetworkInputs


class Estimates(NamedTuple):
    """[rows, models] each."""

    merits: Array  # One less the expected loss.
    prices: Array


def mean_estimates(stored: StoredRouter, rows: int) -> Estimates:
    """For rows of which nothing is known."""
    alone = [single.expected for single in stored.singles]
    merits = [1 - one.loss if stored.yardstick.has_error_cost else one.accuracy for one in alone]
    return Estimates(np.tile(merits, (rows, 1)), np.tile(stored.prices, (rows, 1)))


def estimates(stored: StoredRouter, scorer: Scorer, source: Source, columns: list[str], combines: bool) -> Estimates:
    """From those `columns` of `source`. A router with no network for it gives the means."""
    merits, prices = mean_estimates(stored, source.rows)
    if (estimator := stored.estimator(combines)) and source.rows:
        for rows, read in source.batches(columns):
            inputs = encode_inputs(stored, read, rows.stop - rows.start)
            merits[rows], prices[rows] = decode_estimates(stored, estimator, scorer.shipped(estimator, inputs))
    return Estimates(merits, prices)


def encode_inputs(stored: StoredRouter, columns: Columns, row_count: int) -> NetworkInputs:
    """Return the inputs of the networks of `stored` for the `row_count` rows in `columns`."""
    return NetworkInputs(stored.encoder.inputs(columns, row_count))


def decode_estimates(stored: StoredRouter, estimator: CorrectnessEstimate, raw_scores: Array) -> Estimates:
    """Convert the `raw_scores` of the network of `estimator` to merits, and to prices in the table's unit."""
    merits, relative_prices = (values[0].T for values in estimator.estimates(raw_scores))
    return Estimates(merits, relative_prices * stored.prices)


def estimate_prices(stored: StoredRouter, scorer: Scorer, source: Source, columns: list[str]) -> Array:
    """Return the prices [rows, models] that `estimates` gives, raised to what each row's text length implies."""
    prices = estimates(stored, scorer, source, columns, combines=False).prices
    if source.rows and (texts := get_text_features(stored.encoder.features)):
        length_prices = get_length_prices(stored)
        for rows, read in source.batches([text.column for text in texts]):
            lengths = measure_text_lengths(texts, read, rows.stop - rows.start)
            prices[rows] = np.maximum(prices[rows], length_prices.compute_lower_bounds(lengths))
    return prices


def get_length_prices(stored: StoredRouter) -> LengthPrices:
    """Return the stored dependence of prices on text length, or infer it if `stored` has none."""
    if stored.length_prices:
        return stored.length_prices
    mean_prices = np.array(stored.prices)
    sample_prices = stored.rehearsal.price if stored.rehearsal else mean_prices[None]
    return LengthPrices.infer(stored.encoder, mean_prices, sample_prices)
