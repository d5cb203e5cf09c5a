"""Whether a command may carry on the sweep that a folder holds."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sweeper.dataset.encoded import Dataset, make_dataset
from sweeper.dataset.table import read_table
from sweeper.errors import BadInput, listed
from sweeper.features.moment import Moment
from sweeper.migrations.table_format_1 import get_encoding_rules, reproduces_recorded_metrics, restore_split
from sweeper.plan import Plan
from sweeper.record.folder import FORMAT, MANIFEST, Manifest, RunFolder
from sweeper.search.trial import Trial

# None of these changes a trial that has been run. `_validate_trends` covers the one case in which `data.trusted` would.
FREE_TO_CHANGE = {
    *("name", "goal", "resources", "search.trials", "search.timeout"),
    *("data.table", "data.stray_answers", "data.trusted", "data.by"),
}
# Format 2 recorded this for a surrogate whose module was installed or already imported. It says nothing of the code.
EMPTY_DIGEST = hashlib.sha256(b"").hexdigest()[:16]
READING_CHANGE_HINT = (
    "If it had finished, its results, report and router still open. To search further, give another --out."
)


def continued(folder: RunFolder, plan: Plan, dataset: Dataset) -> Manifest:
    """The manifest to go on with. A folder with no trials yet has nothing to lose, and takes any."""
    wanted = plan.manifest
    if not folder.exists():
        return wanted
    stored = folder.manifest()
    folder.refresh()
    remedy = "Undo that, or give another --out."
    changes = list(_changes(_get_stored_config(stored, folder.in_order()), wanted.space, ""))
    differing = [name for name in stored.changed(wanted.fingerprint) if stored.fingerprint.get(name) != EMPTY_DIGEST]
    if not folder.trials:
        return wanted if changes or differing else replace(wanted, id=stored.id)
    if stored.began_in_format != wanted.began_in_format:
        raise BadInput(f"{folder.path}: another sweep has just written to it. Run the command again.")
    if changes:
        raise BadInput(f"{folder.path}: holds a sweep of another space: {'; '.join(changes[:5])}. {remedy}")
    if differing:
        raise BadInput(f"{folder.path}: {listed(differing)} changed since this sweep began. {remedy}")
    if max(folder.trials, default=0) >= wanted.trials:
        raise BadInput(
            f"{folder.path}: already holds trials up to number {max(folder.trials)}, so search.trials cannot be "
            f"{wanted.trials}. Raise it, or give another --out."
        )
    if plan.change_of_split:
        raise BadInput(
            f"{folder.path}: the table's rows would now be split otherwise, since {plan.change_of_split}. "
            f"{READING_CHANGE_HINT}"
        )
    require_same_reading(folder, stored, dataset, wanted.reading or {})
    _validate_trends(folder, stored, wanted, dataset)
    updated = {key: getattr(wanted, key) for key in ("space", "table", "trials", "wave_ends", "reading", "fingerprint")}
    return replace(stored, **updated, format=FORMAT)


def restore_dataset(run_directory: RunFolder, manifest: Manifest) -> Dataset:
    """Return the dataset that the trials in `run_directory` were trained on, as its `manifest` describes it.

    The checks that a new sweep applies to a table are skipped. Raise `BadInput` if the table has changed.
    """
    table = read_table(manifest.spec(), manifest.table, str(run_directory.path / MANIFEST), manifest.reader_version)
    dataset = make_dataset(
        restore_split(table, manifest), get_encoding_rules(manifest), manifest.shortlist, validate=False
    )
    if changed_columns := manifest.changed(dataset.fingerprint):
        raise BadInput(f"{manifest.table}: {listed(changed_columns)} changed since the sweep began. Restore the table.")
    require_same_reading(run_directory, manifest, dataset, table.digests())
    return dataset


def require_same_reading(folder: RunFolder, stored: Manifest, dataset: Dataset, reading: Mapping[str, str]) -> None:
    """The same columns can be split or read otherwise by a later release, or after their files were renamed."""
    if stored.reading is None:
        if not reproduces_recorded_metrics(folder, stored, dataset):
            types = ", ".join(f"{name} as {kind}" for name, kind in dataset.overview.features.items()) or "no features"
            raise BadInput(
                f"{folder.path}: the table would now be read otherwise ({types}), and the recorded trials do not fit "
                f"it. The changelog lists what is read differently. {READING_CHANGE_HINT}"
            )
    elif differing := [what for what, digest in reading.items() if stored.reading[what] != digest]:
        raise BadInput(f"{folder.path}: {' and '.join(differing)} would now be read otherwise. {READING_CHANGE_HINT}")


def _validate_trends(run_directory: RunFolder, stored: Manifest, requested: Manifest, dataset: Dataset) -> None:
    """Raise `BadInput` if a change to `data.trusted` adds or removes the trend input of a time feature."""
    stored_data = stored.spec().data
    changed_columns = set(stored_data.trusted) ^ set(requested.spec().data.trusted)
    time_columns = {feature.column for feature in dataset.encoder.features if isinstance(feature, Moment)}
    if not stored_data.time and (columns := sorted(changed_columns & time_columns)):
        raise BadInput(
            f"{run_directory.path}: data.trusted changed for the time feature {listed(columns)}. A trusted time "
            "feature has one more input, its trend, so the recorded trials would not fit. Undo that, or give another "
            "--out."
        )


def _get_stored_config(stored: Manifest, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return the configuration of `stored` as it is serialized today.

    Formats 1 and 2 wrote both `experts: [[a], [b]]` and `[[a, b]]` as `[a, b]`. The `trials` show which was meant.
    """
    config = stored.spec().model_dump(mode="json")
    names = stored.space["space"].get("experts")
    is_flat_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if is_flat_list and trials and all(len(trial.config.experts) == 1 for trial in trials):
        config["space"]["experts"] = [[name] for name in names]
    return config


def _changes(old: Any, new: Any, place: str) -> Iterator[str]:
    if place in FREE_TO_CHANGE or old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key), new.get(key), f"{place}.{key}".lstrip("."))
    elif place == "experts" and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(*pair, f"{place}[{index}]")
    else:
        was, now = ("not set" if value is None else json.dumps(value)[:80] for value in (old, new))
        yield f"{place} was {was} and is now {now}"
