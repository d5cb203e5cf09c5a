"""The pipeline of every sweep: train the trials that a store lacks, and select a router.

The command, `sweeper.fit`, the tests and the benchmarks differ only in their executor, store and listener.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from sweeper import files
from sweeper.compute.executor import Executor, TrainingCallbacks
from sweeper.dataset.encoded import Dataset
from sweeper.errors import SweepError
from sweeper.plan import Plan
from sweeper.record.folder import MANIFEST, Manifest, RunFolder
from sweeper.record.resume import continued
from sweeper.record.store import TrialStore
from sweeper.search.space import SearchSpace

if TYPE_CHECKING:
    from sweeper.results.analysis import Conclusion

logger = logging.getLogger(__name__)


class SweepListener:
    """Hooks into `run_sweep`. They do nothing unless a subclass overrides them."""

    def track_training(self) -> AbstractContextManager[TrainingCallbacks]:
        """Return a context that is entered around training, if there is any, and yields the executor's callbacks."""
        return nullcontext(TrainingCallbacks())

    def on_search_end(self) -> None:
        """Handle the end of the search. It is called before the evaluation, even if no trial is complete."""


@contextmanager
def open_run_directory(run_directory: RunFolder, plan: Plan, dataset: Dataset) -> Iterator[Plan]:
    """Lock `run_directory`, write its manifest, and yield `plan` as it continues the sweep that is stored there.

    Raises:
        BadInput: The directory is in use, or its trials do not fit `plan` or `dataset`.
    """
    with files.owning(run_directory.path, MANIFEST):
        plan = plan.continuing(continued(run_directory, plan, dataset))
        run_directory.write_manifest(plan.manifest)
        yield plan


def run_sweep(
    plan: Plan, dataset: Dataset, store: TrialStore, executor: Executor, listener: SweepListener | None = None
) -> Conclusion:
    """Train the trials that `store` lacks, select a router on the validation rows, and evaluate it on the test rows.

    Args:
        plan: The trials to train.
        dataset: The encoded table, as `make_plan` returned it.
        store: Holds the trials that are finished, and receives the others.
        executor: Trains the trials.
        listener: Is told of the progress.

    Raises:
        SweepError: Training failed, or no trial is complete.
    """
    listener = listener or SweepListener()
    dataset = _fit_combiner(dataset, plan.search_space)
    if (missing_count := plan.manifest.trials - len(store.trials)) > 0:
        logger.debug("Training %d of %d trials with %s.", missing_count, plan.manifest.trials, type(executor).__name__)
        with listener.track_training() as callbacks:
            executor.train_trials(plan, dataset.data, store, callbacks)
    listener.on_search_end()
    _require_complete_trial(store, plan.manifest.trials)
    return _evaluate_trials(store, plan.manifest, dataset)


def evaluate_stored_trials(store: TrialStore, manifest: Manifest, dataset: Dataset) -> Conclusion:
    """Return what `run_sweep` would if the sweep of `manifest` on `dataset` ended with the trials now in `store`."""
    return _evaluate_trials(store, manifest, _fit_combiner(dataset, manifest.search_space()))


def _fit_combiner(dataset: Dataset, search_space: SearchSpace) -> Dataset:
    """Return `dataset` with a fitted combiner, or unchanged if `search_space` combines no answers."""
    if dataset.panel is None:
        return dataset
    from sweeper.combining.fitting import with_combiner  # It imports torch, which would delay the start of Ray.

    logger.debug("Fitting the combiner.")
    return with_combiner(dataset, search_space)


def _require_complete_trial(store: TrialStore, planned_count: int) -> None:
    """Raise `SweepError` if no trial in `store` is complete. `planned_count` tells a timeout from divergence."""
    if store.counts()["complete"]:
        return
    if len(store.trials) < planned_count:
        raise SweepError("search.timeout ended the search before any trial was complete. Raise it, and run again.")
    restart_hint = ", and give another --out" if store.is_persistent else ""
    raise SweepError(f"All {len(store.trials)} trials diverged. Lower space.lr or check the surrogate{restart_hint}.")


def _evaluate_trials(store: TrialStore, manifest: Manifest, dataset: Dataset) -> Conclusion:
    """Select and evaluate a router from the trials in `store`. The combiner of `dataset` must be fitted."""
    from sweeper.results.analysis import analyse  # It imports torch, which would delay the start of Ray.

    logger.debug("Evaluating the trials: %s.", store.counts())
    return analyse(store, manifest, dataset)
