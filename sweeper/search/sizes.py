"""How large waves and packs are, and whether a GPU is worth having. None of it depends on the number of workers.

Work is counted in *row steps*: one row, through one network of 64 hidden units, forward and back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sweeper.search.trial import RUNG_SHARES
from trainers.members import PackShape
from trainers.routers import ROUTER_KINDS

# A search has about so many waves, to learn from. A wave's trials hold about so many networks at most.
WAVES, LARGEST_WAVE, NETWORKS_PER_WAVE = 8, 1_024, 2**14
# The row steps in one step of a pack. On a CPU they should fit its cache, and a GPU needs many to be kept busy.
CPU_STEP, GPU_STEP = 2**13, 2**17
# A pack with less work than the least would spend much of its time being handed out. One with more than the most
# would keep other workers waiting, and is split unless it has few trials.
LEAST_WORK, MOST_WORK, FEW_TRIALS, MOST_ON_A_CPU = 2**20, 2**22, 16, 64
# A core's row steps a second, the seconds that a GPU takes to start, and its least seconds for a step.
# "GPUs" in docs/performance.md says where they come from.
CORE_RATE, GPU_START, GPU_STEP_SECONDS = 4e6, 10.0, 1.4e-4
# The share of the epochs that pruning leaves.
TRAINED_SHARE = 0.3


@dataclass(frozen=True)
class Work:
    """How much there is to train on."""

    rows: int  # Of each fold.
    folds: int

    def networks(self, shape: PackShape) -> float:
        """What one trial amounts to."""
        return self.folds * len(shape.calls.states) * ROUTER_KINDS[shape.router].size(shape.hidden)

    def pack_size(self, shape: PackShape, epochs: int, on_gpu: bool = False) -> int:
        """The most trials in a pack that is to train for so many `epochs`."""
        kind, networks = ROUTER_KINDS[shape.router], self.networks(shape)
        step = networks * min(shape.batch_size, self.rows)
        if on_gpu:
            return max(1, int(GPU_STEP / step)) if kind.is_batched else max(1, kind.streams // self.folds)
        each = networks * self.rows * epochs
        size = min(max(CPU_STEP / step, LEAST_WORK / each), max(FEW_TRIALS, MOST_WORK / each), MOST_ON_A_CPU)
        return max(1, int(size))

    def wave_size(self, shapes: Sequence[PackShape], trials: int) -> int:
        """The driver holds the weights of a whole wave, so that of large routers stays small."""
        smallest = min(ROUTER_KINDS[shape.router].smallest_wave for shape in shapes)
        largest = max(self.folds * len(shape.calls.states) * max(1, shape.hidden / 64) for shape in shapes)
        wanted = min(trials / WAVES, LARGEST_WAVE, NETWORKS_PER_WAVE / largest)
        return smallest * max(1, int(wanted // smallest))

    def workers(self, shapes: Sequence[PackShape], wave: int, prunes: bool) -> int:
        """How many packs one wave starts with."""
        sizes = (self.pack_size(s, max(1, round(s.epochs * RUNG_SHARES[0])) if prunes else s.epochs) for s in shapes)
        return min(wave, sum(math.ceil(wave / len(shapes) / size) for size in sizes))

    def gpu_is_faster(self, shapes: Sequence[PackShape], trials: int, waves: int, prunes: bool, cpus: float) -> bool:
        """Whether one GPU should finish sooner than the `cpus` cores beside it."""
        each = sum(self.networks(shape) * shape.epochs for shape in shapes) / len(shapes) * self.rows
        work = trials * each * (TRAINED_SHARE if prunes else 1)
        steps = waves * sum(shape.epochs * math.ceil(self.rows / shape.batch_size) for shape in shapes)
        cores = max(1, min(cpus, 2 * self.workers(shapes, -(-trials // waves), prunes)))
        on_one_core, worth = work / CORE_RATE, max(ROUTER_KINDS[shape.router].cores_per_gpu for shape in shapes)
        return GPU_START + max(on_one_core / worth, steps * GPU_STEP_SECONDS) < on_one_core / cores


def wave_ends(trials: int, size: int, recorded: Sequence[int] = ()) -> list[int]:
    """The number after each wave's last trial. Those `recorded` stay, so that more trials change no wave."""
    kept = [end for end in recorded if end < trials]
    return [*kept, *range(max(kept, default=0) + size, trials, size), trials]
