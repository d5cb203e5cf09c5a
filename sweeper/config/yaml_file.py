"""From a YAML file and `--set` overrides to a checked model, or to one message that names the place."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from sweeper import limits
from sweeper.errors import BadInput, first_line, hint, quoted


class Problem(ValueError):
    """Raised by a validator. `at` continues the path from the value being checked."""

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at = at


class Section(BaseModel):
    """A map with a fixed set of keys. A key left empty takes its default."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise Problem(f"{quoted(given)} is not a map. Write keys such as {', '.join(cls.model_fields)}.")
        for key in given:
            if key not in cls.model_fields:
                raise Problem(f"unknown key. {hint(key, cls.model_fields)}", str(key))
        return {key: value for key, value in given.items() if value is not None}


def one_of(*words: str) -> BeforeValidator:
    """Accepts `words` in any letter case."""

    def check(given: Any) -> str:
        word = str(given).strip().lower()
        if word not in words:
            raise Problem(f"{quoted(given)} is not allowed. {hint(given, words)}")
        return word

    return BeforeValidator(check)


def _not_a_flag(given: Any) -> Any:
    if isinstance(given, bool):
        raise Problem(f"{str(given).lower()} is not a number.")
    return given


Number = Annotated[float, BeforeValidator(_not_a_flag)]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Names = Annotated[list[str], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]
# YAML reads a class named true or false as a flag.
_ClassName = Annotated[str, BeforeValidator(lambda given: str(given) if isinstance(given, bool) else given)]
Classes = Annotated[list[_ClassName], Field(min_length=2)]


def load[Checked: BaseModel](model: type[Checked], path: Path, overrides: Sequence[str], **defaults: Any) -> Checked:
    try:
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from None
    if len(content) > limits.FILE_BYTES:
        raise BadInput(f"{path}: larger than the limit of {limits.FILE_BYTES:,} bytes. Is it the right file?")
    tree = _parse(content, str(path)) or {}
    if isinstance(tree, dict):
        tree = defaults | tree
        for override in overrides:
            _override(tree, override)
    return validate_tree(model, tree, str(path))


def validate_tree[Checked: BaseModel](model: type[Checked], tree: Any, source: str) -> Checked:
    """Return `tree` as a `model`, or raise `BadInput` with `source` and the key of the first error."""
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        problem = as_problem(error)
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in problem.at)
        raise BadInput(f"{source}{', ' if place else ''}{place.lstrip('.')}: {problem}") from None


def as_problem(error: ValidationError) -> Problem:
    """The first thing that pydantic found, in our words."""
    found = error.errors()[0]
    cause = found.get("ctx", {}).get("error")
    if isinstance(cause, Problem):
        return Problem(str(cause), *found["loc"], *cause.at)
    if found["type"] == "missing":
        return Problem("required, but not given.", *found["loc"])
    rule = found["msg"].replace("Input should", "it must", 1)
    return Problem(f"{quoted(found['input'])} is not allowed: {rule[0].lower()}{rule[1:]}.", *found["loc"])


def dump(value: Any) -> str:
    """`value` as YAML on one line, so that any text stays text."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.width = True, limits.FILE_BYTES
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.add_representer(str, _represent_text)
    text = io.StringIO()
    yaml.dump(value if isinstance(value, dict) else [value], text)
    return text.getvalue().strip() if isinstance(value, dict) else text.getvalue().strip()[1:-1]


def _represent_text(representer: Any, text: str) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')


def _parse(content: bytes | str, source: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = limits.FILE_NESTING
    try:
        root = yaml.compose(content)
        if root is None:
            return None
        _bound(root, source)
        return yaml.constructor.construct_document(root)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}, line {mark.line + 1}" if mark else source
        if "depth" in type(error).__name__.lower():
            raise BadInput(f"{place}: nested deeper than the limit of {limits.FILE_NESTING}.") from None
        cause = getattr(error, "problem", None) or first_line(error)
        raise BadInput(f"{place}: not valid YAML: {cause[:200]}.") from None


def _bound(root: Any, source: str) -> None:
    """Refuses a file that aliases would blow up, and keeps what looks like a date as text."""
    nodes = [root]
    for node in nodes:
        if len(nodes) > limits.FILE_VALUES:
            raise BadInput(f"{source}: holds more than the limit of {limits.FILE_VALUES:,} values.")
        if isinstance(node, MappingNode):
            nodes += [part for pair in node.value for part in pair]
        elif isinstance(node, SequenceNode):
            nodes += node.value
        elif node.tag == "tag:yaml.org,2002:timestamp":
            node.tag = "tag:yaml.org,2002:str"


def _override(tree: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    place = f"--set {quoted(override)}"
    if not equals or not key.strip():
        raise BadInput(f"{place}: write KEY=VALUE, such as search.trials=64.")
    *parents, last = key.strip().replace("[", ".").replace("]", "").split(".")
    node: Any = tree
    for parent in parents:
        slot = _slot(node, parent, place)
        # A copy, since an alias may share this value with another key.
        node[slot] = node[slot].copy() if isinstance(node[slot], dict | list) else {}
        node = node[slot]
    node[_slot(node, last, place)] = _parse(text, place)


def _slot(node: Any, key: str, place: str) -> Any:
    if isinstance(node, dict):
        node.setdefault(key, None)
        return key
    if isinstance(node, list) and key.isdecimal() and int(key) < len(node):
        return int(key)
    raise BadInput(f"{place}: there is no item {quoted(key)}. Items of a list are numbered from 0.")
