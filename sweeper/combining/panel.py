"""Every model's opinion on a table's rows, with the truth. Combiners are fitted on this."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sweeper.combining.opinions import WHOLE_NUMBER, LabelType, Opinion, OpinionReader
from sweeper.dataset.table import SplitTable
from sweeper.features.outputs import OutputFeatures
from sweeper.table.cells import Column
from sweeper.table.labels import MOST_LABELS, Spelling, is_fixed_set
from sweeper.table.source import Columns
from trainers.arrays import Array
from trainers.data import Outcomes, RouterData
from trainers.measure import Yardstick

_DECIMAL = re.compile(r"-?\d+(\.\d+)?")
_FITS = {
    "int64": WHOLE_NUMBER,
    "float": _DECIMAL,
    "double": _DECIMAL,
    "bool": re.compile("[01]|true|false"),
    "string": re.compile("(?s).*"),
}


@dataclass(frozen=True)
class Panel:
    reader: OpinionReader
    opinions: Sequence[Opinion]  # By model.
    # Each row's class, or -1 for one that the training rows lack. None where answers are free text.
    labels: Array | None
    outcomes: Outcomes  # The models' own.
    yardstick: Yardstick
    # [labels, answers] among the classes, if errors differ in cost.
    costs: Array | None

    def of_rows(self, rows: Array) -> Panel:
        labels, opinions = None if self.labels is None else self.labels[rows], [o.of_rows(rows) for o in self.opinions]
        return replace(self, opinions=opinions, labels=labels, outcomes=self.outcomes.of_rows(rows))

    def result_of(self, candidates: Array, models: Sequence[int]) -> tuple[Array, Array]:
        """Each row's loss and how right it is, if it gets its candidate: a class, or else a place among `models`."""
        if self.labels is None:
            cells = np.arange(len(candidates)), np.array(models)[candidates]
            return self.outcomes.loss[cells], self.outcomes.right[cells]
        right = (candidates == self.labels).astype(np.float32)
        if self.costs is None:
            return 1 - right, right
        return np.where(self.labels < 0, 1, self.costs[self.labels, candidates]), right


def read_panel(table: SplitTable, rows: Array, fitting: Array, data: RouterData) -> Panel:
    """The panel on `rows` of the table, whose outcomes `data` has. Its `fitting` rows show how to read it."""
    judged, source = table.judged, table.source
    wanted = {column for model in judged.outputs for column in model.columns}
    training = source.read(wanted, fitting)
    outputs = [OutputFeatures.fit(model, training, judged.spelling) for model in judged.outputs]
    reader = _with_labels(OpinionReader(outputs, judged.spelling, [], [], "string"), table, fitting, training)
    labels = None
    if reader.classes and judged.labels is not None:
        numbers = {name: number for number, name in enumerate(reader.classes)}
        labels = np.array([numbers.get(name, -1) for name in judged.answer_names])[judged.labels[rows]]
    opinions = reader.read(range(len(outputs)), source.read(wanted, rows), len(rows))
    costs = judged.error_costs.matrix(reader.classes) if judged.error_costs and reader.classes else None
    return Panel(reader, opinions, labels, data.outcomes, data.yardstick, costs)


def _with_labels(reader: OpinionReader, table: SplitTable, fitting: Array, training: Columns) -> OpinionReader:
    """Where grades or losses decide, a label that no model gave could not be judged, so there are no classes."""
    spec, spelling, is_typed = table.spec, reader.spelling, table.source.is_typed
    if spec.data.label and not any(model.correct or model.loss for model in spec.models):
        column = table.source.read([spec.data.label], fitting)[spec.data.label]
        written = _commonest_spellings(column, spelling)
        declared = {name: name for model in reader.outputs for name in model.classes}
        declared |= {spelling(name): name for name in spec.data.classes or ()}
        classes, label_type = sorted(declared | written), _label_type(column, written, is_typed)
        if len(classes) <= MOST_LABELS and (spec.data.classes or is_fixed_set(column.distinct(spelling)[1])):
            texts = declared | written if label_type == "string" else {name: name for name in classes}
            # A declared class that the label's type cannot hold is no row's label.
            shown = [texts[name] if _FITS[label_type].fullmatch(texts[name]) else None for name in classes]
            return replace(reader, classes=classes, shown=shown, label_type=label_type)
    predictions = [training[model.prediction] for model in reader.outputs if model.prediction]
    whole = all(_label_type(own, _commonest_spellings(own, spelling), is_typed) == "int64" for own in predictions)
    whole &= all(WHOLE_NUMBER.fullmatch(name) for model in reader.outputs for name in model.classes)
    return replace(reader, label_type="int64" if whole else "string")


def _commonest_spellings(column: Column, spelling: Spelling) -> dict[str, str]:
    """How the column most often writes each of its values."""
    texts, index = column.distinct()
    written = {spelling(texts[number]): texts[number] for number in np.bincount(index).argsort(kind="stable")}
    return {name: text for name, text in written.items() if name}


def _label_type(column: Column, written: dict[str, str], is_typed: bool) -> LabelType:
    """That of the column. In a CSV file, whole numbers are numbers unless they are codes such as 007."""
    kind, whole = column.values.type, all(WHOLE_NUMBER.fullmatch(name) for name in written)
    if pa.types.is_boolean(kind):
        return "bool"
    if column.is_text:
        return "int64" if not is_typed and whole and all(name == text for name, text in written.items()) else "string"
    return "int64" if whole else "float" if kind == pa.float32() else "double" if kind == pa.float64() else "string"
