"""Which rows are independent of one another.

A *unit* is a group that the user gives, joined with all rows that repeat one of its inputs. A router can learn a
repeated input by heart, so a unit stays in one split, and counts once in every margin.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeper.features.feature import FEW_VALUES, identifies_inputs
from sweeper.features.kinds import FeatureKind
from sweeper.table.cells import Column
from sweeper.table.source import Source
from trainers.arrays import Array

# A value on more than this share of the rows, such as a greeting or a default, is a kind of input and no repeat.
COMMON_SHARE = 0.05
# A column whose repeats would chain more than this share of the rows together is not followed.
LARGEST_SHARE = 0.1
# Equal numbers are repeats where they are this many times as frequent as rounding alone would make them.
BEYOND_CHANCE = 100
# Beside another text or embedding, a text is the input if a value has at most this many rows on average. Otherwise it
# is a template or a topic.
ROWS_PER_TEXT = 12
# An embedding that was worked out twice differs by rounding. So lists of at least this many numbers are compared by as
# many random sums of them, to within this share of their deviation.
SUMS, SUM_STEP = 8, 0.02
# How round the numbers are is judged on this many rows.
SAMPLE_ROWS = 16_000
_NO_VALUE = 0


@dataclass(frozen=True)
class Signatures:
    """A number per row that is equal where the rows' values are, in one column or several."""

    hashes: Array
    # The chance that two unrelated rows have equal values.
    chance: float
    # Whether a value is a whole input, as a text is, or so rare that it names one.
    is_input: bool = False


def read_groups(column: Column) -> Array:
    """A number per row, equal within a group. A row with an empty cell stands alone."""
    names, groups = column.distinct(lambda text: " ".join(text.split()).removesuffix(".0"))
    if "" in names:
        alone = groups == names.index("")
        groups[alone] = len(names) + np.arange(alone.sum())
    return groups


def find_units(source: Source, features: Mapping[str, FeatureKind], groups: Array) -> Array:
    """A number per row, equal within a unit. `groups` are the user's, or else a number of its own for each row."""
    units = groups
    for hashes in _repeating(source, features):
        joined = _joined(units, hashes)
        if np.bincount(joined).max() <= max(LARGEST_SHARE * source.rows, int(np.bincount(units).max())):
            units = joined
    return units


def find_repeats_across_splits(units: Array, split: Array) -> Array:
    """Return the mask of the rows whose unit also has a row in an earlier split. A `split` of -1 is no split."""
    is_used = split >= 0
    first_split = np.full(units.max() + 1, split.max())
    np.minimum.at(first_split, units[is_used], split[is_used])
    return split > first_split[units]


def count_straddling(units: Array, split: Array) -> int:
    """How many units have rows in more than one split."""
    return count_distinct(units[find_repeats_across_splits(units, split)])


def count_distinct(values: Array) -> int:
    """Asking for the counts makes NumPy sort, which is ten times as fast as its hashing."""
    return len(np.unique(values, return_counts=True)[1])


def effective_count(units: Array) -> float:
    """How many units of equal size would say as much as these (Kish's formula)."""
    sizes = np.bincount(units).astype(np.float64)
    return float(sizes.sum() ** 2 / (sizes**2).sum()) if len(units) else 0.0


def _repeating(source: Source, features: Mapping[str, FeatureKind]) -> Iterator[Array]:
    """The hashes by which rows repeat: of the features together, then of each one that is an input by itself."""
    columns = {name: found for name, kind in features.items() if (found := _signatures(source, name, kind))}
    # A feature that differs on nearly every row, such as the seconds taken, would hide the others' repeats.
    recurring = [column for column in columns.values() if count_distinct(column.hashes) < 0.95 * source.rows]
    if columns and _shows_repeats(every := _together(list(columns.values())), source.rows):
        yield every.hashes
    if 1 < len(recurring) < len(columns) and _shows_repeats(some := _together(recurring), ROWS_PER_TEXT):
        yield some.hashes
    for name, column in columns.items():
        rivals = any(features[other].is_whole_input for other in columns if other != name)
        counts = column.is_input and (features[name].is_whole_input or not rivals)
        if len(columns) > 1 and counts and _shows_repeats(column, ROWS_PER_TEXT if rivals else source.rows):
            yield column.hashes


def _together(columns: Sequence[Signatures]) -> Signatures:
    hashes = _mixed(np.column_stack([column.hashes for column in columns]))
    return Signatures(hashes, float(np.prod([column.chance for column in columns])))


