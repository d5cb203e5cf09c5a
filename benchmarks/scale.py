"""Time and peak memory of a whole sweep as its table grows. Linux only.

    python benchmarks/scale.py [--rows 1000 100000 1000000] [--trials 64]

Memory is the proportional set size of all the sweep's processes, so a page that they share counts once.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from common import SWEEP, ask_each, synthetic

FEATURES, EXPERTS = 256, 16


def watched(command, cwd):
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, sum(ask_each(process, lambda member: member.memory_full_info().pss)))
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - started, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000, 1_000_000])
    parser.add_argument("--trials", type=int, default=64)
    options = parser.parse_args()
    smallest = None
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            file = synthetic(Path(folder), rows, FEATURES, EXPERTS)
            seconds, peak = watched([SWEEP, "--space", file, "--set", f"search.trials={options.trials}"], folder)
        smallest, size = smallest or peak, 4 * rows * (FEATURES + EXPERTS + 1)
        print(
            f"{rows:,} rows, {size / 1e9:.3f} GB in float32: {seconds:.1f} s, peak {peak / 1e9:.2f} GB, "
            f"which is the first table's plus {(peak - smallest) / size:.2f} times the size",
            flush=True,
        )


if __name__ == "__main__":
    main()
