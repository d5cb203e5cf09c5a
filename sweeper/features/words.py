"""Text as TF-IDF vectors of hashed words and pairs of words. So a stored router holds none of the user's text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainers.arrays import Array

BUCKET_BITS = 20
BUCKETS = 2**BUCKET_BITS
# Japanese and Chinese are written without spaces, so each of their characters counts as a word.
CHARACTER_WORDS = r"\x{3040}-\x{30ff}\x{3400}-\x{9fff}"
_WORD_PATTERN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_IN_WORD = bytes(chr(byte).isalnum() or chr(byte) == "_" or byte >= 128 for byte in range(256))
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_MIX, _PAIR = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)


class Words(NamedTuple):
    """The words of some texts, as an entry for each time that one occurs."""

    rows: Array
    buckets: Array


def find_words(texts: pa.Array) -> Words:
    """Each text's words and pairs of neighbouring words, whatever their case. It works on all texts' bytes at once."""
    if pc.string_is_ascii(texts).false_count:
        texts = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN\pM\x00-\x7f]", " ")
        texts = pc.replace_substring_regex(texts, f"[{CHARACTER_WORDS}]", r" \0 ")
    parts = [text.encode() for text in texts.to_pylist()]
    content = b" ".join([b"", *parts, b" " * 8]).lower()
    in_word = np.frombuffer(content.translate(_IN_WORD), bool)
    starts, ends = ((in_word[1:] != in_word[:-1]).nonzero()[0] + 1).reshape(-1, 2).T
    # A word is known by its first eight bytes and its last eight.
    eight_bytes = np.ndarray(len(content) - 7, "<u8", content, strides=1)
    lengths = np.minimum(ends - starts, 8)
    mask = _FIRST_BYTES[lengths]
    hashes = _mixed((eight_bytes[starts] & mask) + _mixed(eight_bytes[ends - lengths] & mask))
    rows = np.array([len(part) + 1 for part in parts], np.int64).cumsum().searchsorted(starts, "right")
    neighbours = rows[1:] == rows[:-1]
    pairs = _mixed(hashes[:-1] * _PAIR + hashes[1:])[neighbours]
    buckets = np.concatenate([hashes, pairs]) >> (64 - BUCKET_BITS)
    return Words(np.concatenate([rows, rows[1:][neighbours]]), buckets.astype(np.int64))


def find_words_by_regex(texts: pa.Array) -> Words:
    """Return the words and word pairs of `texts`, split by a regular expression and hashed with MurmurHash3."""
    words_by_row = (_WORD_PATTERN.findall(text.lower()) for text in texts.to_pylist())
    buckets_by_row = [_hash_terms(chain(words, map(" ".join, pairwise(words)))) for words in words_by_row]
    rows = np.repeat(np.arange(len(texts)), [len(buckets) for buckets in buckets_by_row])
    return Words(rows, np.concatenate([np.empty(0, np.int64), *buckets_by_row]))


def as_words(values: Sequence[str]) -> Words:
    """Each whole value as one word."""
    return Words(np.arange(len(values)), _hash_terms(values))


@dataclass(frozen=True)
class Vocabulary:
    """The words that at least two training rows hold, in each of several parts, such as columns."""

    buckets: Array  # Rising. Those of part n begin at n * BUCKETS.
    idf: Array

    def __reduce__(self) -> tuple[type, tuple[Array, Array]]:
        """A pickle leaves the cache out."""
        return Vocabulary, (self.buckets, self.idf)

    @classmethod
    def fit(cls, parts: Sequence[Words], rows: int) -> Self:
        in_rows = [np.unique(part.rows * BUCKETS + part.buckets, return_counts=True)[0] % BUCKETS for part in parts]
        rows_with = np.concatenate([np.bincount(buckets, minlength=BUCKETS) for buckets in in_rows])
        buckets = np.union1d(np.flatnonzero(rows_with >= 2), np.arange(len(parts)) * BUCKETS)
        return cls(buckets, (np.log((1 + rows) / (1 + rows_with[buckets])) + 1).astype(np.float32))

    def tf_idf(self, parts: Sequence[Words], rows: int) -> Any:
        """A sparse matrix [rows, known words], in which each part of each row has length 1."""
        from scipy.sparse import csr_array

        width, keys = len(self.buckets), []
        for number, part in enumerate(parts):
            position = self._positions[number, part.buckets]
            keys.append((part.rows * width + position)[position >= 0])
        distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
        row, position = np.divmod(distinct, width)
        values = (1 + np.log(counts)) * self.idf[position]
        row_and_part = row * len(parts) + (self.buckets[position] >> BUCKET_BITS)
        values /= np.sqrt(np.bincount(row_and_part, values**2))[row_and_part]
        return csr_array((values, position, row.searchsorted(np.arange(rows + 1))), (rows, width))

    @cached_property
    def _positions(self) -> Array:
        """[parts, BUCKETS]: each bucket's place among `buckets`, or -1."""
        positions = np.full((self.buckets[-1] // BUCKETS + 1) * BUCKETS, -1, np.int32)
        positions[self.buckets] = np.arange(len(self.buckets))
        return positions.reshape(-1, BUCKETS)


def _mixed(numbers: Array) -> Array:
    """Spreads each of the 64 bits over all the others."""
    numbers = numbers * _MIX
    return (numbers ^ (numbers >> 32)) * _MIX


def _hash_terms(terms: Iterable[str]) -> Array:
    """Return the bucket of each of `terms`, as scikit-learn's `HashingVectorizer` does. Stored routers rely on that."""
    return np.abs(np.fromiter(map(mmh3.hash, terms), np.int64)) % BUCKETS
