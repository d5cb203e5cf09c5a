"""A folder of images: which files count, and the class and split that each one's path gives."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from sweeper import splits
from sweeper.errors import BadInput, listed, quoted
from sweeper.paths import is_dir
from sweeper.table import images

SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".mpo", ".png", ".apng", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm", ".pnm", ".avif"),
}
HIDDEN = (".", "__MACOSX", "__pycache__")
# A split's word among those that often go with it, as in training_set, seg_test, TrainImages or val2017.
_FILLER = r"(?:[\W_\d]|seg|set|split|data|images?|imgs?)*"
_SPLIT_FOLDER = re.compile(rf"{_FILLER}({'|'.join(splits.SPELLINGS)}){_FILLER}")
LIST_THEM = "list the classes under classes in the models file"


@dataclass(frozen=True)
class Entry:
    path: Path
    label: str
    split: int


def list_images(folder: Path, classes: Collection[str], notes: list[str]) -> list[Entry]:
    """The labelled images, in the order of their paths. What is left out is added to `notes`.

    `classes` are those that the models file lists. A folder named there is a class, whatever else it looks like.
    """
    paths = _image_paths(folder, notes)
    for path in paths:
        if len(path.parts) == 1:
            raise BadInput(f"{folder / path}: lies in no class's folder. Move it into one.")
    # Each top folder with images, and the folders within it that have some.
    within: dict[str, set[str]] = {}
    for path in paths:
        within.setdefault(path.parts[0], set()).update(path.parts[1:-1][:1])
    unlisted = {top: inner for top, inner in within.items() if top not in classes}
    if any(inner and _split_of(top) is not None for top, inner in unlisted.items()):
        return _in_splits(folder, paths, within, notes)
    _refuse_unclear_classes(folder, unlisted, len(within))
    deeper = [path for path in paths if len(path.parts) > 2]
    _note(notes, "Images in deeper folders, which take the class of their top folder", deeper)
    return [Entry(folder / path, path.parts[0], splits.TRAIN) for path in paths]


def _split_of(name: str) -> int | None:
    match = _SPLIT_FOLDER.fullmatch(name.casefold())
    return splits.SPELLINGS[match[1]] if match else None


def _in_splits(folder: Path, paths: Sequence[Path], tops: Collection[str], notes: list[str]) -> list[Entry]:
    split: dict[str, int] = {}
    for top in tops:
        if (named := _split_of(top)) is None:
            raise BadInput(
                f"{folder / top}: is not named after a split, though a folder beside it is. Name it train, val or "
                f"test, or move it away. If these folders are all classes, {LIST_THEM}."
            )
        split[top] = named
    _note(notes, "Left out, since they lie in no class's folder", [path for path in paths if len(path.parts) == 2])
    return [Entry(folder / path, path.parts[1], split[path.parts[0]]) for path in paths if len(path.parts) > 2]


def _refuse_unclear_classes(folder: Path, within: dict[str, set[str]], tops: int) -> None:
    """Stops where the top folders, which would be the classes, may well be something else."""
    for top, inner in within.items():
        if tops == 1 and inner:
            raise BadInput(f"{folder}: its only folder of images is {quoted(top)}. Set dataset to that folder.")
        if _split_of(top) is not None and top.casefold() != "train":  # A train is a common class.
            raise BadInput(
                f"{folder / top}: is named like a split, but holds no folder per class. Sort its images into "
                f"classes, or move it away. If it is a class, {LIST_THEM}."
            )
    for one, other in combinations([top for top, inner in within.items() if len(inner) > 1], 2):
        if len(shared := within[one] & within[other]) > 1:
            raise BadInput(
                f"{folder}: {quoted(one)} and {quoted(other)} both hold the folders {listed(sorted(shared), 3)}, so "
                "it is unclear which are the classes. Arrange the images as train/CLASS, val/CLASS and test/CLASS. "
                f"If the top folders are the classes, {LIST_THEM}."
            )


def _image_paths(folder: Path, notes: list[str]) -> list[Path]:
    """Relative to `folder`. A file with an image's suffix counts even if it is damaged, so that it gets refused."""
    found, hidden, empty, others = [], [], [], []
    for path in _walk(folder, ()):
        relative = path.relative_to(folder)
        if path.name.startswith(HIDDEN):
            hidden.append(relative)
        elif is_dir(path):
            empty.append(relative)
        elif path.suffix.lower() in SUFFIXES or images.is_image_file(path):
            found.append(relative)
        else:
            others.append(relative)
    _note(notes, "Left out, since they are hidden", hidden)
    _note(notes, "Left out, since they are empty folders", empty)
    _note(notes, f"Left out, since they are not {images.FORMAT_NAMES}", others)
    return found


def _walk(folder: Path, above: tuple[str, ...]) -> Iterator[Path]:
    """Files, empty folders and hidden folders, in order. Links are followed, as ImageFolder follows them."""
    real = os.path.realpath(folder)
    if real in above:
        raise BadInput(f"{folder}: is a link to a folder that holds it. Remove the link.")
    paths = sorted(folder.iterdir())
    if above and not paths:
        yield folder
    for path in paths:
        if is_dir(path) and not path.name.startswith(HIDDEN):
            yield from _walk(path, (*above, real))
        else:
            yield path


def _note(notes: list[str], what: str, paths: Sequence[Path]) -> None:
    """Counts `paths`, with an example of each suffix."""
    if paths:
        examples = {path.suffix.lower(): path for path in reversed(paths)}
        notes.append(f"{what}: {len(paths):,}, such as {listed(sorted(examples.values())[:5])}.")
