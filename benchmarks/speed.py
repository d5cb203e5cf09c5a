"""This product against the stock stack, whole command against whole command, each with a new MLflow database.

    python benchmarks/speed.py [--space FILE] [--trials 16 1024] [--ours-only]

The space file gives the table, which needs three experts. What is searched is fixed here.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import SWEEP, timed

HERE = Path(__file__).resolve().parent
SPACE = (
    "space={setting: [score, rejector], surrogate: [log, exp, gce, mae], gce_alpha: {min: 0.1, max: 0.9}, "
    "beta: {min: 0, max: 0.5}, n_experts: [1, 2, 3], lr: {min: 1e-3, max: 2e-2, log: true}, "
    "router: mlp, hidden: 64, batch_size: 128, epochs: 20}"
)


def ours(file, trials):
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(
            SWEEP, "--space", file, "--out", "run", "--set", SPACE, "--set", f"search.trials={trials}", cwd=folder
        )
        summary, found = (json.loads(Path(folder, f"run/{name}.json").read_text()) for name in ("summary", "findings"))
    return seconds, summary["aiq"], found["effort"]["epochs_trained"]


def stock(file, trials):
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(sys.executable, HERE / "stock.py", file, SPACE, f"search.trials={trials}", cwd=folder)
        found = json.loads(Path(folder, "stock.json").read_text())
    return seconds, found["aiq"], found["epochs"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--space", type=Path, default=HERE.parent / "costs.yaml")
    parser.add_argument("--trials", type=int, nargs="+", default=[16, 1024])
    parser.add_argument("--ours-only", action="store_true")
    options = parser.parse_args()
    for trials in options.trials:
        taken = []
        for side in (ours,) if options.ours_only else (ours, stock):
            seconds, aiq, epochs = side(options.space.resolve(), trials)
            taken.append(seconds)
            times = f"{seconds:.1f} s, {seconds / trials:.4f} s a trial"
            print(f"{side.__name__:>5}, {trials} trials: {times}, AIQ {aiq:.2%}, {epochs} epochs", flush=True)
        if not options.ours_only:
            print(f"ratio, {trials} trials: {taken[1] / taken[0]:.1f}", flush=True)


if __name__ == "__main__":
    main()
