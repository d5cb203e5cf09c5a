"""Optuna's proposals. Each step of the ladder is a study that minimises the true deferral loss at its error price."""

import random
import warnings
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from sweeper.config.dimensions import Dimension, Range
from sweeper.search.ladder import step_of
from sweeper.search.quiet import new_study
from sweeper.search.space import SearchSpace
from sweeper.search.trial import Trial

# Each step's first trials take the choices known to be good: all experts, and beta = price / error price.
SEEDED_TRIALS = 4
RANDOM_TRIALS = 4
# TPE slows with every trial that it knows, so a study holds only the best and the latest.
BEST, LATEST = 16, 48


class _Tpe(optuna.samplers.TPESampler):
    """For a study whose known trials all have the same dimensions, which spares comparing them for each proposal."""

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        known = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
        dimensions = known[0].distributions if known else {}
        return {name: dimensions[name] for name in sorted(dimensions) if not dimensions[name].single()}


class Sampler:
    def __init__(self, space: SearchSpace) -> None:
        self._space, self._search = space, space.spec.search
        self._recalled: dict[int, dict[str, BaseDistribution]] = {}
        self._frozen: dict[int, FrozenTrial] = {}

    def propose(self, numbers: Sequence[int], history: Sequence[Trial]) -> list[Trial]:
        """A trial depends on the seed, its number and `history`, and on nothing else."""
        steps = len(self._space.ladder)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            studies = {step: self._study(step, history) for step in {step_of(number, steps) for number in numbers}}
            return [self._ask(studies[step_of(number, steps)], number) for number in numbers]

    def _ask(self, study: optuna.Study, number: int) -> Trial:
        steps = len(self._space.ladder)
        seed = int(np.random.SeedSequence([self._search.seed, number]).generate_state(1)[0])
        if self._search.method == "tpe":
            study.sampler = _Tpe(n_startup_trials=RANDOM_TRIALS, seed=seed, multivariate=True, constant_liar=False)
        else:
            study.sampler = optuna.samplers.RandomSampler(seed)
        asked = study.ask()
        draws: dict[str, int | float] = {}

        def choose(name: str, dimension: Dimension[Any], start: Any) -> Any:
            if start is not None and number // steps < SEEDED_TRIALS and self._search.method == "tpe":
                draws[name] = start
            else:
                draws[name] = _suggest(asked, name, _distribution(dimension))
            return draws[name]

        config = self._space.draw(choose, step_of(number, steps))
        study.tell(asked, state=TrialState.FAIL)  # Until its result is in, it tells later asks nothing.
        return Trial(number, step_of(number, steps), draws, config)

    def _study(self, step: int, history: Sequence[Trial]) -> optuna.Study:
        study = new_study()
        if self._search.method == "tpe":
            own = [trial for trial in history if trial.step == step]
            error_price = self._space.ladder[step]
            complete = [trial for trial in own[:-LATEST] if trial.state == "complete"]
            best = sorted(complete, key=lambda trial: trial.validation.deferral_loss(error_price))[:BEST]
            known = best + own[-LATEST:]
            every = {name: found for trial in known for name, found in self._distributions(trial).items()}
            study.add_trials(self._freeze(trial, every) for trial in known)
        return study

    def _distributions(self, trial: Trial) -> dict[str, BaseDistribution]:
        """Those of the dimensions that mattered to it."""
        if trial.number not in self._recalled:
            found = self._recalled[trial.number] = {}

            def recall(name: str, dimension: Dimension[Any], start: Any) -> Any:
                if name not in trial.draws:  # The dimension is newer than the trial, and says nothing about it.
                    return dimension.min if isinstance(dimension, Range) else 0
                found[name] = _distribution(dimension)
                return trial.draws[name]

            self._space.draw(recall, trial.step)
        return self._recalled[trial.number]

    def _freeze(self, trial: Trial, every: dict[str, BaseDistribution]) -> FrozenTrial:
        """A diverged trial goes in as pruned before its first rung, which TPE ranks last.

        In a dimension that did not matter to it, any value would have given the same result, so it gets a random one.
        TPE then needs one model for `every` dimension, which takes a third of the time of one for each group of them.
        """
        if trial.number not in self._frozen or self._frozen[trial.number].distributions != every:
            own = self._distributions(trial)
            losses = [measure.deferral_loss(self._space.ladder[trial.step]) for measure in trial.rungs.values()]
            complete = trial.state == "complete"
            self._frozen[trial.number] = optuna.trial.create_trial(
                state=TrialState.COMPLETE if complete else TrialState.PRUNED,
                value=losses[-1] if complete else None,
                params={
                    name: trial.draws[name] if own.get(name) == found else _any_value(found, f"{trial.number} {name}")
                    for name, found in every.items()
                },
                distributions=every,
                intermediate_values={} if trial.state == "failed" else dict(enumerate(losses)),
            )
        return self._frozen[trial.number]


def _any_value(distribution: BaseDistribution, seed: str) -> Any:
    chance = random.Random(seed)
    if isinstance(distribution, CategoricalDistribution):
        return chance.choice(distribution.choices)
    span = cast(FloatDistribution, distribution)
    value = span.low * (span.high / span.low) ** chance.random() if span.log else chance.uniform(span.low, span.high)
    return round(value) if isinstance(distribution, IntDistribution) else min(value, span.high)


def _distribution(dimension: Dimension[Any]) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(range(len(dimension)))
    if isinstance(dimension.min, int):
        return IntDistribution(dimension.min, int(dimension.max), log=dimension.log)
    return FloatDistribution(dimension.min, dimension.max, log=dimension.log)


def _suggest(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
    if isinstance(distribution, FloatDistribution):
        return trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)
    return trial.suggest_categorical(name, cast(CategoricalDistribution, distribution).choices)
