"""The CIFAR-10 rows of table 4 for the default router and the pixel router, and the picture in docs/paper.md.

    python benchmarks/paper.py STAGE_ONE_FOLDER --out FOLDER

It resumes, so a second call only prints and draws.
"""

import argparse
import contextlib
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import sweeper
from sweeper.record.folder import RunFolder

GRID = Path(__file__).resolve().parent.parent / "examples/paper/cifar10-table4.yaml"
ROUTERS = {"default": ["space.router=", "space.epochs=", "space.lr=", "space.weight_decay="], "pixel": ["space.seed=0"]}


def grid(name, table, price):
    given = [f"data.table={table}", "data.in_sample=false", f"predictor.price={price}", *ROUTERS[name]]
    sweeper.run(GRID, name, overrides=given, quiet=True)
    folder = RunFolder(Path(name))
    folder.refresh()
    trials = pd.read_parquet(f"{name}/trials.parquet")
    trials["pack seconds"] = [np.diff(trial.times)[0] / 1000 for trial in folder.in_order()]
    trials["accuracy"] = 100 * trials["test/deferral_accuracy"]
    figures = {"accuracy": ["mean", "std"], "test/paper_loss": "mean", "pack seconds": "mean"}
    print(f"\n{name} router\n{trials.groupby(['beta/resnet10', 'n_experts']).agg(figures).round(4).to_string()}")
    return trials


def searched(stage):
    """The default search with the paper's base costs as prices, so that its true deferral loss is equation 1."""
    prices = ["predictor.price=0", *(f"experts.{j}.price={beta}" for j, beta in enumerate((0.30, 0.32, 0.34)))]
    pick = sweeper.run(stage / "costs.yaml", "searched", overrides=[*prices, "goal.error_price=1"], quiet=True)["pick"]
    test = pick["test"]
    print(f"\nthe default search's pick: accuracy {test['deferral_accuracy']:.2%}")
    print(f"its deferral loss: {1 - test['deferral_accuracy'] + test['cost']:.4f}")


def draw(summary, pixel):
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")

    def where(point):
        return point["test"]["cost"], 100 * point["test"]["deferral_accuracy"]

    axes.plot(*zip(*map(where, summary["frontier"]), strict=True), "o-", label="The default sweep's frontier")
    for beta, label, marker in ((0, "no base cost", "^"), (0.3, "the paper's base costs", "v")):
        rows = pixel[pixel["beta/resnet10"] == beta]
        axes.plot(rows["test/cost"], rows["accuracy"], marker, label=f"Pixel routers, {label}")
    for model in summary["models"]:
        axes.plot(*where(model), "s", color="grey")
        axes.annotate(model["model"], where(model), (4, -12), textcoords="offset points", color="grey")
    axes.set(xlabel="Millions of multiply-adds per image, without the router's own", ylabel="Test accuracy, %")
    axes.margins(0.1)
    axes.legend(loc="lower right")
    figure.savefig("pixel-routers.png", dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    stage = options.stage.resolve()
    options.out.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(options.out):
        summary = sweeper.run(stage / "costs.yaml", "sweep", quiet=True)
        predictor = summary["models"][0]["test"]
        print(f"never deferring: accuracy {predictor['deferral_accuracy']:.2%}")
        trials = {name: grid(name, stage / "outputs.parquet", predictor["cost"]) for name in ROUTERS}
        searched(stage)
        draw(summary, trials["pixel"])


if __name__ == "__main__":
    main()
