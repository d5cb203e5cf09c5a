"""What combining answers and chaining calls add to the time of a whole sweep.

    python -m benchmarks.combining [--space FILE]

FILE is swept with and without combined answers. Then three calls among 16 experts are swept on 20,000 made-up rows.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import SWEEP, timed

ROWS, EXPERTS, CLASSES = 20_000, 16, 10


def panel(folder):
    """Each model is good at classes of its own, and more so where it is confident. Returns the space file."""
    random = np.random.default_rng(0)
    label = random.integers(CLASSES, size=ROWS)
    columns = {"label": label}
    for model in range(EXPERTS + 1):
        skill, sure = random.uniform(0.3, 0.6, CLASSES) + 0.01 * model, random.random(ROWS)
        right = random.random(ROWS) < skill[label] + 0.3 * (sure - 0.5)
        columns |= {f"p{model}": np.where(right, label, random.integers(CLASSES, size=ROWS)), f"c{model}": sure}
    pq.write_table(pa.table(columns), folder / "panel.parquet")
    models = [{"name": f"m{j}", "prediction": f"p{j}", "confidence": f"c{j}", "price": j} for j in range(EXPERTS + 1)]
    space = {"data": {"table": "panel.parquet", "label": "label"}, "predictor": models[0], "experts": models[1:]}
    (folder / "panel.yaml").write_text(json.dumps(space))
    return folder / "panel.yaml"


def show(file, *settings):
    with tempfile.TemporaryDirectory() as folder:
        words = [word for setting in settings for word in ("--set", setting)]
        seconds = timed(SWEEP, "--space", file, "--out", "run", *words, cwd=folder)
        aiq = json.loads(Path(folder, "run/summary.json").read_text())["aiq"]
    print(f"{file.stem}, {' '.join(settings)}: {seconds:.1f} s, AIQ {aiq:.2%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--space", type=Path, nargs="+", default=[Path(__file__).parent.parent / "costs.yaml"])
    for file in parser.parse_args().space:
        for answer in ("expert", "combined"):
            show(file.resolve(), "data.folds=5", f"space.answer={answer}")
    with tempfile.TemporaryDirectory() as folder:
        show(panel(Path(folder)), "space.max_calls=3", "space.answer=combined")


if __name__ == "__main__":
    main()
