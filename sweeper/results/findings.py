"""What a sweep found, as typed records. The last screen, the report, summary.json and MLflow are drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sweeper.config.sections import Goal
from sweeper.dataset.overview import Overview
from sweeper.routing.points import simplest_of
from sweeper.search.config import Parameter, TrialConfig
from sweeper.search.trial import TrialState
from sweeper.tracking.store import Logged
from trainers.data import SplitSizes
from trainers.measure import ACCURACY, Measure, Yardstick


class CurvePoint(NamedTuple):
    cost: float
    # One less the mean loss. That is the accuracy, unless errors differ in cost.
    merit: float


# As a multiple of `Yardstick.allowed_gap`.
LEAST_GAIN = 0.3


@dataclass(frozen=True)
class Estimate:
    """A mean over rows, with half the width of its 95 % interval."""

    value: float
    margin: float

    @property
    def above_noise(self) -> bool:
        return self.value > self.margin + 1e-9

    def is_a_gain(self, yardstick: Yardstick) -> bool:
        """Whether a lead is beyond noise, and large enough to be worth a router."""
        return self.above_noise and self.value >= LEAST_GAIN * yardstick.allowed_gap

    def as_share(self) -> Estimate:
        """An estimate from a log with gaps may lie outside what a share can be."""
        return Estimate(min(1.0, max(0.0, self.value)), self.margin)


@dataclass(frozen=True)
class ClassResult:
    """On the test rows. A figure is None where no row gives it."""

    name: str
    rows: int
    recall: float | None
    precision: float | None


@dataclass(frozen=True)
class SubgroupResult:
    """The pick, on the test rows that have one value in a column of `data.by`."""

    column: str
    value: str
    rows: int
    accuracy: Estimate
    loss: Estimate
    deferred: Estimate

    @property
    def errors(self) -> int:
        return round(self.rows * (1 - self.accuracy.value))


@dataclass(frozen=True)
class Prospect:
    """What setting this `key` under `space` would add to the best accuracy, by a quick estimate on validation."""

    key: str
    value: str
    gain: Estimate


@dataclass(frozen=True)
class Share:
    """The share of the test rows that one model answers under a router, and its accuracy on them."""

    share: float
    accuracy: float | None


@dataclass(frozen=True)
class Part:
    """One side of a mix, and the share of all keys that it gets."""

    share: float
    trial: int | None
    model: str | None
    offset: float
    combines: bool = False


@dataclass(frozen=True)
class PointResult:
    """A router, or a `model` alone. Of a mix of two routers, `trial` and `offset` are the one's that gets more rows."""

    family: str
    # The budget that gives exactly this point, if any does.
    budget: float | None
    trial: int | None
    config: TrialConfig | None
    model: str | None
    offset: float
    parts: list[Part]
    # What it is expected to come to on new rows.
    validation: Measure
    test: Measure
    shares: list[Share]  # By model.
    classes: Sequence[ClassResult] = ()
    # Whether `test` is worse than `validation` by more than the sampling error of both.
    is_estimate_refuted: bool = False

    @property
    def combines(self) -> bool:
        return any(part.combines for part in self.parts)


@dataclass(frozen=True)
class FamilyResult:
    """One way to route, on test. The labels are those of `sweeper.families.family.Family`."""

    name: str
    title: str
    phrase: str
    rule: str
    # The mean merit over all budgets. Where errors differ in cost, `accuracy` is the mean accuracy.
    aiq: float
    curve: list[CurvePoint]
    accuracy: float | None = None


@dataclass(frozen=True)
class GainElsewhere:
    """A router that beats the mix, although the pick does not."""

    budget: float
    lead: Estimate


@dataclass(frozen=True)
class Verdict:
    """The pick against the best single model, and against each family at the pick's cost, on test."""

    best_model: str
    accuracy: Estimate
    cost: Estimate
    best_accuracy: Estimate
    best_cost: Estimate
    accuracy_difference: Estimate
    cost_difference: Estimate
    leads: dict[str, Estimate]  # By family, the simplest first.
    # The one or two models whose mix costs what the pick does.
    nearest_models: list[str]
    elsewhere: GainElsewhere | None
    # Where errors differ in cost: the pick's mean, the best model's, and the first less the second.
    error_cost: Estimate | None = None
    best_error_cost: Estimate | None = None
    error_cost_difference: Estimate | None = None
    # Whether the rows are enough to rule out that the pick is far behind the best model.
    is_gap_bounded: bool = True
    # The model that is clearly better than `best_model` on the test rows, if any is.
    overtaking_model: str | None = None
    # In a partially observed log: the rivals that it measures only in part, and the models that it does not measure.
    uncertain_models: Sequence[str] = ()
    unmeasured_models: Sequence[str] = ()

    @property
    def lead_on_best(self) -> Estimate:
        """How much less the pick loses than the best single model."""
        apart = self.error_cost_difference
        return Estimate(-apart.value, apart.margin) if apart else self.accuracy_difference

    @property
    def unbeaten(self) -> list[str]:
        return [name for name, lead in self.leads.items() if not lead.above_noise]

    @property
    def simplest(self) -> str:
        """A gain is one over this family."""
        return simplest_of(self.leads)


