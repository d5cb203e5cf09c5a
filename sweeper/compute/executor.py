"""The interface between the driver and whatever trains its trials."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from sweeper.plan import Plan
from sweeper.record.store import TrialStore
from trainers.data import RouterData


@dataclass(frozen=True)
class TrainingCallbacks:
    """What an executor reports to. Both callbacks do nothing by default.

    Attributes:
        on_progress: Receives the work done on trials that are not yet stored, as a number of trials.
        on_notice: Receives a line for the user, such as a change of device.
    """

    on_progress: Callable[[float], None] = lambda trial_count: None
    on_notice: Callable[[str], None] = lambda message: None


class Executor(Protocol):
    """Trains the trials of a plan. The results do not depend on which executor does, on the same hardware."""

    def train_trials(self, plan: Plan, data: RouterData, store: TrialStore, callbacks: TrainingCallbacks) -> None:
        """Train the trials that `store` lacks, and add them to it.

        After `search.timeout` it returns early, but not before it has added some trials.

        Args:
            plan: The trials to train.
            data: The encoded rows.
            store: Holds the trials that are finished, and receives the others.
            callbacks: Receive progress and notices.

        Raises:
            SweepError: Training failed.
        """
