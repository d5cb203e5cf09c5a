"""trials.parquet: a row per trial."""

from collections.abc import Sequence

import pyarrow as pa

from sweeper.record.folder import Manifest
from sweeper.search.metrics import Naming
from sweeper.search.trial import Trial


def build_trials_table(trials: Sequence[Trial], manifest: Manifest) -> pa.Table:
    """Return the parameters and metrics of `trials`, from the sweep of `manifest`, with a row for each.

    Validation metrics are those of the last rung that a trial reached.
    """
    naming = Naming(manifest.spec().names, manifest.error_price, manifest.yardstick)
    parameters = [
        {"trial": trial.number, "state": trial.state, "epochs_trained": trial.epochs_trained} | naming.params(trial)
        for trial in trials
    ]
    metrics = [(naming.measured(trial.validation) if trial.rungs else {}) | naming.final(trial) for trial in trials]
    columns: dict[str, list[object]] = {"trial": [], "state": []} | {
        name: [row.get(name) for row in rows]
        for rows in (parameters, metrics)
        for name in dict.fromkeys(key for row in rows for key in row)
    }
    return pa.table(columns)