@dataclass(frozen=True)
class ValueEffect:
    value: str
    trials: int
    pruned: float  # The share of those trials.
    aiq: float


@dataclass(frozen=True)
class Effect:
    """How far the validation AIQ spreads over one parameter's values, and how far it might by chance."""

    name: str
    values: list[ValueEffect]
    spread: float
    noise: float

    @property
    def matters(self) -> bool:
        return self.spread > self.noise


@dataclass(frozen=True)
class MeanAndDeviation:
    mean: float
    deviation: float


@dataclass(frozen=True)
class Replicate:
    """A grid's setting that ran with several seeds, on test. `setting` holds the parameters that the grid varies."""

    setting: dict[str, Parameter]
    seeds: int
    accuracy: MeanAndDeviation
    ratio: MeanAndDeviation


class TrialDot(NamedTuple):
    """Where a trial was last measured, on validation."""

    number: int
    state: TrialState
    cost: float
    merit: float


@dataclass(frozen=True)
class Effort:
    """How the trials ended, and how much of their training was spared."""

    counts: dict[TrialState, int]
    planned: int
    pruned_by_epoch: dict[int, int]
    epochs_trained: int
    epochs_asked: int
    dots: list[TrialDot]  # Of all trials, or of an even sample.

    @property
    def trials(self) -> int:
        return sum(self.counts.values())


class Sentences(NamedTuple):
    """A verdict in words: what the pick comes to, and what to do."""

    text: str
    advice: str


@dataclass(frozen=True, kw_only=True)
class Findings:
    """All that is shown about one sweep."""

    name: str
    # None for a run in format 1.
    table: Overview | None
    notes: list[str]
    # The warnings, which are also among the notes.
    caveats: Sequence[str] = ()
    split_sizes: SplitSizes
    folds: int
    goal: Goal
    # Whether no router keeps the goal with its confidence.
    goal_missed: bool
    # As in `StoredRouter`.
    is_goal_refuted: bool = False
    is_split_by_time: bool = False
    chosen_family: str
    # The richest first, and then the oracle.
    families: list[FamilyResult]
    models: list[PointResult]
    frontier: list[PointResult]
    pick: PointResult
    verdict: Verdict
    # By expert: the AIQ that is lost without it.
    worth: list[Estimate]
    effects: list[Effect]
    replicates: list[Replicate]
    effort: Effort
    prospects: Sequence[Prospect] = ()
    subgroups: Sequence[SubgroupResult] = ()
    yardstick: Yardstick = ACCURACY
    # Whether some expert has a `max_share`.
    has_workloads: bool = False
    best_is_unknown: bool = False
    mlflow: Logged | None = None
    # Set only for a run in format 1, whose verdict keeps the words that it had.
    sentences: Sentences | None = None

    @property
    def names(self) -> list[str]:
        return [point.model or "" for point in self.models]

    @property
    def points(self) -> list[PointResult]:
        """The frontier with the pick, cheapest first."""
        others = [point for point in self.frontier if point != self.pick]
        return sorted([*others, self.pick], key=lambda point: point.validation.cost)

    @property
    def instead(self) -> str | None:
        """The simpler family to use, if the pick does not gain on it."""
        verdict = self.verdict
        if (
            self.sentences
        ):  # A run in format 1 had only the paper's routers to offer, and might advise any other family.
            return next(iter(verdict.unbeaten), None)
        is_gain = verdict.leads[verdict.simplest].is_a_gain(self.yardstick)
        return None if is_gain or verdict.uncertain_models or verdict.overtaking_model else verdict.simplest

    @property
    def gain(self) -> bool:
        """Whether the pick, or the router advised for another budget, gains on a mix of single models."""
        verdict = self.verdict
        if self.sentences:
            return self.instead != verdict.simplest
        is_gain = verdict.leads[verdict.simplest].is_a_gain(self.yardstick) or verdict.elsewhere is not None
        return is_gain and not verdict.overtaking_model

    @property
    def test_misses_goal(self) -> bool:
        goal, test = self.goal, self.pick.test
        if goal.budget is not None:
            return test.cost > goal.budget * (1 + 1e-9)
        if goal.accuracy is not None:
            return test.accuracy < goal.accuracy
        if goal.error_cost is not None:
            return test.loss > goal.error_cost
        if goal.stated or self.verdict.uncertain_models:
            return False
        return not self.has_workloads and self.verdict.lead_on_best.value < -self.yardstick.allowed_gap

    @property
    def advised(self) -> PointResult | None:
        """The router that gains at another budget, where the pick does not."""
        other = self.verdict.elsewhere
        return next((point for point in self.points if other and point.budget == other.budget), None)

    def family(self, name: str) -> FamilyResult:
        return next(family for family in self.families if family.name == name)
