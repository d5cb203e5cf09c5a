"""`sweep precompute`: trains what is not yet trained, then writes the table and a space file for it."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.numpy
from rich.console import Console

from sweeper import files, splits, terminal
from sweeper.compute.target import RayTarget
from sweeper.config import template
from sweeper.config.models import ModelsFile
from sweeper.config.yaml_file import dump
from sweeper.errors import BadInput, listed
from sweeper.paths import exists
from sweeper.precompute import jobs, out_folder, progress
from sweeper.precompute.classes import better_order
from sweeper.precompute.datasets import ImageSet, assign_rows, load_images
from sweeper.precompute.out_folder import MARKER, MODELS, TABLE
from sweeper.remote.precompute import precompute_on_cluster
from sweeper.table import images
from trainers.arrays import Array


def precompute(spec: ModelsFile, file: Path, out: Path, target: RayTarget, console: Console) -> None:
    found = load_images(spec, file)
    for note in found.notes:
        console.print(note)
    seen, split = assign_rows(found, spec)
    rows = jobs.Rows(found.pixels, found.labels, np.flatnonzero(seen), np.flatnonzero(split >= 0))
    counts = np.bincount(split[split >= 0], minlength=3)
    if counts.min() == 0 or len(rows.trained_on) == 1:
        raise BadInput(f"{file}, dataset: {len(split)} images are too few to fill every split.")
    planned = [
        jobs.plan(model, found, file.parent, f"{file}, {key}", key == "predictor")
        for key, model in spec.classifiers().items()
    ]
    console.print(
        f"{len(split):,} images in {len(found.classes)} classes, in the order {listed(found.classes)}.\n"
        f"The models train on {seen.sum():,}; the router "
        f"gets {counts[0]:,} to train, {counts[1]:,} to validate and {counts[2]:,} to test.\n"
        f"Running on {target.description}."
    )
    with out_folder.opened(out) as folder:
        if before := folder.check_order(found.classes):
            if not spec.classes:
                _refuse_own_weights(spec, file, out, before)
            console.print(
                f"The classes in {out / TABLE} were in the order {listed(before)}. A router or a space file that was "
                "made from it does not fit the new table: sweep again, into a new folder."
            )
        data = _data_digest(rows, len(found.classes))
        stems = {job.model.name: _stem(job, data) for job in planned}
        stored = {name: out / MODELS / f"{stem}.outputs.safetensors" for name, stem in stems.items()}
        waiting = [job for job in planned if not exists(stored[job.model.name])]
        if waiting and target.cluster_file:
            code = [job.code for job in planned if job.code]
            precompute_on_cluster(target.cluster_file, spec, file, code, out / MARKER, list(stored.values()), console)
        elif waiting:
            _train(waiting, spec.cpus, rows, stored, target, console)
        outputs = {name: safetensors.numpy.load_file(path) for name, path in stored.items()}
        table = _table(spec, found, rows.reported, split, outputs)
        folder.write_table(table)
        space = folder.write_space(_space(spec, found, planned, table))

    test = split[rows.reported] == splits.TEST
    results = terminal.table("model", "epochs", "million multiply-adds", "test accuracy")
    for job in planned:
        right = outputs[job.model.name]["logits"].argmax(1) == found.labels[rows.reported]
        figures = (job.model.epochs, f"{job.multiply_adds / 1e6:.4g}", f"{right[test].mean():.2%}")
        results.add_row(job.model.name, *map(str, figures))
    console.print(results)
    for name in (job.model.name for job in planned if not job.model.epochs):
        if order := better_order(found.labels[rows.reported], outputs[name]["logits"].argmax(1), found.classes):
            console.print(f"{name} seems to number the classes otherwise. Add to {file}: classes: {dump(order)}")
    console.print(f"Wrote {out / TABLE}. Next: {terminal.command('sweep', '--space', space)}")


def _refuse_own_weights(spec: ModelsFile, file: Path, out: Path, before: list[str]) -> None:
    """Stops if a model loads weights that were trained in `out`, under the order of classes `before`."""
    for key, model in spec.classifiers().items():
        if (
            model.weights
            and (file.parent / Path(model.weights).expanduser()).parent.resolve() == (out / MODELS).resolve()
        ):
            raise BadInput(
                f"{file}, {key}.weights: were trained in {out}, with the classes in another order. "
                f"To keep that order, add to the models file: classes: {dump(before)}"
            )


def _data_digest(rows: jobs.Rows, classes: int) -> str:
    digest = hashlib.sha256(repr(rows.pixels.shape).encode())
    for array in (rows.pixels, rows.labels, rows.trained_on, rows.reported):
        digest.update(array.data)
    digest.update(bytes(classes - 1 - int(rows.labels.max())))  # The last classes may have no image to show for them.
    return digest.hexdigest()


def _stem(job: jobs.ModelJob, data: str) -> str:
    """Names a model's files by all that shaped them, so that only a changed model is trained again."""
    digest = hashlib.sha256(json.dumps([data, job.model.model_dump(exclude={"weights"}), job.embed]).encode())
    digest.update(job.weights or b"")
    digest.update(job.code.text() if job.code else b"")
    return f"{files.safe_name(job.model.name)}-{digest.hexdigest()[:12]}"


