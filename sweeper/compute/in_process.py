"""The executor that trains in the calling process, without Ray."""

import math
import time
from collections.abc import Iterator
from typing import cast

from sweeper.compute.executor import TrainingCallbacks
from sweeper.compute.torch_settings import preserve_torch_settings
from sweeper.compute.worker import train_pack
from sweeper.errors import BadInput, SweepError, first_line
from sweeper.plan import Plan
from sweeper.record.store import TrialStore
from sweeper.search.packs import PackPlan, PackResult
from sweeper.search.waves import Waves
from trainers.data import RouterData
from trainers.device import claim, gpu_trouble
from trainers.tensors import DeviceData


class InProcessExecutor:
    """Trains one trial batch at a time, on `resources.cpus` threads, and on a GPU only if `resources.gpus` is set."""

    def train_trials(self, plan: Plan, data: RouterData, store: TrialStore, callbacks: TrainingCallbacks) -> None:
        """Implement `Executor.train_trials`."""
        config = plan.search_space.spec
        uses_gpu = bool(config.resources.gpus)
        if uses_gpu and (gpu_error := gpu_trouble()):
            raise BadInput(f"resources.gpus: torch cannot use a GPU in this process ({gpu_error}). Set it to 0.")
        thread_count = max(1, int(config.resources.cpus))
        device_data = DeviceData(data, "cuda" if uses_gpu else "cpu")
        scheduler = plan.waves(store.trials.values(), uses_gpu)
        deadline = time.monotonic() + (config.search.timeout or math.inf)
        initial_trial_count = len(store.trials)
        for batch in self.iterate_batches(scheduler):
            result = _train_batch(device_data, batch, thread_count)
            for notice in sorted(result.notices):
                callbacks.on_notice(notice)
            if finished := scheduler.tell(batch, result):
                store.add(finished)
            callbacks.on_progress(scheduler.under_way())
            if len(store.trials) > initial_trial_count and time.monotonic() > deadline:
                return

    def iterate_batches(self, scheduler: Waves) -> Iterator[PackPlan]:
        """Yield the batches of `scheduler` in training order. Each one's result is reported before the next."""
        return iter(scheduler.next_pack, None)


def _train_batch(data: DeviceData, batch: PackPlan, thread_count: int) -> PackResult:
    """Train `batch` on `data` with a Ray worker's torch settings, which include `thread_count` threads."""
    try:
        with preserve_torch_settings():
            claim(thread_count, gpu=False)
            *_, result = train_pack(data, batch)
    except Exception as error:
        raise SweepError(f"Training failed: {type(error).__name__}: {first_line(error)}.") from error
    return cast(PackResult, result)
