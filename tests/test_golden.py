"""Seeded sweeps give the figures in golden.json, so a change that is meant to move no result cannot do so unseen.

Training is short and nothing is pruned, so another CPU's rounding moves only a few rows. After a change that is meant
to move the results, write the file again with `python -m tests.test_golden`, and read its diff.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

from sweeper import load_router
from tests.helpers import answers, picture, search, space, write

GOLDEN = Path(__file__).with_name("golden.json")
SHORT = ("search={trials: 8, prune: false}", "space.epochs=4", "space.batch_size=32", "goal.budget=1")


def text():
    random = np.random.default_rng(0)
    columns = answers(1000)
    topics = np.where(columns["x"] < 0, "law", "maths")
    return columns | {"x": [f"a {topic} question on w{random.integers(50)} {n}" for n, topic in enumerate(topics)]}


def pixels():
    random, columns = np.random.default_rng(0), answers(400)
    return columns | {"x": [picture(int(x < 0), random, (8, 8)) for x in columns["x"]]}


# A table, what to set, and the tolerance. Pixel routers use bfloat16 only on the CPUs that have it.
SWEEPS = {
    "one call": (answers, [], 0.01),
    "chain": (answers, ["space.max_calls=2"], 0.01),
    "text": (text, [], 0.01),
    "pixels": (pixels, ["space.router=resnet4", "space.lr=0.01", "search.trials=2", "space.beta=0.05"], 0.06),
}


def figures(name, folder):
    make, overrides, _ = SWEEPS[name]
    run = search(write(folder, make(), space()), *SHORT, *overrides)
    routes = load_router(run.folder.path).replay(make())["route"].to_pylist()
    trials = run.folder.in_order()
    return {
        "parameters": [
            " ".join(f"{key}={value}" for key, value in trial.config.parameters().items()) for trial in trials
        ],
        "accuracies": [trial.validation.accuracy for trial in trials],
        "shares deferred": [trial.validation.ratio for trial in trials],
        "aiq": run.summary["aiq"],
        "baselines": {family: baseline["aiq"] for family, baseline in run.summary["baselines"].items()},
        "pick's accuracy": run.summary["pick"]["test"]["deferral_accuracy"],
        "share kept": routes.count("small") / len(routes),
    }


@pytest.mark.parametrize("name", SWEEPS)
def test_a_seeded_sweep_gives_its_golden_figures(name, tmp_path):
    found, golden = figures(name, tmp_path), json.loads(GOLDEN.read_text())[name]
    assert found.pop("parameters") == golden.pop("parameters")
    for key, value in golden.items():
        # A row near a threshold changes who answers far more often than whether the answer is right.
        assert found[key] == pytest.approx(value, abs=SWEEPS[name][2] * (3 if "share" in key else 1)), key


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        GOLDEN.write_text(json.dumps({name: figures(name, Path(scratch, name)) for name in SWEEPS}, indent=1) + "\n")
