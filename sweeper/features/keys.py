"""A row's key: a number from 0 to 1 that depends only on the row's values, as they are read.

A router that mixes two policies sends each row to one of them by its key. So a row is routed the same every time,
whatever else a table holds. Stored routers rely on these hashes, which must never change.
"""

import zlib
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from trainers.arrays import Array

_MIX = np.uint64(0xBF58476D1CE4E5B9)


def of_numbers(numbers: Array, spare_bits: int = 0) -> Array:
    """A hash for each row of [rows, n], as float32. Of a number that we have worked out, the last bits may differ."""
    bits = (np.nan_to_num(numbers.astype(np.float32)) + np.float32(0)).view(np.uint32)
    bits = (bits + np.uint32(2**spare_bits // 3)) >> np.uint32(spare_bits)
    bits ^= bits >> np.uint32(16)
    return np.einsum("ij,j->i", bits, _factors(numbers.shape[1])).astype(np.uint64)


@cache
def _factors(count: int) -> Array:
    return np.array([zlib.crc32(str(place).encode()) | 1 for place in range(count)], np.uint32)


def of_values(values: Iterable[str | bytes]) -> Array:
    """A hash for each value."""
    return np.array([zlib.crc32(value.encode() if isinstance(value, str) else value) for value in values], np.uint64)


def combined(hashes: Sequence[Array], rows: int) -> Array:
    """The keys of rows with these hashes, one array of them for each column."""
    total = np.ones(rows, np.uint64)
    for column in hashes:
        total = (total + column) * _MIX
        total = (total ^ (total >> np.uint64(31))) * _MIX
    return (total >> np.uint64(11)) / 2**53