def _shows_repeats(signatures: Signatures, most_rows: int) -> bool:
    """`most_rows` is how many rows a value may have on average."""
    hashes = signatures.hashes[signatures.hashes != _NO_VALUE]
    counts = np.unique(hashes, return_counts=True)[1]
    counts = counts[counts <= COMMON_SHARE * len(signatures.hashes)]
    many = len(counts) > FEW_VALUES and counts.sum() <= most_rows * len(counts)
    return bool(many and _pairs(counts) > BEYOND_CHANCE * signatures.chance * _pairs(np.array([len(hashes)])))


def _joined(units: Array, hashes: Array) -> Array:
    """`units`, with those that share a hash made one, under the lowest of their numbers."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    _, first, index, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    linked = (hashes != _NO_VALUE) & (counts[index] <= COMMON_SHARE * len(hashes))
    ends, size = (units[linked], units[first[index]][linked]), units.max() + 1
    components = connected_components(coo_array((np.ones(len(ends[0]), bool), ends), (size, size)), directed=False)[1]
    return np.unique(components, return_index=True)[1][components][units]


def _signatures(source: Source, name: str, kind: FeatureKind) -> Signatures | None:
    sample = kind.compared(source.read([name], np.arange(min(source.rows, SAMPLE_ROWS)))[name])
    if sample is None:
        return None
    hashed = _number_hasher(sample) if isinstance(sample, np.ndarray) else _hashed_values
    hashes = np.concatenate([hashed(kind.compared(columns[name])) for _, columns in source.batches([name])])
    if isinstance(sample, np.ndarray):
        chance = np.prod([_chance_of_equal_numbers(numbers) for numbers in sample.T[:FEW_VALUES]])
        return Signatures(hashes, float(chance), kind.is_whole_input)
    counts = np.unique(hashes, return_counts=True)[1]
    is_input = kind.is_whole_input or identifies_inputs(len(counts), len(hashes))
    return Signatures(hashes, 0.0 if is_input else _chance_of_equal(counts), is_input)


def _hashed_values(values: Any) -> Array:
    """An empty value hashes to `_NO_VALUE`."""
    return np.array([hash(value) for value in values], np.int64).view(np.uint64)


def _number_hasher(sample: Array) -> Callable[[Any], Array]:
    """Hashes a wide list by its rounded sums, unless that would join rows that merely lie close together."""
    width, finite = sample.shape[1], np.nan_to_num(sample, posinf=0, neginf=0)
    if width < SUMS:
        return _hashed_numbers
    steps = SUM_STEP * np.sqrt(width) * np.maximum(finite.std(0, dtype=np.float64), 1e-6 * np.abs(finite).max() or 1)
    factors = (np.random.default_rng(0).standard_normal((width, SUMS)) / steps[:, None]).astype(sample.dtype)

    def hashed(numbers: Array, coarseness: float = 1) -> Array:
        if numbers.shape[1] != width:  # Lists of another length are refused later, by the row.
            return _hashed_numbers(numbers)
        with np.errstate(all="ignore"):
            return _hashed_numbers(np.floor(numbers @ factors / coarseness))

    # True repeats are found at any step. Neighbours multiply as it grows.
    fine, coarse = (_pairs(np.unique(hashed(finite, times), return_counts=True)[1]) for times in (1, 4))
    return hashed if coarse <= 1.5 * fine else _hashed_numbers


def _hashed_numbers(numbers: Array) -> Array:
    return _mixed((numbers + 0).view(f"u{numbers.itemsize}"))  # Adding 0 makes -0 equal to 0.


def _chance_of_equal_numbers(numbers: Array) -> float:
    """As often as is seen, unless the numbers are so fine that it cannot come from rounding."""
    values, counts = np.unique(numbers, return_counts=True)
    seen = _chance_of_equal(counts)
    if len(values) <= FEW_VALUES or counts.max() > 0.01 * len(numbers) or not np.isfinite(values).all():
        return seen
    low, high = np.quantile(numbers, [0.25, 0.75])
    return min(seen, float(np.diff(values).min() / (high - low)))


def _chance_of_equal(counts: Array) -> float:
    return max(1, _pairs(counts)) / max(1, _pairs(np.array([counts.sum()])))


def _pairs(counts: Array) -> float:
    return float((counts * (counts - 1.0)).sum() / 2)


def _mixed(words: Array) -> Array:
    """One 64-bit hash for each row of unsigned integers. A row of zeros gives `_NO_VALUE`."""
    if words.itemsize == 8:  # A product would lose the high bits, which is where round numbers differ.
        words = np.ascontiguousarray(words).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64) * 2 + 1
    return np.einsum("ij,j->i", words, factors)
