"""Everything else that users call, on a small table and a large one.

python benchmarks/calls.py [--rows 2000 1000000]
"""

import argparse
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from common import SWEEP, synthetic, timed

import sweeper

FEATURES = 64
SHORT = ("--set", "search.trials=32", "--set", "space.epochs=3")


def show(what, seconds):
    print(f"{what:<44}{seconds:10.4g} s", flush=True)


def fixed_costs(folder):
    (folder / "bad.yaml").write_text("data: {table: x.csv}\nexperst: []\n")
    show("import torch", timed(sys.executable, "-c", "import torch", cwd=folder, repeats=5))
    show("--help", timed(SWEEP, "--help", cwd=folder, repeats=5))
    show("a bad space file", timed(SWEEP, "--space", "bad.yaml", cwd=folder, status=2, repeats=5))


def commands(folder, rows):
    synthetic(folder, rows, FEATURES, experts=3)
    sweep = ("--space", "costs.yaml", "--out", "run", *SHORT)
    for name, words in {
        "init": ("init", "table.parquet", "--out", "guessed.yaml"),
        "--dry-run": (*sweep, "--dry-run"),
        "sweep": sweep,
        "resume, with all trials done": sweep,
        "status": ("status", "run"),
        "report": ("report", "run"),
        "export": ("export", "run", "--out", "router", "--budget", 1),
        "route": ("route", "router", "table.parquet", "--out", "routed.parquet"),
    }.items():
        show(name, timed(SWEEP, *words, cwd=folder))
    show(
        "load_router, imports included",
        timed(sys.executable, "-c", "import sweeper; sweeper.load_router('router')", cwd=folder),
    )

    router, table = (sweeper.load_router(folder / "router"), pq.read_table(folder / "table.parquet", columns=["x"]))
    bare = torch.nn.Sequential(torch.nn.Linear(FEATURES, 64), torch.nn.ReLU(), torch.nn.Linear(64, 4)).requires_grad_(
        False
    )
    inputs, first = torch.randn(rows, FEATURES), table.slice(0, 1)
    for name, call, number in [
        ("load_router, again", lambda: sweeper.load_router(folder / "router"), 5),
        ("router.route, one row", lambda: router.route(first), 300),
        ("the bare network, one row", lambda: bare(inputs[:1]).argmax(1), 300),
        ("router.route, all rows", lambda: router.route(table), 1),
        ("the bare network, all rows", lambda: [bare(part).argmax(1) for part in inputs.split(4096)], 1),
    ]:
        show(name, np.median(timeit.repeat(call, number=number, repeat=3)) / number)


def text_and_chains(folder, rows):
    random = np.random.default_rng(0)
    words, label = random.zipf(1.3, (rows, 30)) % 50_000, random.integers(5, size=rows)
    columns = {"label": label, "question": [" ".join(f"w{word}" for word in row) for row in words.tolist()]}
    for model in range(4):
        sure = random.random(rows)
        right = random.random(rows) < 0.3 + 0.1 * model + 0.3 * sure + 0.1 * (words[:, model] == 1)
        columns |= {f"p{model}": np.where(right, label, random.integers(5, size=rows)), f"c{model}": sure}
    pq.write_table(pa.table(columns), folder / "log.parquet")
    models = [f"{{name: m{j}, prediction: p{j}, confidence: c{j}, price: {j}}}" for j in range(4)]
    (folder / "log.yaml").write_text(
        f"data: {{table: log.parquet, label: label}}\npredictor: {models[0]}\nexperts: [{', '.join(models[1:])}]\n"
    )
    for name, setting in {"text": "data.features=question", "chain": "space.max_calls=3"}.items():
        show(f"sweep, {name}", timed(SWEEP, "--space", "log.yaml", "--out", name, *SHORT, "--set", setting, cwd=folder))
        show(
            f"route, {name}",
            timed(SWEEP, "route", name, "log.parquet", "--out", f"{name}.parquet", "--budget", 1, cwd=folder),
        )
    router, row = sweeper.load_router(folder / "chain", budget=1), {"p0": 1, "c0": 0.5}
    show(
        "router.step, chain",
        timeit.timeit(lambda: router.step(row, {"m1": {"prediction": 1, "confidence": 0.5}}), number=200) / 200,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000, 1_000_000])
    with tempfile.TemporaryDirectory() as scratch:
        fixed_costs(Path(scratch))
        for rows in parser.parse_args().rows:
            print(f"\n{rows:,} rows")
            commands(Path(scratch, str(rows)), rows)
            text_and_chains(Path(scratch, str(rows)), rows)


if __name__ == "__main__":
    main()
