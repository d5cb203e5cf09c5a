"""How many epochs each model has done, in a file among the models', so that it reaches a laptop as they do."""

import json
from collections.abc import Mapping
from pathlib import Path

from sweeper import files

NAME = ".progress.json"


def write(models_folder: Path, epochs: Mapping[str, int]) -> None:
    files.write_json(models_folder / NAME, epochs)


def read(models_folder: Path) -> dict[str, int]:
    path = models_folder / NAME
    return json.loads(path.read_bytes()) if path.exists() else {}


def clear(models_folder: Path) -> None:
    (models_folder / NAME).unlink(missing_ok=True)
