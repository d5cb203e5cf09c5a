"""A router with all that it needs to serve any goal, without the table."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pydantic import ValidationError

from sweeper.combining.combiner import Combiner
from sweeper.config.sections import Goal
from sweeper.config.yaml_file import Problem, as_problem
from sweeper.errors import BadInput, hint, quoted
from sweeper.features.encoder import Encoder
from sweeper.features.length_prices import LengthPrices
from sweeper.routing.goals import Offer
from sweeper.routing.holdout import HoldoutMetrics
from sweeper.routing.points import MIX, ROUNDING, Point, simplest_of
from sweeper.routing.policy import PRICE, CorrectnessEstimate, Policy
from trainers.arrays import Array
from trainers.measure import Yardstick

# The key of the single models beside the families' names.
SINGLES = "singles"


@dataclass(frozen=True)
class Rehearsal:
    """Some validation rows, to try ways round an outage on. It holds their prices, and none of their features."""

    # [rows, models] each, as `CorrectnessEstimate` has them: each model's merit, and its price over its mean.
    merit: Array
    relative_price: Array
    combined_merit: Array  # The same as `merit` where the sweep has no combiner.
    blind: Array  # [2, rows, models]: the first two, as estimated without the predictor's outputs
    price: Array  # [rows, models]
    keys: Array  # [2, rows], as in `Dataset`
    routes: dict[Policy, Array]  # For each stored policy of one call, the model that it gives each row.
    # In a sweep with chains, [models, 3] for each stored policy: if its rows take their next choice without that
    # expert, the cost that is added, its standard error, and the loss that is added. NaN if there is no next choice.
    without: dict[Policy, Array]


@dataclass(frozen=True)
class StoredRouter:
    """What `sweeper.routing.folder` writes and reads."""

    models: Sequence[str]
    # Each model alone. Format 1 did not store their costs, which are then infinite.
    singles: Sequence[Point]
    encoder: Encoder
    networks: Mapping[str, Mapping[str, Array]]
    points: Mapping[str, Sequence[Point]]  # By family, cheapest first.
    family: str  # The one in use.
    goal: Goal
    # How many independent units the points were estimated on.
    units: float
    rehearsal: Rehearsal | None
    combiner: Combiner | None
    yardstick: Yardstick
    # By model: the most of the rows that it may get, if any expert has a `max_share`.
    shares: Sequence[float] | None
    # Whether a log with gaps hides how good the best single model is.
    best_is_unknown: bool = False
    # The names of the models that `sweep export --unavailable` has retired.
    unavailable: tuple[str, ...] = ()
    # By family and for `SINGLES`: a row of `HoldoutMetrics` for each point. Formats 1 and 2 have none.
    holdout: Mapping[str, Array] = field(default_factory=dict)
    # The loss of the best random assignment within `shares`, if the rows are too alike for `reference` to reach it.
    assignment_loss: float | None = None
    # Whether the test rows were the latest by `data.time`.
    is_split_by_time: bool = False
    # None without a text feature, and in formats 1 and 2.
    length_prices: LengthPrices | None = None

    def room_without(self, gone: Collection[int]) -> float:
        """The share of the rows that the other models may take between them."""
        return sum(share for model, share in enumerate(self.shares or [1] * len(self.models)) if model not in gone)

    @property
    def prices(self) -> list[float]:
        """Each model's mean price. It is NaN where format 1 did not store it."""
        return [one.expected.cost if math.isfinite(one.expected.cost) else math.nan for one in self.singles]

    @property
    def prices_vary(self) -> bool:
        """Whether they are estimated for each row."""
        return any(name.startswith(PRICE) for network in self.networks.values() for name in network)

    @property
    def best_single(self) -> Point:
        return min(self.singles, key=lambda point: (point.expected.loss, point.expected.cost))

    @property
    def reference(self) -> Point:
        """What the default goal must match: the best single model, or with workloads, the best random spread.

        Where the best single model is unknown, only the best router can hope to match it.
        """
        if self.best_is_unknown:
            return self.points[self.family][-1]
        return self.points[simplest_of(self.points)][-1] if self.shares else self.best_single

    @cached_property
    def offer(self) -> Offer:
        return Offer(
            self.points[self.family],
            self.reference,
            self.goal.confidence,
            self.units,
            self.yardstick.allowed_gap,
            self.assignment_loss,
        )

    def estimator(self, combines: bool) -> CorrectnessEstimate | None:
        """The policy whose network estimates each model's merit and price, if the sweep fitted one."""
        policy = CorrectnessEstimate.of(
            len(self.models), combines, bool(self.encoder.outputs[0].columns), self.yardstick
        )
        return policy if policy.network in self.networks else None

    @cached_property
    def pick(self) -> Point:
        """The point that meets the goal."""
        return self.offer.choose(self.goal)

    @property
    def keeps_goal(self) -> bool:
        """Whether the validation rows show that the pick satisfies the goal, and the test rows do not refute that."""
        return self.offer.keeps(self.pick, self.goal) and not self.is_goal_refuted

    @property
    def is_goal_refuted(self) -> bool:
        """Whether the pick misses the goal on the test rows by more than sampling error."""
        metrics = self.get_holdout_metrics(self.pick)
        allowed_gap = None if self.shares or self.best_is_unknown else self.yardstick.allowed_gap
        return metrics is not None and metrics.refutes_goal(self.goal, allowed_gap)

    def is_estimate_refuted(self, point: Point) -> bool:
        """Return whether the test rows show a higher loss or cost than `point` is expected to have."""
        metrics = self.get_holdout_metrics(point)
        return metrics is not None and metrics.refutes_estimates(point.expected)

    def get_holdout_metrics(self, point: Point) -> HoldoutMetrics | None:
        """Return what the test rows measured for `point`, if that is stored."""
        for name, points in {SINGLES: self.singles, **self.points}.items():
            if name in self.holdout and point in points:
                return HoldoutMetrics(*self.holdout[name][points.index(point)].tolist())
        return None

    def needs_answers(self, point: Point) -> bool:
        """Whether that router must see what the experts say."""
        if self.combiner and not self.holdout:
            return True  # As stored before `holdout`: its failover routes depend on the columns that it then reads.
        return any(side.combines or side.max_calls > 1 for side in point.sides)

    def family_of(self, point: Point) -> str:
        """Single models and their mixes belong to the mix, whichever family offers them."""
        return MIX if point.main.is_blind else self.family

    def with_goal(
        self, baseline: str | None = None, confidence: float | None = None, **goal: float | None
    ) -> StoredRouter:
        """This router with another family or goal. What is not given stays as it was stored."""
        if baseline is not None and baseline not in self.points:
            raise BadInput(
                f"baseline: {quoted(baseline)} is not one that this sweep has. {hint(baseline, self.points)}"
            )
        stated = {key: value for key, value in goal.items() if value is not None}
        try:
            wanted = Goal(
                **stated or self.goal.stated, confidence=self.goal.confidence if confidence is None else confidence
            )
            wanted.require_fit(self.yardstick.has_error_cost)
        except (ValidationError, Problem) as error:
            problem = error if isinstance(error, Problem) else as_problem(error)
            raise BadInput(f"{'.'.join(map(str, problem.at)) or 'goal'}: {problem}") from None
        changed = replace(self, family=baseline or self.family, goal=wanted)
        _, loss, accuracy, *_ = changed.pick.expected
        if accuracy < stated.get("accuracy", -math.inf) - ROUNDING:
            raise BadInput(f"accuracy: {wanted.accuracy:g} is out of reach. The most on validation is {accuracy:.6f}.")
        if loss > stated.get("error_cost", math.inf) + ROUNDING:
            raise BadInput(f"error_cost: {wanted.error_cost:g} is out of reach. The least on validation is {loss:.6g}.")
        return changed
