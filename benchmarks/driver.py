"""Who spends a long sweep's CPU time, and from that, how many workers its driver could keep busy.

python benchmarks/driver.py [--space FILE] [--trials 10000]
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from common import SWEEP, ask_each
from speed import HERE, SPACE

ROLES = {"sweeper.tracking": "tracker", "Trainable": "workers", "--space": "driver"}


def spending(command, folder, store):
    """The seconds that `command` takes, and the CPU seconds of each role."""
    spent, started = {}, time.perf_counter()
    settings = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/{store}"}
    sweep = psutil.Popen(command, cwd=folder, env=settings, stdout=subprocess.DEVNULL)
    while sweep.poll() is None:
        for pid, words, cpu in ask_each(sweep, lambda p: (p.pid, " ".join(p.cmdline()), sum(p.cpu_times()[:2]))):
            role = next((role for sign, role in ROLES.items() if sign in words), "Ray")
            # A worker changes its title when it starts and when it ends.
            known = spent.get(pid, ("Ray",))[0]
            spent[pid] = role if known == "Ray" else known, cpu
        time.sleep(0.5)
    if sweep.returncode:
        raise SystemExit(sweep.returncode)
    by_role = Counter()
    for role, cpu in spent.values():
        by_role[role] += cpu
    return time.perf_counter() - started, by_role


def seconds_for_a_pack(space, packs=500):
    """The driver's. Trials that differ in their seed cannot share a pack, and those that differ in their rate can."""
    grid = "space={setting: rejector, surrogate: log, n_experts: 1, beta: 0.1, epochs: 1}"
    command = [SWEEP, "--space", space, "--set", grid, "--set", "search={method: grid, prune: false}", "--set"]
    spent = []
    for varied in (f"space.seed={list(range(packs))}", f"space.lr={[(n + 1) / packs / 10 for n in range(packs)]}"):
        with tempfile.TemporaryDirectory() as folder:
            spent.append(spending([*command, varied], folder, "mlflow.db")[1]["driver"])
    return (spent[0] - spent[1]) / packs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--space", type=Path, default=HERE.parent / "costs.yaml")
    parser.add_argument("--trials", type=int, default=10_000)
    options = parser.parse_args()
    command = [SWEEP, "--space", options.space.resolve(), "--set", SPACE, "--set", f"search.trials={options.trials}"]
    with tempfile.TemporaryDirectory() as folder:
        seconds, cpu = spending(command, folder, "mlflow.db")
        _, again = spending(command, folder, "second.db")  # All trials are done, so it only logs them.
    print(f"{options.trials} trials: {seconds:.1f} s, {seconds / options.trials:.4f} s a trial")
    print("CPU ms a trial:", ", ".join(f"{role} {1000 * own / options.trials:.1f}" for role, own in cpu.items()))
    print(f"the tracker, with no worker beside it: {1000 * again['tracker'] / options.trials:.1f}")
    print(f"the driver's CPU ms for handing out a pack: {1000 * seconds_for_a_pack(options.space.resolve()):.1f}")
    print(f"workers that the driver can keep busy: {cpu['workers'] / cpu['driver']:.1f}")


if __name__ == "__main__":
    main()
