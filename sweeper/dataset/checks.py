"""Refusing a table on which a sweep would report a gain that is not there."""

import math
from collections.abc import Sequence

import numpy as np

from sweeper.dataset.leaks import COPYING, Secrets, find_leak, squared_correlations
from sweeper.dataset.periods import periods
from sweeper.dataset.strays import check_answers
from sweeper.dataset.table import SplitTable, named_columns
from sweeper.dataset.units import count_distinct, effective_count, find_repeats_across_splits
from sweeper.errors import BadInput, listed, quoted
from sweeper.features.encoder import Fitted
from sweeper.features.image import Image
from sweeper.sampling import evenly
from sweeper.splits import NAMES, TEST, TRAIN, VALIDATION
from sweeper.table.marks import refuse_thousands_points
from sweeper.table.source import Columns
from trainers.arrays import Array

BEYOND_CHANCE = 4
# Each split needs this many rows and units. With fewer, no margin would mean anything.
FEWEST_UNITS = 5
SAMPLE_ROWS = 20_000


def check_table(table: SplitTable) -> list[str]:
    """Refuses what would mislead, and returns a warning on each thing that might."""
    spec, judged = table.spec, table.judged
    refuse_thousands_points(table.source, set(named_columns(spec).values()))
    notes = check_answers(spec, table.source, judged, table.space_path)
    if table.given_split is not None and not spec.data.in_sample and judged.right is not None and judged.asked.all():
        _refuse_in_sample(spec.names, 1 - judged.right, np.where(judged.kept, table.given_split, -1), table.space_path)
    _refuse_few_units(table)
    if not spec.data.time and table.source.reader_version > 1:
        _validate_independent_rows(table)
    kept = np.flatnonzero(judged.kept)
    rows = evenly(kept, SAMPLE_ROWS)
    checked = [name for name, kind in table.kinds.items() if name not in spec.data.trusted and kind is not Image]
    sample = table.source.read(checked, rows)
    if not spec.data.time:
        _refuse_periods(table, sample, rows)
    return notes + _check_leaks(table, sample, rows)


def refuse_rows_too_alike(table: SplitTable, keys: Array) -> None:
    """Rows with equal `keys` always go to one model, so a share that is smaller than their crowd cannot be filled."""
    for expert in table.spec.experts:
        if not expert.max_share:
            continue
        crowds = np.unique(keys, return_counts=True)[1] / len(keys)
        if crowds[crowds > expert.max_share].sum() > 0.5:
            raise BadInput(
                f"{table.space_path}, max_share of {quoted(expert.name)}: the router sees only {len(crowds)} kinds of "
                "row, and rows that look alike go to the same model, so it cannot keep to that share. Add a feature "
                "that differs from row to row, such as an amount or a text. Or drop max_share, and route with a "
                "capacity, which can part rows that look alike."
            )


def _refuse_in_sample(names: Sequence[str], errors: Array, given_split: Array, file: str) -> None:
    """Refuses models that were trained on the router's training rows, where they look perfect.

    It compares the table's own splits: rows that we cut from its training rows would share their fault.
    """
    other = VALIDATION if (given_split == VALIDATION).any() else TEST
    train, unseen = errors[given_split == TRAIN], errors[given_split == other]
    if min(len(train), len(unseen)) == 0:
        return
    suspects = []
    for name, seen_errors, unseen_errors in zip(names, train.T, unseen.T, strict=True):
        low, high = float(seen_errors.mean()), float(unseen_errors.mean())
        pooled = (low * len(train) + high * len(unseen)) / (len(train) + len(unseen))
        noise = math.sqrt(max(0, pooled * (1 - pooled)) * (1 / len(train) + 1 / len(unseen)))
        if low < high / 2 and high - low > BEYOND_CHANCE * noise:
            suspects.append(
                f"{quoted(name)} is right on {1 - low:.1%} of training rows but {1 - high:.1%} of {NAMES[other]} rows"
            )
    if suspects:
        raise BadInput(
            f"{file}, data.split: {'; '.join(suspects)}. A model that was trained on the router's training rows "
            "misleads the router. Use rows that no model was trained on, or set data.in_sample: true to go ahead."
        )


