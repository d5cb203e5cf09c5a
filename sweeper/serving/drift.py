"""Detecting a row that lies outside the distribution of the training rows."""

import numpy as np

from sweeper.features.encoder import Encoder
from sweeper.features.textual import Category
from sweeper.features.words import BUCKETS
from sweeper.table.source import Columns
from trainers.arrays import Array

MAX_STANDARD_SCORE = 5
MIN_KNOWN_TERM_FRACTION = 0.15


def is_out_of_distribution(encoder: Encoder, columns: Columns, inputs: Array) -> bool:
    """Return whether one row has an extreme input, a category that training lacked, or mostly unknown words.

    Args:
        encoder: The router's encoder.
        columns: The row's features.
        inputs: The standardised inputs that `encoder` made of `columns`.
    """
    if np.abs(inputs).max() > MAX_STANDARD_SCORE:
        return True
    for feature in encoder.features:
        if isinstance(feature, Category) and not all(b.values.any() for b in feature.blocks(columns[feature.column])):
            return True
    return _measure_known_term_fraction(encoder, columns) < MIN_KNOWN_TERM_FRACTION


def _measure_known_term_fraction(encoder: Encoder, columns: Columns) -> float:
    """Return the fraction of the row's words and word pairs that are in the vocabulary, net of hash collisions."""
    if encoder.vocabulary is None:
        return 1.0
    features = [feature for feature in encoder.features if feature.has_words]
    parts = [part for feature in features for part in feature.words(columns[feature.column])]
    terms = np.concatenate([part.buckets + index * BUCKETS for index, part in enumerate(parts)])
    if not len(terms):
        return 1.0
    known = encoder.vocabulary.buckets
    match_fraction = np.mean(known.take(known.searchsorted(terms), mode="clip") == terms)
    collision_fraction = len(known) / (len(parts) * BUCKETS + 1)
    return float((match_fraction - collision_fraction) / (1 - collision_fraction))
