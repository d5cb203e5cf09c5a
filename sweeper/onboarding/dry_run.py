"""Running the sweep's own reading and checks on a space file that is not yet complete."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from sweeper import defaults
from sweeper.config.space import SpaceFile
from sweeper.config.template import Unsure
from sweeper.config.yaml_file import as_problem, dump
from sweeper.dataset.checks import check_table
from sweeper.dataset.encoded import preview_overview
from sweeper.dataset.overview import Overview
from sweeper.dataset.table import SplitTable, read_table
from sweeper.errors import BadInput

PLACEHOLDER_PRICE = 1
# The keys whose unconfirmed values are assumed. The file runs without confirming any other, so those are left out.
ASSUMED_KEYS = ("long", "where", "repeats", "grades", "missing", "classes", "stray_answers", "correct", "prediction")
# Each option of an open choice costs one more reading of the table.
MAX_OPTIONS = 4


@dataclass(frozen=True)
class Scenario:
    """One way to settle the open choices: option `index` for `key`, and the suggested value for all others."""

    key: str | None = None
    index: int = 0
    description: str = ""


@dataclass
class Draft:
    """The content of a space file. A value may be `Unsure`, and a price may be None.

    Attributes:
        location: Where the table is, from the working directory.
        space_path: The space file's path, for messages.
        data: The keys under `data`, less `table`.
        models: The predictor, and then the experts.
        notes: What to tell the user.
    """

    location: str
    space_path: str
    data: dict[str, object] = field(default_factory=dict)
    models: list[dict[str, object] | Unsure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def find_unsure(self) -> list[tuple[str, Unsure]]:
        """Return every value that awaits confirmation, with its key."""
        return list(_walk_unsure("", [self.data, *self.models]))

    def list_scenarios(self) -> list[Scenario]:
        """Return a scenario for each option of each open choice that affects the accuracies. There is at least one."""
        choices: dict[str, list[Unsure]] = {}
        for key, unsure in self.find_unsure():
            if key in ASSUMED_KEYS and (unsure.alternatives or key == "correct"):
                choices.setdefault(key, []).append(unsure)
        scenarios = []
        for key, values in choices.items():
            for index in range(min(MAX_OPTIONS, max(len(unsure.options) for unsure in values))):
                options = dict.fromkeys(dump(unsure.options[index]) for unsure in values if index < len(unsure.options))
                scenarios.append(Scenario(key, index, f"{key}: {', '.join(options)}"))
        return scenarios or [Scenario()]

    def read_table(self, scenario: Scenario) -> SplitTable:
        """Read the table as a sweep would under `scenario`, with a placeholder for each missing price."""
        models = [_resolve_map(model.value if isinstance(model, Unsure) else model, scenario) for model in self.models]
        models = [model | {"price": model.get("price") or PLACEHOLDER_PRICE} for model in models]
        data = {"table": self.location} | _resolve_map(self.data, scenario)
        try:
            spec = SpaceFile.model_validate(
                {"name": "init", "data": data, "predictor": models[0], "experts": models[1:]}
            )
        except ValidationError as error:
            raise BadInput(f"{self.space_path}: {as_problem(error)}") from None
        return read_table(spec, self.location, self.space_path)


@dataclass(frozen=True)
class DryRunResult:
    """What a dry run gives under one scenario. `error` is its message if it stops."""

    overview: Overview | None
    warnings: list[str]
    error: str | None = None


def run_checks(draft: Draft, scenario: Scenario) -> DryRunResult:
    """Read and check the table of `draft` under `scenario`, as `sweep --dry-run` does."""
    overview = None
    try:
        table = draft.read_table(scenario)
        data = defaults.filled_in(table.spec, table, None).data
        overview = preview_overview(replace(table, spec=table.spec.model_copy(update={"data": data})))
        return DryRunResult(overview, list(dict.fromkeys([*table.warnings, *check_table(table)])))
    except BadInput as error:
        return DryRunResult(overview, [], str(error))


def _resolve_map(entries: Mapping[str, Any], scenario: Scenario) -> dict[str, Any]:
    resolved = {}
    for key, value in entries.items():
        if isinstance(value, Unsure):
            if key not in ASSUMED_KEYS:
                continue
            value = value.options[min(scenario.index, len(value.alternatives)) if key == scenario.key else 0]
        resolved[key] = _resolve_map(value, scenario) if key == "long" else value
    return resolved


def _walk_unsure(key: str, value: object) -> Iterator[tuple[str, Unsure]]:
    if isinstance(value, Unsure):
        yield key, value
        yield from _walk_unsure(key, value.value)
    elif isinstance(value, dict):
        for child_key, child in value.items():
            yield from _walk_unsure(child_key, child)
    elif isinstance(value, list):
        for child in value:
            yield from _walk_unsure(key, child)
