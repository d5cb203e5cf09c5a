"""The executor that trains on Ray Tune. Ray is imported only once there is something to train."""

import logging
from dataclasses import dataclass

from sweeper.compute.executor import TrainingCallbacks
from sweeper.compute.target import RayTarget
from sweeper.plan import Plan
from sweeper.record.store import TrialStore
from trainers.data import RouterData

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TuneExecutor:
    """Trains trial batches in parallel on Ray's workers.

    Attributes:
        target: The Ray to start or to join.
        error_location: The location of the `resources` section, for error messages.
    """

    target: RayTarget
    error_location: str

    def train_trials(self, plan: Plan, data: RouterData, store: TrialStore, callbacks: TrainingCallbacks) -> None:
        """Implement `Executor.train_trials`."""
        from sweeper.compute import connection, packs, resources

        config = plan.search_space.spec
        logger.debug("Connecting to %s.", self.target.description)
        with connection.connected(self.target):
            grant = resources.request(
                self.target,
                config.resources.cpus,
                config.resources.gpus,
                plan.gpu_is_faster,
                self.error_location,
                callbacks.on_notice,
            )
            logger.debug("Each worker gets %g CPUs and %g GPUs.", grant.cpus, grant.gpus)
            callbacks.on_progress(0)
            scheduler = plan.waves(store.trials.values(), grant.gpus > 0)
            listeners = packs.Listeners(store.add, callbacks.on_progress, callbacks.on_notice)
            packs.run_packs(scheduler, data, grant, plan.workers(), config.search.timeout, listeners)
