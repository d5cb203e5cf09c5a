"""One model's share of stage one: checked on the driver, then trained and run on a worker."""

import annotationlib
import gc
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

from sweeper.compute.worker import eager_notice
from sweeper.config import user_code
from sweeper.config.models import Classifier
from sweeper.errors import BadInput, first_line, hint, quoted
from sweeper.precompute.datasets import ImageSet
from trainers import resnets, stage_one
from trainers.arrays import Array
from trainers.device import shared
from trainers.schedule import train_epoch


@dataclass(frozen=True)
class Rows:
    """What every model is given."""

    pixels: Array
    labels: Array
    trained_on: Array
    reported: Array


@dataclass(frozen=True)
class ModelJob:
    model: Classifier
    code: user_code.UserCode | None
    build: Callable[[], nn.Module]
    weights: bytes | None
    multiply_adds: int
    embed: bool


@dataclass(frozen=True)
class Finished:
    weights: bytes
    outputs: dict[str, Array]


def plan(model: Classifier, found: ImageSet, folder: Path, place: str, embed: bool) -> ModelJob:
    """Builds the model and runs it on one image, so that a misfit stops the command before any training."""
    classes, image = len(found.classes), shared(found.pixels[0])
    code = user_code.resolve(model.model, folder, place) if ":" in model.model else None
    build = _own_builder(code.function, classes) if code else _builder(model.model, classes, place)
    weights = _read_weights(folder / Path(model.weights).expanduser(), place) if model.weights else None
    if not weights and not model.epochs:
        raise BadInput(f"{place}: {quoted(model.name)} has no weights and 0 epochs. Give it one or the other.")
    try:
        network = _network(build, weights)
        shape = stage_one.outputs(network, image[None], _scaling(model))[0].shape[1:]
    except Exception as error:
        raise BadInput(
            f"{place}: {quoted(model.name)} does not fit {classes} classes of {image.shape[0]} by {image.shape[1]} "
            f"images ({type(error).__name__}: {' '.join(str(error).split())[:300]}). If its weights know "
            "classes that the data lacks, list them all under classes."
        ) from error
    if shape != (classes,):
        raise BadInput(
            f"{place}: {quoted(model.name)} gives {' by '.join(map(str, shape))} scores per image, "
            f"and the data has {classes} classes. Give its last layer {classes} outputs, or if it knows classes "
            "that the data lacks, list them all under classes."
        )
    return ModelJob(model, code, build, weights, stage_one.multiply_adds(network, image, _scaling(model)), embed)


def work(rows: Rows, jobs: Mapping[str, ModelJob], device: torch.device) -> Iterator[tuple[str | None, object]]:
    """Trains `jobs` side by side. Yields each one's count of epochs done, from 0 on, then its result or error.

    If that fails, as it does when a GPU cannot hold them all, those that are left are trained one by one.
    """
    left = dict(jobs)
    try:
        for name, message in _side_by_side(rows, jobs, device):
            if name is not None and isinstance(message, Finished | Exception):
                del left[name]
            yield name, message
    except Exception as error:
        if len(jobs) == 1:
            failure = RuntimeError(first_line(error))
            failure.add_note(traceback.format_exc().rstrip())  # Pickling drops a traceback, but keeps a note.
            yield from ((name, failure) for name in left)
            return
    gc.collect()  # The error's traceback held the networks.
    for name, job in left.items():
        yield from work(rows, {name: job}, device)


def _side_by_side(
    rows: Rows, jobs: Mapping[str, ModelJob], device: torch.device
) -> Iterator[tuple[str | None, object]]:
    pixels, labels, networks = shared(rows.pixels, device), shared(rows.labels, device), {}
    running: dict[str, stage_one.Classifying] = {}
    for name, job in jobs.items():
        yield name, 0
        torch.manual_seed(job.model.seed)
        networks[name] = _network(job.build, job.weights)
        if job.model.epochs:
            recipe = stage_one.Recipe(**{f.name: getattr(job.model, f.name) for f in fields(stage_one.Recipe)})
            running[name] = stage_one.Classifying(
                networks[name], pixels, labels, shared(rows.trained_on), recipe, _scaling(job.model)
            )
        else:
            yield name, _finished(job, networks[name], pixels[shared(rows.reported, device)])
    epoch, said = 0, set[str]()
    while running:
        train_epoch([own.training for own in running.values()], epoch)
        epoch += 1
        for name, own in list(running.items()):
            if own.has_diverged():
                del running[name]
                yield name, FloatingPointError(f"diverged in epoch {epoch}: lower its lr")
                continue
            yield name, epoch
            if (failure := own.training.step.failure) and failure not in said:
                said.add(failure)
                yield None, eager_notice(failure)
            if epoch == jobs[name].model.epochs:
                del running[name]
                yield name, _finished(jobs[name], networks[name], pixels[shared(rows.reported, device)])


def _finished(job: ModelJob, network: nn.Module, images: torch.Tensor) -> Finished:
    logits, embedding = stage_one.outputs(network, images, _scaling(job.model))
    outputs = {"logits": logits} | ({"embedding": embedding} if job.embed and embedding is not None else {})
    state = {key: value.cpu().contiguous().clone() for key, value in network.state_dict().items()}
    arrays = {key: np.ascontiguousarray(value.cpu().numpy()) for key, value in outputs.items()}
    return Finished(safetensors.torch.save(state), arrays)


def _scaling(model: Classifier) -> stage_one.Scaling:
    return stage_one.Scaling(model.mean, model.std)


def _network(build: Callable[[], nn.Module], weights: bytes | None) -> nn.Module:
    network = build()
    if weights:
        network.load_state_dict(safetensors.torch.load(weights))
    return network


def _own_builder(function: Callable[..., nn.Module], classes: int) -> Callable[[], nn.Module]:
    # An annotation may name what only a type checker imports.
    parameters = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters
    if "num_classes" in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        return partial(function, num_classes=classes)
    return partial(function, classes) if parameters else function


def _builder(name: str, classes: int, place: str) -> Callable[[], nn.Module]:
    name = name.lower().replace("resnet-", "resnet")
    if name in resnets.NAMES:
        return partial(resnets.resnet, name, classes)
    import torchvision.models

    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        raise BadInput(f"{place}: no model {quoted(name)}. {hint(name, [*resnets.NAMES, *known])}")
    # These two would otherwise return a second set of logits while training.
    extra = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
    return partial(torchvision.models.get_model, name, num_classes=classes, **extra)


def _read_weights(path: Path, place: str) -> bytes:
    if path.suffix.lower() != ".safetensors":
        raise BadInput(
            f"{place}.weights: {path.name} is not a .safetensors file, and a pickle could run any code. "
            "Save the weights with safetensors.torch.save_file(model.state_dict(), path)."
        )
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"{place}.weights: cannot read {path} ({error.strerror or first_line(error)}).") from None
