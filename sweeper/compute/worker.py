"""A pack's life on a worker: train to each of its rungs, and measure there."""

import copy
import gc
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sweeper.compute.target import NOTICE
from sweeper.search.packs import PackPlan, PackResult
from sweeper.search.trial import PaperLosses

if TYPE_CHECKING:
    from trainers.tensors import DeviceData


def train_pack(data: "DeviceData", plan: PackPlan) -> Iterator[float | PackResult]:
    """Yields how many trials' worth of work is done after each epoch, and then the result.

    A pack that runs out of the GPU's memory is trained in two halves instead.
    """
    import torch

    try:
        yield from _train(data, plan)
        return
    except torch.OutOfMemoryError:
        if len(plan.trials) == 1:
            raise
    gc.collect()  # The error's traceback held the pack.
    whole, middle = PackResult(), len(plan.trials) // 2
    for half in (slice(middle), slice(middle, None)):
        for latest in train_pack(data, plan.part(half)):
            if isinstance(latest, PackResult):
                whole.take(latest)
            else:
                yield latest
    yield whole


def _train(data: "DeviceData", plan: PackPlan) -> Iterator[float | PackResult]:
    from trainers.pack import Pack, diverged

    started, epochs = int(time.time() * 1000), plan.shape.epochs
    pack, result = Pack(data, plan.shape, plan.members, plan.progress), PackResult(copy.deepcopy(list(plan.trials)))
    first = pack.epoch
    for rung in plan.rungs:
        while pack.epoch < rung:
            pack.train_to(pack.epoch + 1)
            yield len(plan.trials) * (pack.epoch - first) / epochs
        validation, weights = pack.measure("validation"), pack.weights()
        for trial, measured, own in zip(result.trials, validation, weights, strict=True):
            if not diverged(own):
                trial.rungs[rung] = measured.measure

    sound = [at for at, trial in enumerate(result.trials) if pack.epoch in trial.rungs]
    if pack.epoch < epochs:
        progress = pack.progress()
        result.progress = {result.trials[at].number: progress[at] for at in sound}
    else:
        test = pack.measure("test")
        for at in sound:
            trial = result.trials[at]
            trial.state, trial.test, result.weights[trial.number] = "complete", test[at].measure, weights[at]
            trial.paper_losses = PaperLosses(validation[at].paper_loss, test[at].paper_loss)
    for trial in result.trials:
        trial.times = (trial.times[0] or started, int(time.time() * 1000))
    result.notices = {eager_notice(training.step.failure) for training in pack.trainings if training.step.failure}
    yield result


def eager_notice(failure: str) -> str:
    return f"{NOTICE}a training step could not be recorded as a CUDA graph ({failure}), so it runs eagerly, and slower."
