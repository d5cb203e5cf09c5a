"""What the results are broken down by: the labels, and the columns of `data.by`. No router sees any of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sweeper.dataset.table import SplitTable
from sweeper.table.cells import Column
from trainers.arrays import Array

MOST_CLASSES, MOST_SUBGROUPS = 20, 30
EMPTY, OTHERS = "(empty)", "(all others)"


class Subgroups(NamedTuple):
    names: Sequence[str]
    of_row: Array  # Its place among `names`.


@dataclass(frozen=True)
class Breakdown:
    """Arrays have an entry for each row in use."""

    by: dict[str, Subgroups]
    # Only where there are few enough.
    classes: Subgroups | None
    # [rows, answers] as in `Outcomes`: the class that each gives, or -1. Only with `classes`, and if all are known.
    said: Array | None
    # Under `data.missing: unasked`: each row's price as logged, or else the model's mean.
    prices: Array | None
    # For each row of the table: its split, -1 if it is not in use, and in a long table, its id.
    split: Array
    ids: pa.Array | None

    def with_answers(self, chosen: Array, classes: Sequence[str]) -> Breakdown:
        """With more columns in `said`: the combiners' choices among their `classes`, if they have any."""
        if self.classes is None or self.said is None or not classes:
            return replace(self, said=None)
        numbers = np.array([self.classes.names.index(name) if name in self.classes.names else -1 for name in classes])
        return replace(self, said=np.hstack([self.said, numbers[chosen].astype(np.int8)]))


def read_breakdown(table: SplitTable, used: Array, prices: Array | None) -> Breakdown:
    judged, columns = table.judged, table.source.read(table.spec.data.by, used)
    classes = said = None
    if judged.labels is not None and judged.right is not None and (count := judged.labels.max() + 1) <= MOST_CLASSES:
        classes = Subgroups(judged.answer_names[:count], judged.labels[used])
        if len(judged.answers) == len(judged.outputs):
            said = np.column_stack(
                [np.where(a[used] < count, a[used], -1).astype(np.int8) for a in judged.answers.values()]
            )
    by = {name: _subgroups(column) for name, column in columns.items()}
    return Breakdown(by, classes, said, prices, table.split, table.ids)


def _subgroups(column: Column) -> Subgroups:
    """Each value, in any letter case. Many numbers are cut into quarters. Of many words, the rare ones are joined."""
    written, cells = column.distinct()
    numbers, unreadable = column.parse_numbers()
    if len(written) > MOST_SUBGROUPS and not unreadable.any():
        edges = np.unique(np.nanquantile(numbers, [0.25, 0.5, 0.75], method="lower"))
        index = np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))
        names = [f"up to {edges[0]:g}", *(f"over {a:g}, up to {b:g}" for a, b in pairwise(edges))]
        return Subgroups([*names, f"over {edges[-1]:g}", EMPTY], index)
    spellings: dict[str, str] = {}
    shown = np.array([spellings.setdefault(text.casefold(), text or EMPTY) for text in written], object)
    words, of_value = np.unique(shown, return_inverse=True)
    index = of_value[cells]
    common = np.sort(np.argsort(-np.bincount(index), kind="stable")[:MOST_SUBGROUPS])
    renumbered = np.full(len(words), len(common))
    renumbered[common] = np.arange(len(common))
    return Subgroups([*(words[number] for number in common), OTHERS], renumbered[index])
