"""The search space: from a series of choices to a trial's configuration, and from that to what a pack trains.

Drawing is written once, as questions to a `Chooser`. Optuna answers them to propose a trial, a grid answers them with
every combination in turn, and a recorded trial's own answers give its dimensions back.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from sweeper.config.dimensions import AUTO, Dimension, PerExpert, Range
from sweeper.config.sections import ANY, COMBINED
from sweeper.config.space import SpaceFile
from sweeper.search.config import ModelConfig, TrialConfig
from trainers.calls import Calls
from trainers.measure import ACCURACY, Yardstick
from trainers.members import Member, PackShape
from trainers.routers import ROUTER_KINDS

# Is given a dimension's name, the dimension, and a good first answer if one is known. It answers with an index into
# a tuple of choices, or with a value in a range. The names are stored with each trial, so they must not change.
type Chooser = Callable[[str, Dimension[Any], Any], Any]

# For a stored config that leaves these unset. A new sweep's config gets its own from `sweeper.defaults`.
FALLBACK_BATCH_SIZE = (128,)
FALLBACK_EPOCHS = (20,)
MOST_SHAPES = 1_000
GCE_ALPHA, GRID_GCE_ALPHA = Range(0.1, 0.9, log=False), (0.7,)
# What `beta: auto` multiplies price / error price by.
BETA_FACTOR = Range(0.5, 2.0, log=True)


@dataclass(frozen=True)
class SearchSpace:
    """A space file's `space`, with the table's prices that its defaults depend on."""

    spec: SpaceFile
    prices: Sequence[float]  # Each model's mean on training rows.
    ladder: Sequence[float]
    low_price_shares: Sequence[float]  # Each model's price on its cheapest rows, as a share of its mean.
    # The expert that is right most often on training rows. None for a sweep that began in format 1.
    best_expert: str | None = None
    # As in `Calls`.
    shortlist: tuple[int, ...] | None = None
    yardstick: Yardstick = ACCURACY

    def draw(self, choose: Chooser, step: int | None) -> TrialConfig:
        """One trial, for that `step` of the ladder. A grid gives no step, and visits all if some beta needs one."""
        return _Drawing(self, choose, step).config()

    def shape(self, config: TrialConfig) -> PackShape:
        """What the trial must share with the others in its pack."""
        calls = self.calls(config.max_calls, config.answer, self.reads_predictor(config.router, config.setting))
        return PackShape(config.router, config.hidden or 0, config.batch_size, config.epochs, config.seed, calls)

    def shapes(self) -> list[PackShape]:
        """About those that its trials will have."""
        given = self.spec.space
        keys = (
            given.router,
            given.hidden,
            given.batch_size or FALLBACK_BATCH_SIZE,
            given.epochs or FALLBACK_EPOCHS,
            given.seed or (0,),
        )
        shapes = (
            PackShape(router, hidden * ROUTER_KINDS[router].has_hidden_units, batch, epochs, seed, self.calls(*calls))
            for router, hidden, batch, epochs, seed in product(*keys)
            for calls in product(given.max_calls, given.answer)
        )
        return list(dict.fromkeys(islice(shapes, MOST_SHAPES)))

    def calls(self, max_calls: int, answer: str, reads_predictor: bool = True) -> Calls:
        """A combiner always reads the predictor."""
        combines, shortlist = answer == COMBINED, self.shortlist if max_calls > 1 else None
        return Calls(len(self.spec.experts), max_calls, reads_predictor or combines, combines, shortlist)

    def member(self, config: TrialConfig) -> Member:
        """The trial's own settings, with an entry for every model."""
        given = {model.name: model for model in (config.predictor, *config.experts) if model}
        models = [given.get(name, ModelConfig(name, beta=0.0)) for name in self.spec.names]
        # An expert that costs more than an error even on its cheapest rows can never win, and its weight would
        # drown the others.
        may_win = [
            model.beta * low <= models[0].beta + self.yardstick.worst
            for model, low in zip(models, self.low_price_shares, strict=True)
        ]
        return Member(
            setting=config.setting,
            surrogate=config.surrogate,
            gce_alpha=config.gce_alpha or 0.0,
            beta=[model.beta for model in models],
            error_weight=[model.error_weight or 1.0 for model in models],
            usable=[number == 0 or (model.name in given and may_win[number]) for number, model in enumerate(models)],
            lr=config.lr,
            weight_decay=config.weight_decay,
        )

    def reads_predictor(self, router: str, setting: str) -> bool:
        return ROUTER_KINDS[router].reads_predictor(setting, bool(self.spec.predictor.outputs))


