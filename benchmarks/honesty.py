"""How often the verdict claims a gain, and how often its intervals cover the truth, on simulated tables.

    python -m benchmarks.honesty [PART ...] [--tables 200] [--trials 32]

The parts are:

    complete      no gain: independent rows, repeated embeddings, repeated text in varying case, or groups
    partial       no gain: one call per row, 0 to 30 % exploration, and a number or a prompt of 10, 40 or 200 topics
    partial-gain  a true gain of 10 points: 20 % exploration, and a number or a prompt of 10 topics
    workloads     no gain: three reviewers with a max_share each, and one coarse feature
    rare-errors   no gain: under 2 % fraud, of which a miss costs 100
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
import torch

from tests import verdict_simulations as simulations
from tests.helpers import noise_verdict

COMPLETE_KINDS = ("independent", "embeddings", "text", "groups")
EXPLORATIONS = (0.0, 0.02, 0.05, 0.1, 0.2, 0.3)


def make_partial_log(seed):
    topic_count = (None, 10, None, 40, 200)[seed // len(EXPLORATIONS) % 5]
    difficulty = 0.15 * (seed // (5 * len(EXPLORATIONS)) % 2)
    exploration = EXPLORATIONS[seed % len(EXPLORATIONS)]
    simulation = simulations.simulate_partial_log(seed, exploration, topic_count, difficulty=difficulty)
    return f"{topic_count or 'no'} topics", simulation


def make_partial_log_with_gain(seed):
    topic_count = (None, 10)[seed % 2]
    return f"{topic_count or 'no'} topics", simulations.simulate_partial_log(seed, 0.2, topic_count, gain=0.1)


GENERATORS = {
    "partial": make_partial_log,
    "partial-gain": make_partial_log_with_gain,
    "workloads": lambda seed: ("team", simulations.simulate_team(seed, (2, 8, 30)[seed % 3])),
    "rare-errors": lambda seed: ("fraud", simulations.simulate_rare_errors(seed)),
}


def check_table(directory, part, seed, trial_count):
    """Return the kind of the part's table for `seed`, and which of the checks hold on its verdict."""
    if part == "complete":
        kind = COMPLETE_KINDS[seed % len(COMPLETE_KINDS)]
        return {"kind": kind} | noise_verdict(directory, kind, seed, trial_count)
    kind, simulation = GENERATORS[part](seed)
    run = simulations.run_simulation(directory, simulation, trial_count=trial_count)
    return {"kind": kind} | simulations.check_verdict(run, simulation)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=["complete", *GENERATORS])
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--trials", type=int, default=32)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for part in options.parts or ["complete", *GENERATORS]:
        checks = []
        for seed in range(options.tables):
            with tempfile.TemporaryDirectory() as directory:
                checks.append(check_table(Path(directory), part, seed, options.trials))
        results = pd.DataFrame(checks)
        rates = pd.concat([results, results.assign(kind="all")]).groupby("kind", sort=False).mean()
        print(f"{part}, {options.tables} tables:\n{rates.map('{:.1%}'.format).to_string()}", flush=True)


if __name__ == "__main__":
    main()
