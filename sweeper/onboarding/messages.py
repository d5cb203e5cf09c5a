"""What `sweep init` tells the user about the dry run of the file that it wrote."""

from collections.abc import Mapping, Sequence

from sweeper.config.template import Unsure
from sweeper.dataset.overview import ModelOverview
from sweeper.errors import quoted
from sweeper.onboarding.dry_run import ASSUMED_KEYS, Draft, DryRunResult, Scenario


def describe_results(draft: Draft, results: Mapping[Scenario, DryRunResult]) -> list[str]:
    """Return all the notes on `draft`: its models, how it was inferred, and the dry run's `results` by scenario."""
    first_scenario, first_result = next(iter(results.items()))
    has_open_choice = first_scenario.key is not None
    overview = None if has_open_choice else first_result.overview
    notes = []
    for model in draft.models:
        entry = model.value if isinstance(model, Unsure) else model
        lead = "Perhaps a model, and so a comment:" if isinstance(model, Unsure) else "Model"
        figure = f", {_format_figure(overview.models[str(entry['name'])])}" if overview else ""
        keys = [f"{key} {quoted(name)}" for key, name in entry.items() if key != "name" and isinstance(name, str)]
        notes.append(f"{lead} {quoted(entry['name'])}{figure}{': ' if keys else ''}{', '.join(keys)}.")
    notes += draft.notes
    for scenario, result in results.items():
        condition = f"With {scenario.description}" if has_open_choice else ""
        if has_open_choice and result.overview:
            figures = (f"{quoted(name)} {_format_figure(model)}" for name, model in result.overview.models.items())
            notes.append(f"{condition} it would read {result.overview.rows:,} rows: {', '.join(figures)}.")
        if result.error:
            notes.append(f"To confirm: {condition + ' ' if condition else ''}a dry run stops. {result.error}")
    if not has_open_choice:
        if overview and any(key in ASSUMED_KEYS for key, _ in draft.find_unsure()):
            notes.append("The figures assume the values that the comments suggest.")
        notes += first_result.warnings
    return notes


def describe_next_steps(draft: Draft, results: Sequence[DryRunResult]) -> str:
    """Return what the user must do before running the sweep, given the dry run's `results`."""
    entries = [model.value if isinstance(model, Unsure) else model for model in draft.models]
    required = {
        "fill in each price": any(entry["price"] is None for entry in entries),
        "settle each comment marked to confirm": bool(draft.find_unsure()),
        "fix what stops the dry run": all(result.error for result in results),
    }
    steps = [step for step, is_required in required.items() if is_required]
    return f"{' and '.join(steps).capitalize()}, then" if steps else "Next"


def _format_figure(model: ModelOverview) -> str:
    if model.accuracy is None:
        return f"with a mean loss of {model.error_cost:.3g}"
    return f"{model.accuracy:.1%} right"
