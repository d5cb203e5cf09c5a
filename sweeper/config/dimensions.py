"""The forms that a value under `space` takes: a constant, a list of choices, or a range."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Final

from pydantic import PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from sweeper.config.yaml_file import Problem, as_problem
from sweeper.errors import hint, quoted

AUTO: Final = "auto"


@dataclass(frozen=True)
class Range:
    """From `min` to `max`, both included. Whole numbers as ends give whole numbers."""

    min: int | float
    max: int | float
    log: bool


# A constant is a tuple of one choice.
type Choices[Value] = tuple[Value, ...]
type Dimension[Value] = Choices[Value] | Range
# Alternatives, each of which gives a dimension for every expert, or one by each expert's name.
type PerExpert[Value] = tuple[Dimension[Value] | dict[str, Dimension[Value]], ...]
type Parser = Callable[[Any], Any]


def checked(kind: Any) -> Parser:
    """Checks one value against an annotated type."""
    adapters: list[TypeAdapter[Any]] = []

    def parse(given: Any) -> Any:
        if not adapters:  # Built on first use, which most keys never see.
            adapters.append(TypeAdapter(kind, config={"allow_inf_nan": False, "coerce_numbers_to_str": True}))
        try:
            return adapters[0].validate_python(given)
        except ValidationError as error:
            raise as_problem(error) from None

    return parse


def choices(value: Parser) -> Parser:
    def parse(given: Any) -> Dimension[Any]:
        if isinstance(given, dict):
            raise Problem("takes one value or a list of them, not a range or a map.")
        if not isinstance(given, list):
            return (value(given),)
        if not given:
            raise Problem("an empty list leaves nothing to choose. Give a value, or remove the key.")
        return tuple(dict.fromkeys(at(index, value, choice) for index, choice in enumerate(given)))

    return parse


def choices_or_range(value: Parser) -> Parser:
    def parse(given: Any) -> Dimension[Any]:
        if not isinstance(given, dict):
            return choices(value)(given)
        for key in given:
            if key not in ("min", "max", "log"):
                raise Problem(f"not part of a range. {hint(key, ('min', 'max', 'log'))}", str(key))
        if given.get("min") is None or given.get("max") is None:
            raise Problem("a range needs both min and max.")
        low, high = at("min", value, given["min"]), at("max", value, given["max"])
        log = at("log", checked(bool), given.get("log", False))
        if AUTO in (low, high) or low > high:
            raise Problem(f"min {low} and max {high} are no range. Give two numbers, the smaller as min.")
        if log and low <= 0:
            raise Problem(f"a log range needs a min above 0, not {low:g}.")
        return Range(low, high, log) if low < high else (low,)

    return parse


def per_expert(value: Parser, bare_lists: bool) -> Parser:
    dimension = choices_or_range(value)

    def by_name(given: dict[Any, Any]) -> dict[str, Dimension[Any]]:
        return {str(name): at(str(name), dimension, entry) for name, entry in given.items()}

    def parse(given: Any) -> PerExpert[Any]:
        if isinstance(given, list) and given and all(isinstance(entry, dict) for entry in given):
            return tuple(at(index, by_name, entry) for index, entry in enumerate(given))
        if isinstance(given, dict) and not {"min", "max"} & set(given):
            return (by_name(given),)
        if isinstance(given, list) and not bare_lists:
            raise Problem(
                f"{quoted(given)} may mean choices, or one value per expert. "
                "Write a map from each expert's name to its value or choices, or a list of such maps."
            )
        return (dimension(given),)

    return parse


def disambiguate_expert_maps(space: dict[str, Any], expert_names: Collection[str]) -> dict[str, Any]:
    """Return the raw `space` section with each map by expert name in a list, where it cannot be taken for a range.

    A map that has `min`, `max` and no other key but `log` remains a range, whatever `expert_names` holds.
    """

    def is_expert_map(value: Any) -> bool:
        keys = set(map(str, value)) if isinstance(value, dict) else set()
        is_range = {"min", "max"} <= keys <= {"min", "max", "log"}
        return bool(keys & {"min", "max"}) and keys <= set(expert_names) and not is_range

    return space | {key: [space[key]] for key in ("beta", "error_weight") if is_expert_map(space.get(key))}


def field(parser: Parser) -> tuple[PlainValidator, PlainSerializer]:
    """Annotations that make `parser` read a field, and write it back in a form that it reads."""
    return PlainValidator(parser), PlainSerializer(_serialize)


def expert_sets_field(parser: Parser) -> tuple[PlainValidator, PlainSerializer]:
    """Return annotations like those of `field` for sets of experts, which are always written as a list of lists."""

    def serialize_sets(value: Any) -> Any:
        return [list(names) for names in value] if isinstance(value, tuple) else value

    return PlainValidator(parser), PlainSerializer(serialize_sets)


def _serialize(value: Any) -> Any:
    if isinstance(value, Range):
        return vars(value)
    if isinstance(value, dict):
        return {key: _serialize(entry) for key, entry in value.items()}
    if isinstance(value, tuple):
        entries = [_serialize(entry) for entry in value]
        # Outside a list, a map with an expert named `min` or `max` would be parsed as a range.
        return entries[0] if len(entries) == 1 and not isinstance(value[0], dict) else entries
    return value


def at(key: str | int, parse: Parser, given: Any) -> Any:
    """Parses the value under `key`, and names that key in any problem."""
    try:
        return parse(given)
    except Problem as problem:
        raise Problem(str(problem), key, *problem.at) from None
