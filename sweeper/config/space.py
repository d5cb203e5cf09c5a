"""The space file: its sections together, and the rules between them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from sweeper import limits
from sweeper.config import yaml_file
from sweeper.config.dimensions import Range, disambiguate_expert_maps
from sweeper.config.sections import UNASKED, Data, Goal, Model, Resources, Search, Space, Text
from sweeper.config.yaml_file import Problem, Section
from sweeper.errors import hint, quoted
from trainers.routers import ROUTER_KINDS


class SpaceFile(Section):
    """A whole space file, checked."""

    name: Annotated[Text, Field(max_length=200)]
    data: Data
    predictor: Model
    experts: Annotated[list[Model], Field(min_length=1, max_length=limits.EXPERTS)]
    goal: Goal = Field(default_factory=Goal)
    space: Space = Field(default_factory=Space)
    search: Search = Field(default_factory=Search)
    resources: Resources = Field(default_factory=Resources)

    @property
    def models(self) -> list[Model]:
        return [self.predictor, *self.experts]

    @property
    def names(self) -> list[str]:
        return [model.name for model in self.models]

    @property
    def has_error_cost(self) -> bool:
        """Whether errors differ in what they cost, so that the sweep goes by that and not by accuracy."""
        return bool(self.data.error_costs or self.predictor.loss)

    @property
    def experts_in_use(self) -> list[str]:
        """The names of those that `space` lets some trial use."""
        space, names = self.space, self.names[1:]
        if isinstance(space.experts, tuple):
            return [name for name in names if any(name in listed for listed in space.experts)]
        counts = space.n_experts or (len(names),)
        return names[: int(counts.max) if isinstance(counts, Range) else max(counts)]

    def located_models(self) -> list[tuple[tuple[str | int, ...], Model]]:
        """Each model, with the keys that lead to it in the file."""
        return [(("predictor",), self.predictor), *((("experts", i), e) for i, e in enumerate(self.experts))]

    @field_validator("space", mode="before")
    @classmethod
    def _resolve_expert_maps(cls, space: Any, info: ValidationInfo) -> Any:
        expert_names = [expert.name for expert in info.data.get("experts", ())]
        return disambiguate_expert_maps(space, expert_names) if isinstance(space, dict) else space

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        for number, (at, model) in enumerate(self.located_models()):
            if model.name in self.names[:number]:
                raise Problem(f"{quoted(model.name)} is taken. Give each model its own name.", *at, "name")
            if number and model.price is None:
                raise Problem("an expert needs a price: a number, or a column.", *at, "price")
            if not number and model.max_share is not None:
                raise Problem("is for experts. The predictor takes the rows that they cannot.", *at, "max_share")
            if not model.use_outputs and (number or self.space.reads_answers):
                raise Problem("is only for the predictor, without chains or combined answers.", *at, "use_outputs")
            if bool(model.loss) != bool(self.predictor.loss):
                raise Problem("some models have a loss and others do not. Give one to all, in the same unit.", *at)
            if not model.correct and not model.loss and not self.data.label:
                raise Problem(f"required, since {quoted(model.name)} has no correct column.", "data", "label")
        return self

    @model_validator(mode="after")
    def _check_grades(self) -> Self:
        if self.data.grades and not any(model.correct or model.loss for model in self.models):
            raise Problem("applies to correct and loss columns, and no model has one.", "data", "grades")
        for word, grade in self.data.grades.items():
            if grade is not None and (grade < 0 or (grade > 1 and not self.predictor.loss)):
                expected = "a loss from 0 up" if self.predictor.loss else "a grade from 0 to 1"
                raise Problem(f"{grade:g} is not {expected}.", "data", "grades", word)
        return self

    @model_validator(mode="after")
    def _check_leaks(self) -> Self:
        secrets = {self.data.label: "the label", self.data.split: "the split"}
        secrets |= {model.correct: f"whether {quoted(model.name)} was right" for model in self.models}
        secrets |= {model.loss: f"the loss of {quoted(model.name)}" for model in self.models}
        secrets |= {self.data.propensity: "the chance of being asked"}
        experts = {c: f"a column of the expert {quoted(e.name)}" for e in self.experts for c in e.columns().values()}
        seen: list[tuple[tuple[str | int, ...], str, dict[str | None, str]]]
        seen = [(("data", "features", i), c, experts | secrets) for i, c in enumerate(self.data.features)]
        for number, (at, model) in enumerate(self.located_models()):
            if number == 0 or self.space.reads_answers:
                outputs = {key: c for key, c in model.columns().items() if c in model.outputs}
                # In a long table, each model has its own cells in the same column.
                seen += [
                    ((*at, key), c, secrets if number or self.data.long else experts | secrets)
                    for key, c in outputs.items()
                ]
        for at, column, hidden in seen:
            for other, what in hidden.items():
                if other and other.strip().casefold() == column.strip().casefold():
                    remedy = "Remove it."
                    if self.data.long and at[0] != "data":
                        remedy = "Remove it, or if two files use this name for different columns, rename one."
                    raise Problem(f"{quoted(column)} is {what}, which the router must not see. {remedy}", *at)
        return self

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        space, experts = self.space, self.names[1:]
        if space.setting and "score" in space.setting and not self.predictor.has_confidence:
            raise Problem("score needs the predictor's scores or confidence. Use rejector.", "space", "setting")
        if space.n_experts and space.experts:
            raise Problem("n_experts and experts both say which experts to use. Keep one.", "space")
        counts = [space.n_experts.max] if isinstance(space.n_experts, Range) else space.n_experts or [0]
        if max(counts) > len(experts):
            raise Problem(f"{max(counts)} is more than the {len(experts)} experts listed.", "space", "n_experts")
        groups = [("experts", names) for names in space.experts or () if not isinstance(names, str)]
        groups += [
            (key, tuple(e))
            for key in ("beta", "error_weight")
            for e in getattr(space, key) or ()
            if isinstance(e, dict)
        ]
        for key, names in groups:
            for name in names:
                if name not in experts:
                    raise Problem(f"no expert {quoted(name)}. {hint(name, experts)}", "space", key)
        if space.seed and len(space.seed) > 1 and self.search.method != "grid":
            raise Problem(
                "a search would only find a lucky seed. Give one, or use search.method: grid.", "space", "seed"
            )
        return self

    @model_validator(mode="after")
    def _check_error_costs(self) -> Self:
        costs, goal, at = self.data.error_costs, self.goal, ("data", "error_costs")
        if costs and self.predictor.loss:
            raise Problem("the models' loss columns already say what each error costs. Keep one of the two.", *at)
        if costs and not self.data.label:
            raise Problem("required, since error_costs go by the label.", "data", "label")
        if costs and any(isinstance(cost, dict) for cost in costs.values()) and any(m.correct for m in self.models):
            raise Problem(
                "a cost for each wrong answer needs the answers, not a correct column. Give one per label.", *at
            )
        goal.require_fit(self.has_error_cost, "goal")
        return self

    @model_validator(mode="after")
    def _check_unsound(self) -> Self:
        """Combinations that could give no trustworthy result."""
        space, gaps = self.space, "data.missing: unasked"
        if self.data.missing == UNASKED:
            unsound = {"max_calls": (space.chains, "a chain"), "answer": (space.combines, "combined answers")}
            for key, (used, what) in (unsound | {"router": (space.reads_images, "a router on pixels")}).items():
                if used:
                    raise Problem(f"{what} cannot be learned from a log with gaps ({gaps}). Remove one.", "space", key)
        if space.chains and any(expert.max_share is not None for expert in self.experts):
            raise Problem("a chain cannot keep an expert's max_share. Remove one of the two.", "space", "max_calls")
        return self

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        if self.search.method == "grid":
            for key in Space.model_fields:
                if _holds_real_range(getattr(self.space, key)):
                    raise Problem("a grid cannot search a range. List the values to try.", "space", key)
        return self

    @model_validator(mode="after")
    def _check_chains(self) -> Self:
        if not self.space.chains:
            return self
        at = ("space", "max_calls")
        for router in self.space.router:
            if ROUTER_KINDS[router].reads_images:
                raise Problem(f"{router} sees only the image, not the answers that a chain needs. Use mlp.", *at)
        for expert in self.experts:
            if not expert.has_answers:
                raise Problem(
                    f"{quoted(expert.name)} has only {'loss' if expert.loss else 'correct'}, "
                    "so a chain has no answer to look at. "
                    "Give it a prediction or scores column, or keep max_calls: 1.",
                    *at,
                )
        return self

    @model_validator(mode="after")
    def _check_combining(self) -> Self:
        for model in self.models:
            if self.space.combines and not model.has_answers:
                raise Problem(
                    f"{quoted(model.name)} has only {'loss' if model.loss else 'correct'}, "
                    "so there is nothing to combine. Give it a prediction or scores column, or keep answer: expert.",
                    "space",
                    "answer",
                )
        return self


def _holds_real_range(value: Any) -> bool:
    if isinstance(value, dict | tuple):
        return any(map(_holds_real_range, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Range) and not isinstance(value.min, int)


def load_space(path: Path, overrides: Sequence[str] = ()) -> SpaceFile:
    """The checked space file at `path`, with `overrides` applied as `--set` does."""
    return yaml_file.load(SpaceFile, path, overrides, name=path.stem)


def locate(spec: SpaceFile, path: Path) -> str:
    """Where the table is, given that `spec` came from `path`."""
    table = spec.data.table
    return table if "://" in table else str(path.parent / Path(table).expanduser())
