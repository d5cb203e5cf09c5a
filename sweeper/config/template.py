"""Writing a space file whose comments teach the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweeper.config.yaml_file import dump

DATA_COMMENTS = {
    "table": "a file or a directory, relative to this file",
    "long": "a line for each row and model",
    "where": "only these lines are read",
    "label": "the true answers",
    "classes": "the order of the classes in each list of scores",
    "split": "train, validation or test; without it the rows are split 60/20/20",
    "group": "rows that share a value stay in one split",
    "time": "the latest rows are for test, and those before them for validation",
    "features": "what the router sees besides the predictor's outputs",
    "in_sample": "the experts were trained on the router's training rows",
}

DEFAULTS = """\
# Which router to pick. Without a goal: the cheapest that is as accurate as the best single model.
# goal: {budget: 5}         # or accuracy: 0.9, or error_price: 100 (what one error costs you)

# What to search. A value is a constant, a list of choices, or {min, max, log}.
# space:
#   surrogate: [log, exp, gce, mae]
#   gce_alpha: {min: 0.1, max: 0.9}
#   beta: auto              # each expert's base cost: around price / error price
#   answer: expert          # or combined, for a label from all the answers in hand
#   max_calls: 1            # above 1, a row may ask another expert after seeing an answer

# search: {method: tpe, trials: 256}
"""


@dataclass(frozen=True)
class Unsure:
    """A guess that is written as a comment, for the user to confirm by removing its #.

    Attributes:
        value: The suggested value.
        why: The comment that explains the choice.
        alternatives: Other values that fit equally well. Each gets a comment line of its own.
    """

    value: Any
    why: str
    alternatives: tuple[Any, ...] = ()

    @property
    def options(self) -> tuple[Any, ...]:
        return (self.value, *self.alternatives)


type Model = Mapping[str, object] | Unsure


def render(
    name: str | None, data: Mapping[str, object], predictor: Model, experts: Sequence[Model], notes: Sequence[str]
) -> str:
    """The text of a space file. A price of None is left for the user to fill in."""
    lines = [f"# {' '.join(note.split())}" for note in notes]
    lines += ["", f"name: {dump(name)}", "data:"] if name else ["", "data:"]
    lines += [line for key, value in data.items() for line in _render_entry("  ", key, value, DATA_COMMENTS.get(key))]
    lines += ["", "# The cheap model, which answers unless the router defers.", "predictor:"]
    lines += _model(predictor, "  ", "  ")
    lines += ["", "# The dearer ones, cheapest first. A price is per row, in any one unit.", "experts:"]
    for expert in experts:
        lines += _model(expert, "  - ", "    ")
    return "\n".join([*lines, "", DEFAULTS])


def _model(model: Model, first: str, rest: str) -> list[str]:
    if isinstance(model, Unsure):
        return [f"  # To confirm: {model.why}.", *(f"  # {line[2:]}" for line in _model(model.value, first, rest))]
    indents = [first, *[rest] * (len(model) - 1)]
    return [line for indent, key in zip(indents, model, strict=True) for line in _render_entry(indent, key, model[key])]


def _render_entry(indent: str, key: str, value: object, comment: str | None = None) -> list[str]:
    """Return the YAML lines for `key`. A map that contains an `Unsure` value is written in block style."""
    if value is None:
        return [f"{indent}{key}: # fill in: a number, or a column"]
    if isinstance(value, Unsure):
        comments = [f"to confirm: {value.why}", *["or this one"] * len(value.alternatives)]
        pairs = zip(value.options, comments, strict=True)
        return [line for option, text in pairs for line in _render_entry(indent, f"# {key}", option, text)]
    if isinstance(value, dict) and any(isinstance(child, Unsure) for child in value.values()):
        children = [line for name, child in value.items() for line in _render_entry(f"{indent}  ", name, child)]
        return [f"{indent}{key}:", *children]
    line = f"{indent}{key}: {dump(value)}"
    return [f"{line:<27} # {comment}" if comment else line]