def _train(
    waiting: list[jobs.ModelJob],
    cpus: int | None,
    rows: jobs.Rows,
    stored: dict[str, Path],
    target: RayTarget,
    console: Console,
) -> None:
    from sweeper.compute.local import granted_cpus
    from sweeper.compute.tasks import stream

    # Threads change the rounding, so their number does not depend on how many models are left.
    cpus = cpus or (1 if target.address else max(1, granted_cpus() // len(stored)))
    longest_first = sorted(waiting, key=lambda job: -job.multiply_adds * job.model.epochs)
    models_folder = next(iter(stored.values())).parent
    epochs_done: dict[str, int] = {}
    with terminal.progress(console) as live:
        bars = {job.model.name: live.add(job.model.name, job.model.epochs, "epochs") for job in waiting}
        named = {job.model.name: job for job in longest_first}
        for name, message in stream(target, jobs.work, rows, named, cpus, console.print):
            if isinstance(message, jobs.Finished):
                files.write(stored[name].with_suffix("").with_suffix(".safetensors"), message.weights)
                files.write(stored[name], safetensors.numpy.save(message.outputs))
            else:
                bars[name](message)
                epochs_done[name] = message
                progress.write(models_folder, epochs_done)
    progress.clear(models_folder)


def _table(
    spec: ModelsFile, found: ImageSet, rows: Array, split: Array, outputs: dict[str, dict[str, Array]]
) -> pa.Table:
    def lists(matrix: Array) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])

    names = np.arange(len(found.classes)) if _numbered(found) else np.array(found.classes)
    columns = {"id": rows, "split": np.array(splits.NAMES)[split[rows]], "label": names[found.labels[rows]]}
    for name, arrays in outputs.items():
        logits = arrays["logits"].astype(np.float64)
        columns[f"{name}_prediction"] = names[logits.argmax(1)]
        if name == spec.predictor.name:
            columns |= {
                f"{name}_{kind}": lists(matrix) for kind, matrix in arrays.items() if kind in ("logits", *spec.keep)
            }
        else:
            top_probability = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
            columns[f"{name}_confidence"] = top_probability.astype(np.float32)
    if "image" in spec.keep:
        columns["image"] = pa.array([images.encode(found.pixels[row]) for row in rows], pa.large_binary())
    return pa.table(columns)


def _numbered(found: ImageSet) -> bool:
    return found.classes == [str(number) for number in range(len(found.classes))]


def _space(spec: ModelsFile, found: ImageSet, planned: list[jobs.ModelJob], table: pa.Table) -> str:
    data: dict[str, object] = {"table": TABLE, "label": "label", "split": "split"}
    if not _numbered(found):
        data["classes"] = found.classes
    if "image" in table.column_names:
        data["features"] = ["image"]
    if spec.in_sample:
        data["in_sample"] = True
    models = []
    for job in planned:
        name = job.model.name
        columns = {"prediction": f"{name}_prediction", "confidence": f"{name}_confidence"}
        if name == spec.predictor.name:
            columns = {"scores": f"{name}_logits"}
        models.append({"name": name, **columns, "price": float(f"{job.multiply_adds / 1e6:.4g}")})
    notes = ["Prices are millions of multiply-adds per image, counted on one forward pass."]
    return template.render(None, data, models[0], models[1:], notes)
