"""How often a goal holds on new rows, over many simulated tables of 1,500 rows with log-normal prices.

python -m benchmarks.promises [--tables 200] [--trials 256]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
import torch

from tests.promises import promised


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--trials", type=int, default=256)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    results = []
    for seed in range(options.first_seed, options.first_seed + options.tables):
        with tempfile.TemporaryDirectory() as folder:
            results.append(promised(Path(folder), seed, options.trials))
    print(", ".join(f"{key} {mean:.1%}" for key, mean in pd.DataFrame(results).mean().items()))


if __name__ == "__main__":
    main()
