"""Telling whether several lines of one row and model are true repeats, which may be averaged."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.errors import BadInput, listed, quoted
from sweeper.table import messages, times
from sweeper.table.cells import Column, is_image
from sweeper.table.long_index import ABSENT, LongTableIndex, format_count
from sweeper.table.nested import folded_name
from sweeper.table.notation import to_numpy
from sweeper.table.source import Source
from trainers.arrays import Array

# The names of columns that count the repetitions of one measurement, that set its conditions, and that hold its input.
_SUFFIX = r"( (id|idx|index|no|num|number|hash|text))?$"
_REPETITION_NAME = re.compile(
    r"\b(attempt|choice|completion|draw|epoch|generation|iter|iteration|rep|repeat|repetition|replicate|retries|retry"
    rf"|rollout|run|sample|seed|trial|try){_SUFFIX}"
)
_CONDITION_NAME = re.compile(
    r"\b(benchmark|condition|dataset|fewshot|filter|metric|scorer|shots|subset|task|temperature|template|variant)"
    r"( name)?$"
)
# A repeated call finds its prompt or its reply in a cache, and the first call does not.
_CACHE_NAME = re.compile(r"\bcached?\b")
_INPUT_NAME = re.compile(rf"\b(input|instruction|messages|problem|prompt|query|question){_SUFFIX}")
# A column with more distinct values than this identifies lines, and not conditions.
MAX_CONDITION_COUNT = 256
# The probability that a column of random outcomes is taken for a condition is at most this.
SIGNIFICANCE_LEVEL = 1e-3
# Shorter texts, such as answers, may be the same for several models by chance.
MIN_INPUT_LENGTH = 16
# The number of lines from which the type of a column is inferred.
SAMPLE_LINE_COUNT = 1_000


@dataclass(frozen=True)
class RepeatGroups:
    """The groups of several lines that share a row and a configured model.

    Attributes:
        line_indices: The lines that are in a group, sorted by group.
        starts: The position of each group's first line in `line_indices`.
        sizes: Each group's number of lines.
    """

    line_indices: Array
    starts: Array
    sizes: Array

    @property
    def first_lines(self) -> Array:
        return self.line_indices[self.starts]

    def reduce(self, operation: np.ufunc, values: Array) -> Array:
        """Reduce `values`, which has an entry for every line of the table, within each group."""
        return operation.reduceat(values[self.line_indices], self.starts)


def find_repeat_groups(index: LongTableIndex) -> RepeatGroups | None:
    """Return the groups of repeated lines in `index`, or None if there are none."""
    parts = []
    for model in index.model_names:
        line_indices = index.get_model_lines(model)
        row_indices = index.row_indices[line_indices]
        counts = np.bincount(row_indices)
        is_repeated = counts[row_indices] > 1
        order = np.argsort(row_indices[is_repeated], kind="stable")
        parts.append((line_indices[is_repeated][order], counts[counts > 1]))
    line_indices, sizes = map(np.concatenate, zip(*parts, strict=True))
    return RepeatGroups(line_indices, np.cumsum(sizes) - sizes, sizes) if len(sizes) else None


def describe_repeats(index: LongTableIndex, groups: RepeatGroups) -> str:
    """Return a sentence that counts the repeated lines of each model."""
    model_indices = index.model_indices[groups.first_lines]
    row_counts = np.bincount(model_indices)
    phrases = [
        f"{format_count(int(count), 'row')} of {quoted(model)}"
        for model, count in zip(index.model_names, row_counts, strict=False)
        if count
    ]
    size = "two" if groups.sizes.max() == 2 else "several"
    verb = "has" if len(groups.sizes) == 1 else "have"
    return f"{', '.join(phrases)} {verb} {size} lines each, {len(groups.line_indices):,} lines in all."


def validate_true_repeats(index: LongTableIndex, groups: RepeatGroups, excluded_columns: Collection[str]) -> list[str]:
    """Raise `BadInput` if a column shows that the lines of `groups` are different conditions or different inputs.

    Args:
        index: The table's lines.
        groups: Its repeated lines.
        excluded_columns: The columns that are expected to vary, such as the grades.

    Returns:
        The other columns that differ within some group.
    """
    lead = f"{index.name}: {describe_repeats(index, groups)} They are not true repeats"
    varying_names = []
    input_error = None
    for column in _read_other_columns(index, excluded_columns):
        encoded = pc.if_else(pc.equal(column.values, ""), None, column.values).dictionary_encode()
        codes = to_numpy(encoded.indices.fill_null(ABSENT))
        largest_codes = groups.reduce(np.maximum, codes)
        if (groups.reduce(np.minimum, codes) == largest_codes).all():
            continue
        varying_names.append(column.name)
        words = _split_words(column.name)
        values = replace(column, values=encoded.dictionary, rows=np.arange(len(encoded.dictionary)))
        if is_repetition_counter(values) or _CACHE_NAME.search(words) or _holds_timestamps(values):
            continue
        has_two_values = groups.reduce(np.minimum, np.where(codes == ABSENT, len(codes), codes)) < largest_codes
        extended_row = f"[{', '.join([*index.row_columns, column.name])}]"
        # A few repeated lines are too few for the statistical test, so a condition's name also suffices.
        is_named_condition = _CONDITION_NAME.search(words) and has_two_values.any()
        if is_named_condition or (len(values.values) <= MAX_CONDITION_COUNT and _is_condition(index, groups, codes)):
            examples = values.values.take(np.unique(codes[groups.line_indices].clip(0))).to_pylist()
            raise BadInput(
                f"{lead}, since the column {quoted(column.name)} separates them: {listed(examples, 5)}. Keep one value "
                f"with data.where, as in {{{column.name}: {quoted(examples[0])}}}. If they are different rows, set "
                f"data.long.row to {extended_row}. To merge them, set data.long.repeats to mean, first or last."
            )
        if (
            input_error is None
            and has_two_values.any()
            and (_INPUT_NAME.search(words) or _is_shared_input(index, groups, codes, has_two_values, values))
        ):
            row_index = index.row_indices[groups.first_lines[has_two_values.argmax()]]
            input_error = BadInput(
                f"{lead}, since the input {quoted(column.name)} differs where {index.describe_row(row_index)}. "
                f"Add a column that tells the rows apart to data.long.row, as in {extended_row}, or select lines "
                "with data.where. To merge them, set data.long.repeats to mean, first or last."
            )
    if input_error:
        raise input_error
    return varying_names


def is_repetition_counter(column: Column) -> bool:
    """Return whether `column` numbers the repetitions of one measurement. A run of "cot" or "direct" does not."""
    words = _split_words(column.name)
    if not _REPETITION_NAME.search(words):
        return False
    return words.endswith(" id") or bool(pc.all(pc.match_substring_regex(column.text(), r"\d|^$")).as_py())


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)).lower()


def _read_other_columns(index: LongTableIndex, excluded_columns: Collection[str]) -> Iterator[Column]:
    """Yield as text each column that is not among `excluded_columns`, and that holds scalars or chat messages."""
    excluded = {folded_name(name) for name in excluded_columns}
    for name in index.column_names:
        if name.strip() and folded_name(name) not in excluded:
            parts = [_read_text(file, name) for file in index.files]
            if any(part is not None for part in parts):
                texts = [
                    pa.repeat(pa.scalar("", pa.large_string()), file.rows) if part is None else part
                    for file, part in zip(index.files, parts, strict=True)
                ]
                yield Column(index.name, name, pa.concat_arrays(texts), np.arange(len(index.row_indices)))


def _read_text(file: Source, name: str) -> pa.Array | None:
    """Return the column `name` as text, or None if `file` has no single column of that name that can be compared."""
    if not file.has(name) or sum(folded_name(other) == folded_name(name) for other in file.names) > 1:
        return None
    head = file.read([name], np.arange(min(file.rows, SAMPLE_LINE_COUNT)))[name]
    if messages.holds_messages(head):
        return messages.as_text(file.read([name])[name]).cast(pa.large_string()).fill_null("")
    if pa.types.is_nested(head.values.type) or is_image(head.values.type):
        return None
    if pa.types.is_floating(head.values.type) and len(head.values.unique()) > MAX_CONDITION_COUNT:
        return None  # A measurement, such as a latency.
    return file.read([name])[name].text()


def _holds_timestamps(values: Column) -> bool:
    sample = values.take(np.arange(min(len(values.values), SAMPLE_LINE_COUNT)))
    return times.holds_times(sample) or times.counts_time(sample)


def _is_condition(index: LongTableIndex, groups: RepeatGroups, codes: Array) -> bool:
    """Return whether the values `codes` divide the groups as a designed condition does, and not as outcomes do.

    The values of a condition all differ within a group, or occur equally often in it. Either must hold in most
    groups, and in significantly more than if each model's values were dealt to its lines at random.
    """
    is_configured = index.model_indices != ABSENT
    if (codes[groups.line_indices] == ABSENT).any() and len(groups.line_indices) < 0.9 * is_configured.sum():
        return False  # An annotation of the lines that were run again, such as an error message.
    value_count = int(codes.max()) + 2
    counts = np.bincount(
        index.model_indices[is_configured] * value_count + codes[is_configured] + 1,
        minlength=len(index.model_names) * value_count,
    ).reshape(-1, value_count)
    collision_probabilities = ((counts / counts.sum(1, keepdims=True).clip(1)) ** 2).sum(1)
    collision_probabilities = collision_probabilities[index.model_indices[groups.first_lines]]

    group_indices = np.repeat(np.arange(len(groups.sizes)), groups.sizes)
    pairs, pair_counts = np.unique(group_indices * value_count + codes[groups.line_indices] + 1, return_counts=True)
    distinct_counts = np.bincount(pairs // value_count)
    largest_counts = np.maximum.reduceat(pair_counts, np.cumsum(distinct_counts) - distinct_counts)
    is_balanced = (distinct_counts > 1) & (largest_counts * distinct_counts == groups.sizes)
    all_differ_probabilities = (1 - collision_probabilities) ** (groups.sizes * (groups.sizes - 1.0) / 2)
    return _is_significant(is_balanced, 1 - collision_probabilities) or _is_significant(
        distinct_counts == groups.sizes, all_differ_probabilities
    )


def _is_significant(events: Array, probabilities: Array) -> bool:
    """Return whether most `events` occurred, and by Chernoff's bound more than their `probabilities` explain."""
    observed = float(np.clip(events.mean(), 1e-12, 1 - 1e-12))
    expected = float(np.clip(probabilities.mean(), 1e-12, 1 - 1e-12))
    divergence = observed * np.log(observed / expected) + (1 - observed) * np.log((1 - observed) / (1 - expected))
    return bool(observed > max(expected, 0.5) and len(events) * divergence > -np.log(SIGNIFICANCE_LEVEL))


def _is_shared_input(index: LongTableIndex, groups: RepeatGroups, codes: Array, varies: Array, values: Column) -> bool:
    """Return whether different models have the same several texts for a row, in the groups where `varies` is true."""
    lengths = to_numpy(pc.utf8_length(values.values))
    if len(lengths) < index.row_count / 10 or np.median(lengths) < MIN_INPUT_LENGTH:
        return False
    hashes = np.random.default_rng(0).integers(2**62, size=len(lengths) + 1, dtype=np.uint64)
    row_indices = index.row_indices[groups.first_lines][varies]
    group_hashes = groups.reduce(np.add, hashes[codes])[varies] + row_indices.astype(np.uint64)
    comparison_count = len(row_indices) - len(np.unique(row_indices))
    return comparison_count > 0 and len(row_indices) - len(np.unique(group_hashes)) >= 0.9 * comparison_count
