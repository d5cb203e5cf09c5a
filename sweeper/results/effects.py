"""What made a difference: each expert, and each parameter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sweeper.families.family import SweepContext
from sweeper.families.two_stage import policy_of
from sweeper.results import curves, frontier
from sweeper.results.findings import Effect, Estimate, MeanAndDeviation, Replicate, ValueEffect
from sweeper.results.frontier import Frontier
from sweeper.results.margins import estimate
from sweeper.routing.points import Point
from sweeper.search.config import TrialConfig
from sweeper.search.trial import Trial
from trainers.arrays import Array
from trainers.measure import Measure

MOST_ROWS = 10_000
SHUFFLES = 200
MOST_VALUES = 6
MOST_TRIALS = 2_000
SLOPES, BUDGETS = 48, 24


def expert_worth(context: SweepContext, corners: Sequence[Point]) -> list[Estimate]:
    """The AIQ that is lost when the frontier's routers must do without each expert. They are not trained again."""
    evaluator, over = context.evaluator.on_rows(MOST_ROWS), frontier.budgets(context.singles)
    policies = [*(single.first for single in context.singles), *(p.first for p in corners if p.model is None)]
    policies = policies[:1] + policies[len(context.singles) :] if context.workloads.limited else policies
    outages = [[], *([expert] for expert in range(1, evaluator.models))]
    # By outage: each policy's cost and merit on validation, and its loss on each test row.
    figures: list[list[tuple[float, float, Array]]] = [[] for _ in outages]
    for policy in policies:
        for gone, found in zip(outages, figures, strict=True):
            if any((left := policy.without(gone)).usable):
                played = evaluator.play(left, "validation")
                found.append(
                    (played.cost.mean(), -played.loss.mean(), evaluator.play(left, "test").loss.astype(np.float32))
                )

    def mean_losses(found: list[tuple[float, float, Array]]) -> Array:
        """Each test row's, over all budgets."""
        costs, merits, losses = zip(*found, strict=True)
        best = curves.hull(np.array(costs), np.array(merits))
        shares = np.zeros(len(best))
        for budget in over:
            for place, share in curves.mix_at([costs[index] for index in best], budget).items():
                shares[place] += share / len(over)
        return shares @ np.array([losses[index] for index in best])

    whole, *others = map(mean_losses, figures)
    return [estimate(other - whole, evaluator.units("test"), step=0) for other in others]


def parameter_effects(
    trials: Sequence[Trial], singles: Sequence[Point], ladder: Sequence[float], sampling_noise: float
) -> list[Effect]:
    """For each searched parameter, the validation AIQ that the trials with each of its values reach on their own.

    It mattered if the spread exceeds both `sampling_noise` and what shuffling the values among the trials gives.
    Betas and error prices are left out: they set where on the frontier a trial lands, not how good it is.
    """
    measured = [trial for trial in trials if trial.rungs and trial.state != "failed"][:MOST_TRIALS]
    slopes = np.append(0, 1 / np.geomspace(ladder[0] / 2, ladder[-1] * 2, SLOPES))
    alone = [point.expected for point in singles]
    costs = [expected.cost for expected in alone]
    budgets = np.linspace(min(costs), max(costs), BUDGETS)

    def heights(points: Sequence[Any]) -> Array:
        return np.array([1 - point.loss - slopes * point.cost for point in points]).reshape(-1, len(slopes))

    floor, reach = heights(alone).max(0), heights([trial.validation for trial in measured])

    def aiqs(groups: Array, rows: Array) -> Array:
        """A frontier is the lowest of its tangents."""
        tops = np.array([np.maximum(floor, rows[groups == group].max(0)) for group in range(groups.max() + 1)])
        return (tops[:, None, :] + budgets[:, None] * slopes).min(2).mean(1)

    parameters = [trial.config.parameters() for trial in measured]
    random, effects = np.random.default_rng(0), []
    for key in dict.fromkeys(key for named in parameters for key in named):
        having = [index for index, named in enumerate(parameters) if key in named]
        names, groups = _grouped([parameters[index][key] for index in having])
        if len(names) < 2 or key.startswith("beta/") or key in ("error_price", "seed"):
            continue
        found = aiqs(groups, reach[having])
        by_chance = np.quantile(
            [np.ptp(aiqs(random.permutation(groups), reach[having])) for _ in range(SHUFFLES)], 0.95
        )
        noise = max(float(by_chance), sampling_noise)
        pruned = np.array([measured[index].state == "pruned" for index in having])
        values = [
            ValueEffect(name, int((groups == g).sum()), float(pruned[groups == g].mean()), float(found[g]))
            for g, name in enumerate(names)
        ]
        effects.append(Effect(key, values, float(np.ptp(found)), noise))
    return sorted(effects, key=lambda effect: (not effect.matters, -effect.spread))


def sampling_noise(context: SweepContext, trials: Frontier) -> float:
    """How far the two best routers at the frontier's middle may differ on validation by chance alone."""
    complete = [trial for trial in context.trials if trial.state == "complete"]
    if len(trials.corners) < 2 or len(complete) < 2:
        return 0.0
    cheap, dear = trials.corners[0].expected, trials.corners[-1].expected
    rate = (cheap.loss - dear.loss) / (dear.cost - cheap.cost)
    best = sorted(complete, key=lambda trial: trial.validation.loss + rate * trial.validation.cost)[:2]
    one, other = (context.evaluator.play(policy_of(trial, context.space), "validation") for trial in best)
    return estimate(
        one.loss - other.loss + rate * (one.cost - other.cost),
        context.evaluator.units("validation"),
        context.evaluator.yardstick.step,
    ).margin


def replicates(trials: Sequence[Trial]) -> list[Replicate]:
    """A grid's settings that ran with several seeds, with the mean and deviation of their test results."""
    alike: dict[TrialConfig, list[tuple[int, Measure]]] = {}
    for trial in trials:
        if trial.test:
            alike.setdefault(replace(trial.config, seed=0), []).append((trial.config.seed, trial.test))
    settings = [config.parameters() for config in alike]
    varied = {key for one in settings for key in one if any(other.get(key) != one[key] for other in settings[:200])}

    def spread(values: Sequence[float]) -> MeanAndDeviation:
        return MeanAndDeviation(float(np.mean(values)), float(np.std(values, ddof=1)))

    return [
        Replicate(
            {key: value for key, value in setting.items() if key in varied},
            len(runs),
            spread([1 - test.loss for _, test in runs]),
            spread([test.ratio for _, test in runs]),
        )
        for setting, runs in zip(settings, alike.values(), strict=True)
        if len({seed for seed, _ in runs}) > 1
    ]


def _grouped(values: Sequence[Any]) -> tuple[list[str], Array]:
    """Each distinct value, or where numbers have many, their thirds."""
    distinct, groups = np.unique(values, return_inverse=True)
    if len(distinct) <= MOST_VALUES or isinstance(values[0], str):
        return [value if isinstance(value, str) else f"{value:.3g}" for value in distinct.tolist()], groups
    numbers = np.array(values)
    groups = np.unique(np.searchsorted(np.quantile(numbers, [1 / 3, 2 / 3]), numbers), return_inverse=True)[1]
    thirds = [numbers[groups == group] for group in range(groups.max() + 1)]
    return [f"{third.min():.2g} to {third.max():.2g}" for third in thirds], groups
