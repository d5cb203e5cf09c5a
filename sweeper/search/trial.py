"""A trial: what was asked for, and how it went."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sweeper.search.config import TrialConfig
from trainers.measure import Measure

type TrialState = Literal["complete", "pruned", "failed"]
TRIAL_STATES: tuple[TrialState, ...] = ("complete", "pruned", "failed")
# Trials are measured after these shares of their epochs.
RUNG_SHARES = (0.1, 0.3, 1.0)


def rung_epochs(epochs: int) -> list[int]:
    return sorted({max(1, round(share * epochs)) for share in RUNG_SHARES})


class PaperLosses(NamedTuple):
    """Equation 1 at a trial's own beta."""

    validation: float
    test: float


@dataclass
class Trial:
    number: int
    # The ladder step whose study proposed it, and the choices made there, by Optuna's names for them.
    step: int
    draws: dict[str, int | float]
    config: TrialConfig
    state: TrialState = "failed"  # Until its training says otherwise.
    # Validation measures, by the epoch of each rung that it reached.
    rungs: dict[int, Measure] = field(default_factory=dict)
    test: Measure | None = None
    paper_losses: PaperLosses | None = None
    # When its training began and ended, in milliseconds since 1970.
    times: tuple[int, int] = (0, 0)

    @property
    def epochs_trained(self) -> int:
        return max(self.rungs, default=0)

    @property
    def validation(self) -> Measure:
        """At the last rung that it reached."""
        return self.rungs[self.epochs_trained]


def group_by_answer(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """Group `trials` by `space.answer`. Trials are ranked within a group, so that no group crowds out another."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.config.answer, []).append(trial)
    return groups
