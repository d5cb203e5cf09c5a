"""What the exported router delivers on test rows, against the simple rivals of rivals.py.

    python -m benchmarks.delivered FILE... [--splits 5] [--rows 300 1000 3000] [--set KEY=VALUE] [--own-split]

Delivered accuracy is the mean test accuracy of `load_router(run, budget=b, confidence=0.5)` over 41 even budgets
from the cheapest model's cost to the dearest's. Each split is drawn afresh, unless --own-split keeps the table's.
With --rows, the sweep gets so many rows, and is tested on all the others. --without-test first drops the table's own
test rows, and is for choosing defaults. The sweeps run in this process, without Ray or MLflow, which changes no result.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from benchmarks import rivals
from sweeper import load_router
from sweeper.config.space import load_space, locate
from sweeper.table.source import open_table
from tests.helpers import read, search


class Log:
    """A table as plain arrays, with the sweep's own split."""

    def __init__(self, table):
        spec, source, judged = table.spec, table.source, table.judged
        self.right, self.price, self.label = 1 - judged.loss, judged.price, spec.data.label
        self.models, self.reads_predictor = len(spec.models), bool(spec.predictor.outputs)
        self.fit, self.test = table.split < 2, table.split == 2
        columns, predictor = source.read([*table.kinds, *spec.predictor.outputs]), spec.predictor
        self.texts = [
            np.array(columns[n].text().to_pylist(), object)
            for n, kind in table.kinds.items()
            if kind.kind in ("text", "category")
        ]
        blocks = [columns[name].lists() for name, kind in table.kinds.items() if kind.kind == "list"]
        blocks += [columns[name].numbers()[:, None] for name, kind in table.kinds.items() if kind.kind == "number"]
        self.confidence = columns[predictor.confidence].numbers() if predictor.confidence else None
        if predictor.scores:
            blocks.append(torch.tensor(columns[predictor.scores].lists()).softmax(1).numpy())
            self.confidence = blocks[-1].max(1)
        if predictor.prediction:
            names, index = columns[predictor.prediction].distinct()
            blocks.append(np.eye(len(names))[index])
        blocks += [] if self.confidence is None else [self.confidence[:, None]]
        self.numbers = np.concatenate(blocks, 1) if blocks else None

    def figures(self, routes, reads_predictor):
        """The cost and the accuracy on the fitting rows, and the accuracy on test."""
        every = np.arange(len(routes))
        cost = self.price[every, routes] + reads_predictor * (routes > 0) * self.price[:, 0]
        right = self.right[every, routes]
        return cost[self.fit].mean(), right[self.fit].mean(), right[self.test].mean()


def delivered(run, log, rows, budget):
    """The exported router's accuracy at `budget`, and its mean spend on experts, from routing the test rows."""
    router = load_router(run, budget=budget, confidence=0.5)
    played, price = router.replay(rows), log.price[log.test]
    paid = [[name in asked for name in router.models] for asked in played["asked"].to_pylist()]
    spent = (price * paid)[:, 1:].sum(1).mean()
    if router.combines:
        return pc.mean(pc.equal(played["label"], rows[log.label]).fill_null(False)).as_py(), spent
    routes = [router.models.index(name) for name in played["route"].to_pylist()]
    return log.right[log.test][np.arange(len(routes)), routes].mean(), spent


def outage(run, log, rows, budget):
    """The accuracy at `budget` without the busiest model, and that of the best single model left within it."""
    router = load_router(run.folder.path, budget=budget)
    busiest = statistics.mode(router.route(rows))
    routes = [router.models.index(name) for name in router.route(rows, unavailable=[busiest])]
    right, price = log.right[log.test], log.price[log.test]
    left = [m for m, name in enumerate(router.models) if name != busiest and price[:, m].mean() <= budget]
    every = np.arange(len(routes))
    return {
        "in an outage": right[every, routes].mean(),
        "share of the budget spent then": price[every, routes].mean() / budget,
        "best model left": right[:, left].mean(0).max(),
    }


def measure(file, overrides, folder, options):
    run, table = search(file, *overrides, out=folder / "run"), read(file, *overrides)
    log, costs = Log(table), [single.expected.cost for single in run.router.singles]
    budgets = np.linspace(min(costs), max(costs), 41)
    rows = table.source.table().filter(log.test)
    found = {"ours": np.mean([delivered(run.folder.path, log, rows, budget)[0] for budget in budgets])}
    found |= {"AIQ": run.summary["aiq"]} | {
        f"our {name}": b["aiq"] for name, b in run.summary["baselines"].items() if name != "oracle"
    }
    usable = {
        rivals.threshold: log.confidence is not None,
        rivals.boosted: log.numbers is not None,
        rivals.ridge: log.texts,
    }
    found |= {rival.__name__: rival(log, budgets).mean() for rival, applies in usable.items() if applies}
    for budget in options.budgets:
        accuracy, spent = delivered(run.folder.path, log, rows, budget)
        found |= {f"at {budget:g}": accuracy, f"share of {budget:g} spent on experts": spent / budget}
    if options.outage:
        found |= outage(run, log, rows, options.outage)
    return {key: float(value) for key, value in found.items()} | {"family": run.findings.chosen_family}


def splitting(file, options, rows, seed, folder):
    """The overrides that give one split."""
    if options.own_split:
        return [f"search.seed={seed}"]
    spec = load_space(file)
    table = open_table(locate(spec, file)).table()
    if options.without_test and spec.data.split:
        table = table.filter(pc.not_equal(table[spec.data.split], "test"))
    if rows:
        fitting = np.random.default_rng(seed).permutation(table.num_rows) < rows
        table = table.append_column("subsample", pa.array(np.where(fitting, "train", "test")))
    pq.write_table(table, folder / "table.parquet")
    return [f"data.table={folder / 'table.parquet'}", f"data.split={'subsample' * bool(rows)}", f"data.seed={seed}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--rows", type=int, nargs="+", default=[None])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--budgets", type=float, nargs="+", default=[], help="also give the accuracy at these")
    parser.add_argument("--outage", type=float, metavar="BUDGET")
    parser.add_argument("--own-split", action="store_true")
    parser.add_argument("--without-test", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for file in (file.resolve() for file in options.files):
        for rows in options.rows:
            runs = []
            for seed in range(1000 * options.without_test, 1000 * options.without_test + options.splits):
                with tempfile.TemporaryDirectory() as name:
                    overrides = [*splitting(file, options, rows, seed, Path(name)), *options.set]
                    runs.append(measure(file, overrides, Path(name), options))
            means = {key: 100 * np.mean([run[key] for run in runs]) for key in runs[0] if key != "family"}
            best = max((key for key in means if hasattr(rivals, key)), key=means.get)
            leads = [100 * (run["ours"] - run[best]) for run in runs]
            error = np.std(leads, ddof=1) / len(leads) ** 0.5 if len(leads) > 1 else np.nan
            print(
                f"{file.stem}{f', {rows} rows' * bool(rows)}: {np.mean(leads):+.2f} ± {error:.2f} on {best};",
                ", ".join(f"{key} {mean:.2f}" for key, mean in means.items()),
                " ".join(run["family"] for run in runs),
                flush=True,
            )


if __name__ == "__main__":
    main()
