"""Writes a simulated log of a fraud team: python simulate_team_log.py reviews.csv

A model flags each payment, and one or two of three reviewers look at it. Ana is best with cards and Ben with
transfers. The log has a line for each payment and each answer.
"""

import csv
import sys
from pathlib import Path

import numpy as np

SKILL = {
    "ana": {"card": 0.97, "transfer": 0.8},
    "ben": {"card": 0.8, "transfer": 0.97},
    "cai": {"card": 0.88, "transfer": 0.88},
}

random = np.random.default_rng(0)
with Path(sys.argv[1]).open("w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["payment_id", "kind", "region", "label", "model", "prediction", "confidence"])
    for payment in range(6000):
        kind, region, risk = random.choice(["card", "transfer"]), random.choice(["north", "south"]), random.normal()
        fraud = risk + random.logistic(scale=0.4) > 1.6
        row = [payment, kind, region, "fraud" if fraud else "fine"]
        writer.writerow([*row, "detector", "fraud" if risk > 1.6 else "fine", round(abs(risk - 1.6), 3)])
        for reviewer in random.choice(list(SKILL), random.integers(1, 3), replace=False):
            says_fraud = fraud == (random.random() < SKILL[reviewer][kind])
            writer.writerow([*row, reviewer, "fraud" if says_fraud else "fine", ""])
