"""The images that stage one works on, and which of them the models may see."""

import contextlib
import io
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sweeper import splits
from sweeper.config.models import NAMED_DATASETS, ModelsFile
from sweeper.errors import BadInput, first_line
from sweeper.paths import is_dir
from sweeper.precompute import classes, folders
from sweeper.splits import TEST, TRAIN, VALIDATION
from sweeper.table import images
from sweeper.table.location import shown
from sweeper.table.source import PARQUET, open_table
from trainers.arrays import Array

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.25


@dataclass(frozen=True)
class ImageSet:
    pixels: Array
    labels: Array
    classes: list[str]
    given_split: Array
    notes: list[str]  # What was left out or decided, for the user to read.


def load_images(spec: ModelsFile, file: Path) -> ImageSet:
    place = f"{file}, dataset"
    found = _load(spec, file.parent, place)
    classes.check_splits(found.labels, found.given_split, found.classes, bool(spec.classes), place, found.notes)
    return found


def _load(spec: ModelsFile, home: Path, place: str) -> ImageSet:
    path = home / Path(spec.dataset).expanduser()
    if spec.dataset.lower() in NAMED_DATASETS:
        found = _named(spec.dataset.lower(), home / Path(spec.root).expanduser(), spec, place)
        if spec.image_size in (None, found.pixels.shape[1]):
            return found
        encoded = [images.encode(image) for image in found.pixels]
        return replace(found, pixels=_decoded(encoded, str, spec, found.notes))
    if "://" in spec.dataset or path.suffix.lower() in PARQUET or any(path.glob("*.parquet")):
        return _from_table(spec.dataset if "://" in spec.dataset else str(path), spec, place)
    if is_dir(path):
        return _from_folder(path, spec, place)
    raise BadInput(
        f"{place}: no folder or Parquet file {path}. The data sets known by name are {', '.join(NAMED_DATASETS)}."
    )


def assign_rows(found: ImageSet, spec: ModelsFile) -> tuple[Array, Array]:
    """Which rows the models train on, and each row's split for the router (-1 where it has none)."""
    split = found.given_split.copy()

    def cut(rows: Array, share: float, salt: int) -> Array:
        return rows[splits.deal(rows, [1 - share, share], spec.seed + salt) == 1]

    if not (split == TEST).any():
        split[cut(np.flatnonzero(split == TRAIN), TEST_SHARE, 0)] = TEST
    seen = split == TRAIN
    if not any(model.epochs for model in spec.classifiers().values()):
        held_out = np.flatnonzero(seen)
    else:
        held_out = cut(np.flatnonzero(seen), spec.holdout, 1)
    if not (split == VALIDATION).any():
        split[cut(held_out, VALIDATION_SHARE, 2)] = VALIDATION
    if spec.in_sample:
        return split == TRAIN, split
    seen[held_out] = False
    split[seen] = -1
    return seen, split


def _named(name: str, root: Path, spec: ModelsFile, place: str) -> ImageSet:
    import torchvision

    kind = getattr(torchvision.datasets, NAMED_DATASETS[name])
    parts = [{"split": "train"}, {"split": "test"}] if name == "svhn" else [{"train": True}, {"train": False}]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            train, test = (kind(str(root), download=True, **part) for part in parts)
    except (OSError, RuntimeError) as error:
        raise BadInput(
            f"{place}: {name} is not whole in {root} and could not be downloaded ({first_line(error)}). "
            "Put its official files there, or set root."
        ) from error
    pixels = np.concatenate([train.data, test.data])
    if name == "svhn":
        pixels, labels = pixels.transpose(0, 2, 3, 1), np.concatenate([train.labels, test.labels])
    else:
        labels = np.concatenate([train.targets, test.targets])
    pixels = np.ascontiguousarray(pixels.reshape(*pixels.shape[:3], -1))
    split = np.repeat([TRAIN, TEST], [len(train), len(test)])
    digits = [str(digit) for digit in range(10)]
    numbers, order = classes.number(digits, digits, spec.classes, place)
    return ImageSet(pixels, numbers[labels], order, split, [])


def _from_table(location: str, spec: ModelsFile, place: str) -> ImageSet:
    source = open_table(location, place=place)
    needed = ["image", "label"]
    for name in needed:
        source.find(name, place)
    columns = source.read(needed + ["split"] * source.has("split"))
    notes = ["The splits are those in the names of the files."] if source.split_column else []
    labels, order = classes.number_column(columns["label"], source.class_names("label"), spec.classes, place, notes)
    kept = np.flatnonzero(labels != classes.UNLABELLED)
    if len(kept) < len(labels):
        columns = {name: column.take(kept) for name, column in columns.items()}
    split = splits.read_split(columns["split"]) if "split" in columns else np.full(len(kept), TRAIN)
    return ImageSet(_decoded(*images.encoded_images(columns["image"]), spec, notes), labels[kept], order, split, notes)


def _from_folder(folder: Path, spec: ModelsFile, place: str) -> ImageSet:
    """Its classes are in sorted order, capitals first and 10 before 2, as torchvision's ImageFolder has them."""
    notes: list[str] = []
    try:
        entries = folders.list_images(folder, spec.classes or (), notes)
        encoded = [entry.path.read_bytes() for entry in entries]
    except OSError as error:
        raise BadInput(f"{error.filename}: cannot be read ({error.strerror}). Mend or remove it.") from None
    if not entries and any(folder.rglob("*.parquet")):
        return _from_table(str(folder), spec, place)
    if not entries:
        raise BadInput(" ".join([f"{folder}: holds no images. Give it one folder of images per class.", *notes]))
    names = [entry.label for entry in entries]
    labels, order = classes.number(names, sorted(set(names)), spec.classes, place)
    pixels = _decoded(encoded, lambda index: str(entries[index].path), spec, notes)
    return ImageSet(pixels, labels, order, np.array([entry.split for entry in entries]), notes)


def _decoded(encoded: list[bytes], name: images.Namer, spec: ModelsFile, notes: list[str]) -> Array:
    if not encoded:
        raise BadInput(f"{shown(spec.dataset)}: none of its rows has a label. Give dataset the files that have them.")
    reading = images.learn_reading(encoded, name, spec.image_size)
    for kind, (black, white) in (reading.ranges or {}).items():
        notes.append(
            f"In {kind} images of more than 8 bits, {black:,.10g} is read as black and {white:,.10g} as white."
        )
    pixels = images.decode(encoded, name, reading)
    blank = np.flatnonzero(np.ptp(pixels.reshape(len(pixels), -1), axis=1) == 0).tolist()
    if blank:
        notes.append(f"Images that are one shade of grey all over, as read: {len(blank):,}, such as {name(blank[0])}.")
    return pixels