class _Drawing:
    """One trial as it is being drawn. A dimension that cannot matter is never put to the chooser."""

    def __init__(self, space: SearchSpace, choose: Chooser, step: int | None) -> None:
        self._spec, self._space, self._choose = space.spec, space, choose
        self._is_grid = step is None
        self._error_price = None if step is None else space.ladder[step]

    def config(self) -> TrialConfig:
        given, pick, predictor = self._spec.space, self._pick, self._spec.predictor
        kind = ROUTER_KINDS[pick("router", given.router)]
        hidden = pick("hidden", given.hidden) if kind.has_hidden_units else None
        batch_size = pick("batch_size", given.batch_size or FALLBACK_BATCH_SIZE)
        epochs = pick("epochs", given.epochs or FALLBACK_EPOCHS)
        max_calls, seed = pick("max_calls", given.max_calls), pick("seed", given.seed or (self._spec.search.seed,))
        possible_settings = ("score", "rejector") if predictor.has_confidence else ("rejector",)
        setting, surrogate = pick("setting", given.setting or possible_settings), pick("surrogate", given.surrogate)
        alphas = given.gce_alpha or (GRID_GCE_ALPHA if self._is_grid else GCE_ALPHA)
        gce_alpha = pick("gce_alpha", alphas) if surrogate == "gce" else None
        lr = pick("lr", given.lr or (kind.lr,))
        weight_decay = pick("weight_decay", given.weight_decay or (kind.weight_decay,))

        answer = pick("answer", given.answer)
        calls = self._space.calls(max_calls, answer, self._space.reads_predictor(kind.name, setting))
        names = self._expert_names([self._spec.names[expert] for expert in calls.askable])
        # What deferring a row saves, where the predictor need not be called first.
        saved = 0.0 if calls.reads_predictor else self._space.prices[0]
        betas, predictor_beta = self._betas(names, saved)
        error_weights = self._error_weights(names)
        return TrialConfig(
            router=kind.name,
            hidden=hidden,
            batch_size=batch_size,
            epochs=epochs,
            max_calls=max_calls,
            answer=answer,
            seed=seed,
            setting=setting,
            surrogate=surrogate,
            gce_alpha=gce_alpha,
            lr=lr,
            weight_decay=weight_decay,
            experts=tuple(map(ModelConfig, names, betas, error_weights, strict=True)),
            experts_named=bool(given.experts) or list(names) != self._spec.names[1 : len(names) + 1],
            error_price=self._error_price,
            predictor=ModelConfig(predictor.name, predictor_beta) if predictor_beta else None,
        )

    def _expert_names(self, askable: Sequence[str]) -> Sequence[str]:
        """The experts in use. The search starts from as many as it may have, and by default keeps the best."""
        given, listed, best = self._spec.space, self._spec.names[1:], self._space.best_expert
        if given.experts == ANY:
            names = [name for name in askable if self._pick(f"uses {name}", (True, False), start=True)]
        elif isinstance(given.experts, tuple):
            names = list(self._pick("experts", given.experts, start=max(given.experts, key=len)))
        elif counts := given.n_experts:
            most = counts.max if isinstance(counts, Range) else max(counts)
            names = listed[: self._pick("n_experts", counts, start=most)]
        else:
            # With the best expert among them anyway, one count would repeat another.
            distinct = tuple(n for n in range(1, len(askable) + 1) if list(askable[n : n + 1]) != [best])
            count = self._pick("n_experts" if askable == listed else "n shortlisted", distinct, start=max(distinct))
            names = [name for place, name in enumerate(askable) if place < count or name == best]
        return [name for name in names if name in askable] or [best if best and best in askable else askable[0]]

    def _betas(self, names: Sequence[str], saved: float) -> tuple[list[float], float]:
        """Each expert's beta, and the predictor's. The search starts from price / error price."""
        betas, predictor_beta = [], 0.0
        for name, (key, dimension) in zip(
            names, self._dimensions("beta", self._spec.space.beta, names, AUTO), strict=True
        ):
            extra = self._space.prices[self._spec.names.index(name)] - saved
            beta = self._pick(
                key, dimension, start=extra / self._error_price if self._error_price and not self._is_grid else None
            )
            if isinstance(beta, str):  # AUTO
                self._error_price = self._error_price or self._pick("error_price", tuple(self._space.ladder))
                factor = self._pick(f"{key} factor", (1.0,) if self._is_grid else BETA_FACTOR, start=1.0)
                beta, predictor_beta = (saved + factor * extra) / self._error_price, saved / self._error_price
            betas.append(beta)
        return betas, predictor_beta

    def _error_weights(self, names: Sequence[str]) -> Sequence[float | None]:
        given = self._spec.space.error_weight
        if not given:
            return [None] * len(names)
        dimensions = self._dimensions("error_weight", given, names, 1.0)
        return [self._pick(key, dimension, start=1.0) for key, dimension in dimensions]

    def _dimensions[Value](
        self, key: str, alternatives: PerExpert[Value], names: Sequence[str], default: Value
    ) -> list[tuple[str, Dimension[Value]]]:
        """Picks one of `alternatives`, and returns its dimension for each expert, under that dimension's own name."""
        for_these = [
            tuple(given.get(name, (default,)) if isinstance(given, dict) else given for name in names)
            for given in alternatives
        ]
        # Alternatives that differ only in unused experts are one choice.
        distinct = tuple(index for index, dimensions in enumerate(for_these) if for_these.index(dimensions) == index)
        index = self._pick(f"{key} among {distinct}", distinct)
        return [(f"{key} {index} {name}", dimension) for name, dimension in zip(names, for_these[index], strict=True)]

    def _pick[Value](self, name: str, dimension: Dimension[Value], start: Any = None) -> Value:
        if isinstance(dimension, Range):
            within = None if start is None else min(max(start, dimension.min), dimension.max)
            return self._choose(name, dimension, within)
        if len(dimension) == 1:
            return dimension[0]
        return dimension[self._choose(name, dimension, dimension.index(start) if start in dimension else None)]
