"""What the benchmarks share: timing whole commands, and tables of any size."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

SWEEP = Path(sys.executable).with_name("sweep")


def timed(*command, cwd, status=0, repeats=1):
    """The median of the seconds that a whole command takes."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
        seconds.append(time.perf_counter() - started)
        if result.returncode != status:
            raise SystemExit(result.stdout[-2000:] + result.stderr[-2000:])
    return float(np.median(seconds))


def ask_each(parent, question):
    """The answers of `parent` and its descendants, without those that have just ended."""
    answers = []
    for process in (parent, *parent.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            answers.append(question(process))
    return answers


def synthetic(folder, rows, features=256, experts=16):
    """A table in which each model's skill depends on the features. Returns its space file."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, features), np.float32)
    skill = x @ random.standard_normal((features, experts + 1), np.float32) / features**0.5 + np.linspace(
        0, 1.5, experts + 1
    )
    right = skill + random.logistic(size=skill.shape) > 0
    columns = {"x": pa.FixedSizeListArray.from_arrays(x.ravel(), features)} | {
        f"m{j}": right[:, j] for j in range(experts + 1)
    }
    pq.write_table(pa.table(columns), folder / "table.parquet", use_dictionary=False)
    listed = "".join(f"  - {{name: m{j}, correct: m{j}, price: {j}}}\n" for j in range(1, experts + 1))
    (folder / "costs.yaml").write_text(
        f"data: {{table: table.parquet, features: [x]}}\npredictor: {{name: m0, correct: m0}}\nexperts:\n{listed}"
    )
    return folder / "costs.yaml"
