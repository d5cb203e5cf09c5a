"""Real logs: gaps, unequal errors and workloads.

    python -m benchmarks.logs simulated [--runs 100] [--trials 256]
    python -m benchmarks.logs masked FILE [--runs 10]    a panel of people, with three answers kept on each row
    python -m benchmarks.logs shares FILE [--runs 5]     the same panel, with max_share 0.15 for everyone
    python -m benchmarks.logs capacity                   100,000 rows among 16 experts
    python -m benchmarks.logs long                       five million lines against the wide table

FILE is a space file whose experts each have a prediction column, in which "na" is no answer.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.common import SWEEP, synthetic
from sweeper import load_router
from sweeper.config.space import load_space, locate
from tests import logs
from tests.helpers import search, space, write

KEPT, SHARE = 3, 0.15
# Runs a command, and prints its peak memory in kB.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def simulated(options, folder):
    found = pd.DataFrame([logs.covered(folder / str(seed), seed, options.trials) for seed in range(options.runs)])
    print(", ".join(f"{key} {mean:.1%}" for key, mean in found.mean().items()))
    for answer in ("expert", "combined"):
        ratios = [logs.rare_positives(folder / f"{answer}{seed}", seed, answer, options.trials)[1] for seed in range(3)]
        print(f"rare positives, {answer}: {np.round(ratios, 3)} times the least possible")
    ratios = [logs.regression(folder / f"regression{seed}", seed, options.trials)[1] for seed in range(3)]
    print(f"regression: {np.round(ratios, 3)} times the least possible")


def on_test(run, table, spec, **goal):
    """The pick's accuracy on the full panel's test rows, and the largest share that an expert gets."""
    test = table[run.rows["split"].to_numpy() == "test"]
    routes = np.array(load_router(run.folder.path, **goal).route(test))
    right = sum(
        ((routes == model.name) & (test[model.prediction] == test[spec.data.label])).sum() for model in spec.models
    )
    return right / len(test), max(np.mean(routes == expert.name) for expert in spec.experts)


def masked(options, folder):
    spec, figures = load_space(options.file), []
    table, columns = pd.read_parquet(locate(spec, options.file)), [expert.prediction for expert in spec.experts]
    for seed in range(options.runs):
        hidden = np.random.default_rng(seed).random((len(table), len(columns))).argsort(1) >= KEPT
        table.assign(**table[columns].mask(hidden)).to_parquet(folder / "masked.parquet")
        gaps = [f"data.table={folder / 'masked.parquet'}", "data.missing=unasked", "data.no_answer=na"]
        common = [f"data.seed={seed}", f"search.trials={options.trials}"]
        runs = (search(options.file, *common, *own, out=folder / f"{seed}-{len(own)}") for own in ([], gaps))
        figures.append([on_test(run, table, spec)[0] for run in runs])
    print("the pick from the full table {:.1%}, and from the masked one {:.1%}".format(*np.mean(figures, 0)))


def shares(options, folder):
    spec, figures = load_space(options.file), []
    table = pd.read_parquet(locate(spec, options.file))
    limits = [f"experts.{number}.max_share={SHARE}" for number in range(len(spec.experts))]
    for seed in range(options.runs):
        run = search(
            options.file, f"data.seed={seed}", f"search.trials={options.trials}", *limits, out=folder / str(seed)
        )
        test = table[run.rows["split"].to_numpy() == "test"]
        at_random = np.mean([np.mean(test[expert.prediction] == test[spec.data.label]) for expert in spec.experts])
        figures.append([*on_test(run, table, spec), at_random])
    print("accuracy {:.1%}, busiest expert {:.1%}, spread at random {:.1%}".format(*np.mean(figures, 0)))
    print(f"the largest share on any split: {np.max(figures, 0)[1]:.1%} of {len(test)} test rows")


def capacity(options, folder):
    run = search(synthetic(folder, 20_000, 16), "search.trials=2", "space.epochs=2")
    router, rows = (
        load_router(run.folder.path, budget=8),
        pq.read_table(synthetic(folder / "new", 100_000, 16).with_name("table.parquet")),
    )
    for cap in (2_000, 6_000, 20_000):
        started = time.perf_counter()
        counts = pd.Series(router.route(rows, capacity=dict.fromkeys(router.models[1:], cap))).value_counts()
        print(f"a cap of {cap:,}: {time.perf_counter() - started:.1f} s, busiest expert {counts.drop('m0').max():,}")


def long(options, folder):
    rows, names, random = 500_000, [f"m{number}" for number in range(10)], np.random.default_rng(0)
    features = {f"x{number}": random.normal(size=rows) for number in range(8)}
    right, ids = random.random((rows, len(names))) < 0.7, np.arange(rows)
    lines = {name: values.repeat(len(names)) for name, values in ({"id": ids} | features).items()}
    lines |= {"model": pa.array(names).take(np.tile(np.arange(len(names)), rows)), "ok": right.ravel()}
    for layout, columns in {"wide": features | dict(zip(names, right.T, strict=True)), "long": lines}.items():
        models = [{"name": n, "correct": n if layout == "wide" else "ok", "price": j} for j, n in enumerate(names)]
        data = {
            "table": "answers.parquet",
            "features": list(features),
            "long": {"row": "id", "model": "model"} if layout == "long" else None,
        }
        file = write(folder / layout, columns, space(data=data, predictor=models[0], experts=models[1:]))
        started = time.perf_counter()
        peak = subprocess.check_output([sys.executable, "-c", PEAK, SWEEP, "--space", file, "--dry-run"], text=True)
        print(f"{layout}: {time.perf_counter() - started:.1f} s, peak {int(peak) / 1e6:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (simulated, masked, shares, capacity, long)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("file", type=lambda text: Path(text).resolve(), nargs="?")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--trials", type=int, default=256)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options, Path(folder))


if __name__ == "__main__":
    main()