def _refuse_few_units(table: SplitTable) -> None:
    sizes = np.bincount(table.split[table.split >= 0], minlength=3)
    for part, name in enumerate(NAMES):
        own = table.units[table.split == part]
        count = count_distinct(own)
        if count == len(own) < FEWEST_UNITS:
            raise BadInput(
                f"{table.space_path}, data: "
                f"{table.source.name} leaves {sizes[0]} rows to train, {sizes[1]} to validate and "
                f"{sizes[2]} to test. Each needs at least {FEWEST_UNITS}, and hundreds for a router worth having."
            )
        if round(effective_count(own)) < FEWEST_UNITS:
            uneven = ", and most of them to fewer still" if count >= FEWEST_UNITS else ""
            raise BadInput(
                f"{table.space_path}, data: the {len(own):,} {name} rows belong to only {count:,} groups or repeated "
                f"inputs{uneven}. That is too few to tell a gain from luck: each split needs at least {FEWEST_UNITS} "
                "such units. Add rows from other groups, or give a finer data.group."
            )


def _validate_independent_rows(table: SplitTable) -> None:
    """Reject a given split whose validation or test rows nearly all repeat the inputs of an earlier split."""
    is_repeat = find_repeats_across_splits(table.units, table.split)
    for split in (VALIDATION, TEST):
        is_in_split = table.split == split
        if (group_count := count_distinct(table.units[is_in_split & ~is_repeat])) < FEWEST_UNITS:
            raise BadInput(
                f"{table.space_path}, data.split: {is_repeat[is_in_split].sum():,} of the {is_in_split.sum():,} "
                f"{NAMES[split]} rows repeat an input of an earlier split, which leaves {group_count} independent "
                f"inputs to measure on, and {FEWEST_UNITS} are required. Remove the split, so that the sweep keeps "
                "repeats together, or set data.time if the same inputs recur in live traffic."
            )


def validate_word_features(table: SplitTable, fitted: Fitted, losses: Array) -> None:
    """Reject a text that holds a grader's remark, which shows only once `fitted` has weighed its words.

    `losses` is [rows, models], on the rows that the encoder was fitted on.
    """
    columns = [f.column for f in fitted.encoder.features if f.has_words and f.column not in table.spec.data.trusted]
    if not columns or fitted.word_estimates is None:
        return
    gains = np.column_stack([losses, losses[:, :1] - losses[:, 1:]])
    if (squared_correlations(fitted.word_estimates[:, : losses.shape[1]], gains) > COPYING).any():
        raise BadInput(
            f"{table.space_path}, data.features: the words of {listed(columns)} all but decide who was right, so the "
            "gain may vanish on new rows. Remove any column that is written after a model has answered, and list the "
            "others in data.trusted."
        )


def _refuse_periods(table: SplitTable, sample: Columns, rows: Array) -> None:
    """Refuses a feature that names periods which training and test rows share."""
    train, test = (table.split[rows] == part for part in (TRAIN, TEST))
    for name, column in sample.items():
        found = periods(column, table.kinds[name])
        if found is not None and np.isin(found[test], found[train]).sum() > test.sum() / 2:
            raise BadInput(
                f"{table.space_path}, data.features: "
                f"{quoted(name)} only names a period. A router would learn who did well "
                "in each, which says nothing of periods to come. Set data.time to the column that puts the rows in "
                "order, so that the latest are the test rows. If its values will come again, list it in data.trusted."
            )


def _check_leaks(table: SplitTable, sample: Columns, rows: Array) -> list[str]:
    """Refuses a feature that holds an outcome, going by the rows that are not for testing."""
    spec, judged, notes = table.spec, table.judged, []
    positions = np.flatnonzero(table.split[rows] != TEST)
    rows = rows[positions]
    right = dict(zip(spec.names, judged.grades(rows).T, strict=True))
    labels = None if judged.labels is None else judged.labels[rows]
    secrets = Secrets.of(right, labels, bool(spec.predictor.outputs), table.units[rows])
    for name, column in sample.items():
        leak = find_leak(column.take(positions), table.kinds[name], secrets)
        if leak and leak.certain:
            raise BadInput(
                f"{table.space_path}, data.features: "
                f"{quoted(name)} {leak.reason}, so the gain would vanish on new rows. "
                "Remove it, or if you really have it before any expert is asked, list it in data.trusted."
            )
        if leak:
            notes.append(f"The feature {quoted(name)} {leak.reason}. Remove it unless you have it before routing.")
    return notes
