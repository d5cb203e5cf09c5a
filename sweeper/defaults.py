"""The defaults that depend on the table. Once a sweep has begun, it keeps those that it began with."""

from collections.abc import Mapping

import numpy as np

from sweeper.config.space import SpaceFile
from sweeper.dataset.table import SplitTable
from sweeper.splits import TEST, TRAIN, VALIDATION

FOLDS, MOST_ROWS_FOR_FOLDS = 5, 50_000
# The batch size by the most training rows that it serves. Small tables need more steps than their epochs would give.
# On large ones, more workers cannot shorten a run of steps, and only larger batches can.
BATCH_SIZES = {500: 16, 1_000: 32, 2_000: 64, 50_000: 128, 100_000: 256, 200_000: 512, 400_000: 1_024, np.inf: 2_048}
# The same for the epochs. A small router has learned what it can after a few million rows.
EPOCHS = {400_000: 20, np.inf: 10}
# The paper's routers on pixels train as on a table of this many rows, whatever their own has.
ROWS_FOR_IMAGES = 50_000


def filled_in(spec: SpaceFile, table: SplitTable, began: SpaceFile | None) -> SpaceFile:
    """The table's space file, with its folds, batch size and epochs set. `began` is that of the trials so far."""
    folds = spec.data.folds or (began.data.folds if began else _folds(table)) or 1
    rows = _training_rows(table, folds)
    batch_size = spec.space.batch_size or (began.space.batch_size if began else (_by_rows(BATCH_SIZES, rows),))
    epochs = spec.space.epochs or (began.space.epochs if began else (_by_rows(EPOCHS, rows),))
    data = spec.data.model_copy(update={"folds": folds})
    space = spec.space.model_copy(update={"batch_size": batch_size, "epochs": epochs})
    search = spec.search.model_copy(update={"parallel": spec.search.parallel or (began and began.search.parallel)})
    predictor = spec.predictor.model_copy(update={"use_outputs": table.spec.predictor.use_outputs})
    return spec.model_copy(update={"data": data, "predictor": predictor, "space": space, "search": search})


def _folds(table: SplitTable) -> int:
    spec = table.spec
    names_validation = table.given_split is not None and VALIDATION in table.given_split
    large = (table.split >= 0).sum() > MOST_ROWS_FOR_FOLDS
    return 1 if names_validation or large or spec.data.time or spec.space.reads_images else FOLDS


def _training_rows(table: SplitTable, folds: int) -> float:
    if table.spec.space.reads_images:
        return ROWS_FOR_IMAGES
    outside_test = np.sum((table.split >= 0) & (table.split != TEST))
    return float(np.sum(table.split == TRAIN) if folds == 1 else outside_test * (folds - 1) / folds)


def _by_rows(values: Mapping[float, int], rows: float) -> int:
    return next(value for most, value in values.items() if rows <= most)
