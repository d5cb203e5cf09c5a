"""The sections of a space file: their keys and defaults."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, model_validator

from sweeper import limits
from sweeper.config import dimensions
from sweeper.config.dimensions import (
    AUTO,
    Choices,
    Dimension,
    Parser,
    PerExpert,
    checked,
    choices,
    choices_or_range,
    field,
    per_expert,
)
from sweeper.config.yaml_file import Classes, Names, Number, Problem, Section, Whole, one_of
from sweeper.errors import quoted
from trainers.routers import ROUTER_KINDS

# Those of `losses`, which cannot be imported without torch.
SURROGATES = ("log", "exp", "gce", "mae")
ANY: Final = "any"
UNASKED = "unasked"
EXPERT, COMBINED = "expert", "combined"
COLUMN_TYPES = ("number", "category", "text", "time")

Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
Text = Annotated[str, Field(min_length=1)]


def _count(most: int) -> Any:
    return checked(Annotated[Whole, Field(ge=1, le=most)])


def _word(*words: str) -> Any:
    return checked(Annotated[str, one_of(*words)])


def _router(given: Any) -> str:
    return str(_word(*ROUTER_KINDS)(given))


def _surrogate(given: Any) -> str:
    return given.strip() if isinstance(given, str) and ":" in given else _word(*SURROGATES)(given)


def _beta(given: Any) -> Any:
    return AUTO if str(given).strip().lower() == AUTO else checked(NotNegative)(given)


def _price(given: Any) -> float | str | dict[str, float]:
    if isinstance(given, dict):
        return checked(Annotated[dict[Text, NotNegative], Field(min_length=1)])(given)
    return given if isinstance(given, str) else checked(NotNegative)(given)


def _error_costs(given: Any) -> dict[str, float | dict[str, float]]:
    def by_name(entries: Any, parse: Parser) -> dict[str, Any]:
        if not isinstance(entries, dict) or not entries:
            raise Problem(f"{quoted(entries)} is not a map from labels to costs, such as {{fraud: 10}}.")
        return {str(name): dimensions.at(str(name), parse, entry) for name, entry in entries.items()}

    cost = checked(NotNegative)
    return by_name(given, lambda entry: by_name(entry, cost) if isinstance(entry, dict) else cost(entry))


def _expert_sets(given: Any) -> Choices[tuple[str, ...]] | Literal["any"]:
    if isinstance(given, str) and given.strip().lower() == ANY:
        return ANY
    nested = isinstance(given, list) and any(isinstance(entry, list) for entry in given)
    names = checked(Annotated[Names, Field(min_length=1)])
    return choices(lambda entry: tuple(dict.fromkeys(names(entry))))(given if nested else [given])


def _parse_row_columns(given: Any) -> str | list[str]:
    columns = list(dict.fromkeys(checked(Annotated[list[Text], Field(min_length=1)])(_as_list(given))))
    return columns if len(columns) > 1 else columns[0]


def _as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _parse_map(parse_value: Parser, example: str) -> Parser:
    """Return a parser of a map whose keys become strings. `example` is shown if the input is not a map."""

    def parse(given: Any) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise Problem(f"{quoted(given)} is not a map, such as {example}.")
        return {str(key): dimensions.at(str(key), parse_value, value) for key, value in given.items()}

    return parse


def _parse_accepted_values(given: Any) -> list[Any]:
    values = _as_list(given)
    if not values or not all(isinstance(value, str | int | float | None) for value in values):
        raise Problem(f"{quoted(given)} is not a value or a non-empty list of values.")
    return values


_parse_where = _parse_map(_parse_accepted_values, "{split: test}")
_parse_types = _parse_map(_word(*COLUMN_TYPES), "{postcode: category}")
_parse_grades = _parse_map(checked(Number | None), "{C: 1, I: 0, ERROR: null}")


class Long(Section):
    # One column, or several that identify a row together.
    row: Annotated[str | list[str], *field(_parse_row_columns)]
    # Without it, each file of a directory is named after its model.
    model: Text | None = None
    # How several lines of one row and model are reduced. None averages them if they are true repeats.
    repeats: Annotated[Literal["mean", "first", "last"], one_of("mean", "first", "last")] | None = None

    @property
    def row_columns(self) -> list[str]:
        return _as_list(self.row)


class Data(Section):
    table: Text
    long: Long | None = None
    where: Annotated[dict[str, list[str | bool | int | float | None]], *field(_parse_where)] = {}
    types: Annotated[dict[str, str], *field(_parse_types)] = {}
    grades: Annotated[dict[str, float | None], *field(_parse_grades)] = {}
    label: Text | None = None
    split: Text | None = None
    group: Text | None = None
    time: Text | None = None
    fractions: Annotated[list[Positive], Field(min_length=3, max_length=3)] = [0.6, 0.2, 0.2]
    folds: Annotated[Whole, Field(ge=1, le=limits.FOLDS)] | None = None
    seed: Seed = 0
    features: Names = []
    classes: Classes | None = None
    missing: Annotated[Literal["wrong", "drop", "unasked"], one_of("wrong", "drop", UNASKED)] | None = None
    no_answer: Names = []
    propensity: Text | None = None
    error_costs: Annotated[dict[str, float | dict[str, float]] | None, *field(_error_costs)] = None
    by: Names = []
    stray_answers: Annotated[Literal["wrong"], one_of("wrong")] | None = None
    in_sample: bool = False
    trusted: Names = []

    @model_validator(mode="after")
    def _classes_differ(self) -> Self:
        for name, count in Counter(self.classes or ()).items():
            if count > 1:
                raise Problem(f'lists {quoted(name)} twice. Put codes such as "4.10" in quotes.', "classes")
        return self

    @model_validator(mode="after")
    def _gaps_are_explained(self) -> Self:
        for key in ("no_answer", "propensity"):
            if getattr(self, key) and self.missing != UNASKED:
                raise Problem("has a meaning only with data.missing: unasked.", key)
        if self.propensity and not self.long:
            raise Problem(
                "is a column of a long table. Set data.long, or leave it out to have it estimated.", "propensity"
            )
        return self

    @model_validator(mode="after")
    def _fractions_add_up(self) -> Self:
        if abs(sum(self.fractions) - 1) > 0.011:
            raise Problem(f"{self.fractions} add up to {sum(self.fractions):g}, not 1.", "fractions")
        return self


class Model(Section):
    name: Text
    prediction: Text | None = None
    scores: Text | None = None
    correct: Text | None = None
    loss: Text | None = None
    confidence: Text | None = None
    price: Annotated[float | str | dict[str, float] | None, *field(_price)] = None
    max_share: Annotated[Number, Field(ge=0, le=1)] | None = None
    # False keeps its prediction, scores and confidence from the router. They then serve only to grade it.
    use_outputs: bool = True

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        if not (self.has_answers or self.correct or self.loss):
            raise Problem("needs a prediction, scores, correct or loss column.")
        if self.correct and self.loss:
            raise Problem("has both correct and loss. Keep the one to go by.")
        if self.prediction and self.scores:
            raise Problem("has both prediction and scores, which may disagree. Keep one.")
        return self

    @property
    def has_answers(self) -> bool:
        return bool(self.prediction or self.scores)

    @property
    def outputs(self) -> list[str]:
        """The columns that a router may read once the model has been asked."""
        return [column for column in (self.prediction, self.scores, self.confidence) if column and self.use_outputs]

    @property
    def has_confidence(self) -> bool:
        """Whether a router can read how confident it is."""
        return self.use_outputs and bool(self.scores or self.confidence)

    @property
    def rates(self) -> dict[str, float]:
        """The columns that its price is summed from, each with its rate."""
        return self.price if isinstance(self.price, dict) else {self.price: 1.0} if isinstance(self.price, str) else {}

    def columns(self) -> dict[str, str]:
        """Each column that it names, by its key."""
        named = {key: column for key, column in self.model_dump(exclude={"name"}).items() if isinstance(column, str)}
        return named | ({f"price.{column}": column for column in self.price} if isinstance(self.price, dict) else {})

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """The same model, with other names for its columns."""
        changes: dict[str, Any] = {key: rename(column) for key, column in self.columns().items() if "." not in key}
        if isinstance(self.price, dict):
            changes["price"] = {rename(column): rate for column, rate in self.price.items()}
        return self.model_copy(update=changes)


class Goal(Section):
    budget: NotNegative | None = None
    accuracy: Annotated[Number, Field(ge=0, le=1)] | None = None
    error_cost: NotNegative | None = None
    error_price: Positive | None = None
    # The chance that the goal holds on new rows.
    confidence: Annotated[Number, Field(ge=0.5, lt=1)] = 0.9

    @property
    def stated(self) -> dict[str, float]:
        """The one goal that is given, by its key, or nothing."""
        return self.model_dump(exclude_none=True, exclude={"confidence"})

    def require_fit(self, has_error_cost: bool, *place: str) -> None:
        """A sweep goes either by accuracy or by the cost of errors, and its goal must too."""
        if has_error_cost and self.accuracy is not None:
            raise Problem("this sweep goes by the cost of errors. Give error_cost instead.", *place, "accuracy")
        if not has_error_cost and self.error_cost is not None:
            raise Problem("needs data.error_costs or loss columns. Give accuracy instead.", *place, "error_cost")

    @model_validator(mode="after")
    def _at_most_one(self) -> Self:
        if len(given := self.stated) > 1:
            raise Problem(f"{' and '.join(given)} are different goals. Give one.")
        return self


class Space(Section):
    """None stands for a default that depends on other keys: see `sweeper.search.space`."""

    setting: Annotated[Choices[str] | None, *field(choices(_word("score", "rejector")))] = None
    surrogate: Annotated[Choices[str], *field(choices(_surrogate))] = SURROGATES
    gce_alpha: Annotated[
        Dimension[float] | None, *field(choices_or_range(checked(Annotated[Positive, Field(le=1)])))
    ] = None
    beta: Annotated[PerExpert[float | Literal["auto"]], *field(per_expert(_beta, bare_lists=False))] = ((AUTO,),)
    error_weight: Annotated[PerExpert[float] | None, *field(per_expert(checked(Positive), bare_lists=True))] = None
    n_experts: Annotated[Dimension[int] | None, *field(choices_or_range(_count(limits.EXPERTS)))] = None
    experts: Annotated[
        Choices[tuple[str, ...]] | Literal["any"] | None, *dimensions.expert_sets_field(_expert_sets)
    ] = None
    lr: Annotated[Dimension[float] | None, *field(choices_or_range(checked(Positive)))] = None
    weight_decay: Annotated[Dimension[float] | None, *field(choices_or_range(checked(NotNegative)))] = None
    router: Annotated[Choices[str], *field(choices(_router))] = ("mlp",)
    hidden: Annotated[Choices[int], *field(choices(_count(limits.HIDDEN)))] = (64,)
    batch_size: Annotated[Choices[int] | None, *field(choices(_count(limits.ROWS)))] = None
    epochs: Annotated[Choices[int] | None, *field(choices(_count(limits.EPOCHS)))] = None
    max_calls: Annotated[Choices[int], *field(choices(_count(limits.EXPERTS)))] = (1,)
    answer: Annotated[Choices[str], *field(choices(_word(EXPERT, COMBINED)))] = (EXPERT,)
    seed: Annotated[Choices[int] | None, *field(choices(checked(Seed)))] = None

    @property
    def chains(self) -> bool:
        return max(self.max_calls) > 1

    @property
    def combines(self) -> bool:
        return COMBINED in self.answer

    @property
    def reads_answers(self) -> bool:
        """Whether some router in it looks at what the experts say."""
        return self.chains or self.combines

    @property
    def reads_images(self) -> bool:
        """Whether some kind of router in it does."""
        return any(ROUTER_KINDS[name].reads_images for name in self.router)


class Search(Section):
    method: Annotated[Literal["tpe", "random", "grid"], one_of("tpe", "random", "grid")] = "tpe"
    trials: Annotated[Whole, Field(ge=1, le=limits.TRIALS)] | None = None
    parallel: Annotated[Whole, Field(ge=1, le=limits.TRIALS)] | None = None
    prune: bool = True
    seed: Seed = 0
    timeout: Positive | None = None

    @property
    def learns(self) -> bool:
        """Whether later trials depend on the results of earlier ones."""
        return self.prune or self.method == "tpe"


class Resources(Section):
    cpus: Positive = 1
    gpus: NotNegative | None = None

    @model_validator(mode="after")
    def _whole_above_one(self) -> Self:
        for key, amount in self.model_dump(exclude_none=True).items():
            if amount > 1 and amount % 1:
                raise Problem(f"{amount:g} is not allowed: above 1, Ray grants only whole numbers.", key)
        return self
