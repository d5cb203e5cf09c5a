"""A simulation of one large sweep on 1 to 64 workers.

    python -m benchmarks.workers [--rows 1000000] [--trials 4096] [--workers 1 8 32 64]

The real scheduler, sampler and pruner run, and the time that they take is the driver's. Each pack really trains, but
on a few rows, which decides who is pruned. Its time is that which packs took on the whole table, measured here on one
core. Starting up, handing out a pack and writing to MLflow take the times given as options.
"""

import argparse
import heapq
import tempfile
import time
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.common import synthetic
from sweeper.compute.worker import train_pack
from sweeper.config.space import load_space
from sweeper.plan import make_plan
from trainers.data import Splits
from trainers.device import claim
from trainers.pack import ROWS_FOR_PRUNING, Pack
from trainers.tensors import DeviceData

FEW_ROWS = 1_000


class Packs:
    """What packs return, and how long they take."""

    def __init__(self, rows):
        few = Splits.of(np.repeat(range(3), FEW_ROWS))
        self._whole, self._few, self._results = DeviceData(rows), DeviceData(replace(rows, splits=few)), {}
        self._timed = cache(self._timed)

    def result(self, plan):
        """Any number of workers gets the same packs, so each is trained once."""
        key = (tuple(trial.number for trial in plan.trials), plan.rungs[-1])
        if key not in self._results:
            *_, self._results[key] = train_pack(self._few, plan)
        own = self._results[key]
        return replace(own, trials=[replace(trial) for trial in own.trials], progress=dict(own.progress))

    def seconds(self, plan):
        self._members = plan.members
        epoch, measuring = self._timed(plan.shape, len(plan.members))
        epochs = plan.rungs[-1] - plan.trials[0].epochs_trained
        finishes = plan.rungs[-1] == plan.shape.epochs
        # At the end, all validation rows and as many test rows are measured.
        rows = len(self._whole.rows("validation"))
        return epochs * epoch + measuring * (
            len(plan.rungs) - finishes + finishes * 2 * max(1, rows / ROWS_FOR_PRUNING)
        )

    def _timed(self, shape, size):
        pack, started = Pack(self._whole, shape, self._members[:size]), time.perf_counter()
        pack.train_to(1)
        trained = time.perf_counter()
        pack.measure("validation")
        return trained - started, time.perf_counter() - trained


def simulate(plan, packs, workers, options):
    """Returns the seconds until MLflow has the last trial."""
    waves, running, tie_break, now, logged = plan.waves([]), [], count(), options.start, 0.0
    while True:
        while len(running) < workers:
            started = time.perf_counter()
            pack = waves.next_pack()
            now += time.perf_counter() - started
            if pack is None:
                break
            now += options.pack
            heapq.heappush(running, (now + packs.seconds(pack), next(tie_break), pack))
        if not running:
            return max(now, logged)
        back, _, pack = heapq.heappop(running)
        result, started = packs.result(pack), time.perf_counter()
        ended = waves.tell(pack, result)
        now = max(now, back) + time.perf_counter() - started
        if ended:
            logged = max(logged, now) + options.mlflow * len(ended.trials)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trials", type=int, default=4096)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8, 32, 64])
    parser.add_argument("--start", type=float, default=5.0, help="seconds until workers can train")
    parser.add_argument("--pack", type=float, default=0.0131, help="the driver's seconds for handing out one pack")
    parser.add_argument("--mlflow", type=float, default=0.0127, help="seconds for logging one trial")
    options = parser.parse_args()
    claim(1, gpu=False)
    with tempfile.TemporaryDirectory() as folder:
        file = synthetic(Path(folder), options.rows)
        started = time.perf_counter()
        plan, dataset = make_plan(load_space(file, [f"search.trials={options.trials}"]), file)
    options.start += time.perf_counter() - started
    print(f"The sweep can use {plan.workers()} workers.", flush=True)
    packs, first = Packs(dataset.data), None
    for workers in options.workers:
        seconds = simulate(plan, packs, min(workers, plan.workers()), options)
        first = first or seconds
        print(f"{workers:>3} workers: {seconds:,.0f} s, {first / seconds:.1f} times sooner", flush=True)


if __name__ == "__main__":
    main()
