"""Writes a simulated log of three LLMs' answers, for docs/llm-example.md. No real model was asked.

python examples/simulate_llm_log.py answers.csv
"""

import csv
import random
import sys
from pathlib import Path

# A kind of question, and how often the small, medium and large model get it right.
KINDS = [
    ("What is {a} plus {b}?", (0.96, 0.98, 0.99)),
    ("Which is larger, {a} or {b}?", (0.94, 0.97, 0.98)),
    ("Write {a} and {b} as Roman numerals.", (0.55, 0.92, 0.96)),
    ("Write a regular expression that matches {a} but not {b}.", (0.45, 0.88, 0.90)),
    ("Prove or refute that {a} squared minus {b} is prime.", (0.15, 0.40, 0.85)),
]


def main(path):
    chance = random.Random(0)
    with Path(path).open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["question", "small_correct", "medium_correct", "large_correct"])
        for _ in range(3000):
            template, skills = chance.choice(KINDS)
            question = template.format(a=chance.randrange(1000), b=chance.randrange(1000))
            log.writerow([question, *("yes" if chance.random() < skill else "no" for skill in skills)])


if __name__ == "__main__":
    main(sys.argv[1])
