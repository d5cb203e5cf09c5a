"""The interface to a sweep's finished trials, and its implementation in memory. `RunFolder` is the one on disk."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from sweeper.search.packs import PackResult
from sweeper.search.trial import TRIAL_STATES, Trial, TrialState

if TYPE_CHECKING:
    from trainers.arrays import Array


class TrialStore(ABC):
    """Holds the finished trials of a sweep, and the weights of the complete ones.

    Attributes:
        trials: The finished trials, by number.
        is_persistent: Whether the trials outlive the process, so that the sweep can be resumed.
    """

    trials: dict[int, Trial]
    is_persistent: ClassVar[bool] = True

    @abstractmethod
    def add(self, ended: PackResult) -> None:
        """Store the trials and weights of `ended` atomically."""

    @abstractmethod
    def weights(self, number: int) -> dict[str, Array]:
        """Return the weights of the complete trial `number`, sorted by name."""

    def counts(self) -> dict[TrialState, int]:
        """Return the number of trials in each state."""
        return {state: sum(trial.state == state for trial in self.trials.values()) for state in TRIAL_STATES}

    def in_order(self) -> list[Trial]:
        """Return the trials, sorted by number."""
        return [self.trials[number] for number in sorted(self.trials)]


class InMemoryTrialStore(TrialStore):
    """A store that writes no file."""

    is_persistent = False

    def __init__(self) -> None:
        self.trials = {}
        self._weights: dict[int, dict[str, Array]] = {}

    def add(self, ended: PackResult) -> None:
        self.trials |= {trial.number: trial for trial in ended.trials}
        self._weights |= ended.weights

    def weights(self, number: int) -> dict[str, Array]:
        # A trial's arrays can be views of its whole batch, which a router must not keep alive.
        return {name: array.copy() for name, array in sorted(self._weights[number].items())}
