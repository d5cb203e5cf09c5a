"""Split and encode the table of a run that began in format 1, which recorded no digests of either step."""

from dataclasses import replace

import numpy as np

from sweeper import splits
from sweeper.dataset import units
from sweeper.dataset.encoded import Dataset
from sweeper.dataset.encoding_rules import DEFAULT_ENCODING_RULES, EncodingRules
from sweeper.dataset.table import SplitTable
from sweeper.features.textual import Text
from sweeper.record.folder import Manifest, RunFolder
from sweeper.sampling import evenly

REPLAYED_TRIAL_COUNT = 8
# Another machine's rounding may change the routes of this fraction of the rows, or of two rows.
ROUNDING_FRACTION = 0.001
_ENCODING_RULES = EncodingRules(
    samples_by_stride=True, estimates_prices=False, reduces_wide_numbers=False, reads_text_verbatim=True
)


def get_encoding_rules(manifest: Manifest | None) -> EncodingRules:
    """Return the rules that made the inputs of the trials of `manifest`, or those of a new sweep for None."""
    return _ENCODING_RULES if manifest and manifest.began_in_format == 1 else DEFAULT_ENCODING_RULES


def restore_split(table: SplitTable, manifest: Manifest) -> SplitTable:
    """Return `table` with the groups and the split that the sweep of `manifest` used.

    Format 1 grouped rows by `data.group`, or else by texts that are exactly equal.
    """
    if manifest.reading is not None:
        return table
    data = table.spec.data
    source = table.source
    kept = table.judged.kept
    names = [data.group] if data.group else [name for name, kind in table.kinds.items() if kind is Text]
    group_columns = [units.read_groups(column) for column in source.read(names).values()] or [np.arange(source.rows)]
    groups = np.unique(np.stack(group_columns, 1), axis=0, return_inverse=True)[1].ravel()
    given_split = table.given_split if data.split else None
    split = np.full(source.rows, -1)
    split[kept] = splits.complete(
        None if given_split is None else given_split[kept], groups[kept], data.fractions, data.seed
    )
    return replace(table, units=groups, given_split=given_split, split=split)


def explain_split_change(table: SplitTable, manifest: Manifest) -> str | None:
    """Return why the split of `table` differs from that of `restore_split`, or None if it is the same."""
    if np.array_equal(restore_split(table, manifest).split, table.split):
        return None
    is_by_file = table.given_split is not None and not table.spec.data.split
    return "the names of its files now give the split" if is_by_file else "rows that repeat an input now share a split"


def reproduces_recorded_metrics(run_directory: RunFolder, manifest: Manifest, dataset: Dataset) -> bool:
    """Return whether a sample of the trials in `run_directory` gives its recorded validation metrics on `dataset`."""
    from sweeper.families.two_stage import policy_of
    from sweeper.results.evaluator import Evaluator
    from trainers.dense import visible_inputs

    trials = [trial for trial in run_directory.in_order() if trial.state == "complete"]
    trials.sort(key=lambda trial: trial.validation.cost)
    evaluator = Evaluator(dataset, run_directory.weights)
    tolerance = max(2.5 / len(dataset.data.splits.validation), ROUNDING_FRACTION)
    for trial in evenly(trials, REPLAYED_TRIAL_COUNT):
        policy = policy_of(trial, manifest.search_space())
        input_count = visible_inputs(evaluator.data, policy.calls).shape[1]
        if not policy.reads_images and run_directory.weights(trial.number)["hidden"].shape[-1] != input_count:
            return False
        actual = evaluator.measure(policy, "validation")
        expected = trial.validation
        if not np.allclose([actual.accuracy, *actual.ratios], [expected.accuracy, *expected.ratios], 0, tolerance):
            return False
    return True
