"""Which number each class gets. Loaded weights are right only if these are the numbers they were trained with."""

import re
from collections.abc import Sequence

import numpy as np

from sweeper import limits, splits
from sweeper.errors import BadInput, hint, listed, quoted
from sweeper.table.cells import Column
from sweeper.table.labels import learn_spelling, plain
from trainers.arrays import Array

UNLABELLED = -1


def number(
    names: Sequence[str], usual: Sequence[str], given: Sequence[str] | None, place: str
) -> tuple[Array, list[str]]:
    """The number of each of `names`, and the classes in order: those `given` by the models file, or else `usual`."""
    classes = list(given or usual)
    limits.require(len(classes), limits.CLASSES, "classes", place, "Merge some.")
    if len(classes) < 2:
        raise BadInput(f"{place}: its only class is {listed(classes)}. Give it images of at least two.")
    spelling = learn_spelling(None, classes)
    position: dict[str, int] = {}
    for index, name in enumerate(classes):
        if not spelling(name):
            raise BadInput(f"{place}: the class {quoted(name)} has a blank name. Rename it.")
        if (first := position.setdefault(spelling(name), index)) != index:
            raise BadInput(
                f"{place}: a sweep would read {quoted(classes[first])} and {quoted(name)} as one class. "
                "Rename one, or if they are one class, list it once under classes."
            )
    for name in names:
        if spelling(name) not in position:
            raise BadInput(f"{place}: its class {quoted(name)} is not listed under classes. {hint(name, classes)}")
    return np.array([position[spelling(name)] for name in names]), classes


def number_column(
    column: Column, stored: Sequence[str] | None, given: Sequence[str] | None, place: str, notes: list[str]
) -> tuple[Array, list[str]]:
    """Each row's class number, or UNLABELLED, and the classes. `stored` are the file's names for 0, 1 and so on."""
    names, index = column.distinct(plain)
    whole = all(re.fullmatch(r"-?[0-9]+", name) for name in names)
    if not whole and not given:
        _refuse_unclear_case(column, names)
    spelling = learn_spelling(None, given) if given else learn_spelling(column, None)
    column.refuse(
        np.array([not spelling(name) for name in names])[index],
        "is not a label. Fill it in, or if it is a class, list it under classes.",
    )
    blank = _mark_of_no_label(names, bool(stored)) if whole else None
    if blank in (given or ()):
        blank = None
    labelled = np.array([name != blank for name in names])
    kept = [name for name in names if name != blank]
    if blank:
        notes.append(
            f"Left out, since {blank} marks a row without a label: {(~labelled[index]).sum():,} rows. "
            "If it is a class, list it under classes."
        )
    usual = sorted(kept, key=int if whole else str)
    if stored and whole and not (given and set(kept) <= set(given)):
        beyond = np.array([name != blank and not 0 <= int(name) < len(stored) for name in names])
        column.refuse(beyond[index], f"is not among 0 to {len(stored) - 1}, the classes that the file names. Mend it.")
        if len(set(map(plain, stored))) == len(stored):
            kept, usual = [stored[int(name)] for name in kept], list(stored)
        else:
            notes.append("The file gives two classes one name, so the classes go by their numbers.")
            usual = [str(label) for label in range(len(stored))]
    numbers = np.full(len(names), UNLABELLED)
    numbers[labelled], classes = number(kept, usual, given, place)
    return numbers[index], classes


def check_splits(
    labels: Array, split: Array, classes: Sequence[str], given: bool, place: str, notes: list[str]
) -> None:
    """Notes the classes that a split lacks, and stops where it seems to name them otherwise than train does."""
    held = {part: {classes[label] for label in np.unique(labels[split == part])} for part in np.unique(split).tolist()}
    train = held.get(splits.TRAIN)
    if not train:
        raise BadInput(f"{place}: none of its labelled images is in a train split. Add one, or drop the splits.")
    for part, own in held.items():
        recased = {name.casefold() for name in own - train} & {name.casefold() for name in train - own}
        if not given and (recased or not own & train):
            raise BadInput(
                f"{place}: {splits.NAMES[part]} has the classes {listed(sorted(own - train), 5)}, and train has "
                f"{listed(sorted(train - own), 5)}. Name the classes alike in every split, and move unlabelled images "
                "away. If these are all classes, list them under classes."
            )
        if lacking := [name for name in classes if name not in own]:
            notes.append(f"The {splits.NAMES[part]} split has no image of {listed(lacking)}.")


def better_order(labels: Array, predicted: Array, classes: Sequence[str]) -> list[str] | None:
    """The order of classes under which a mostly wrong model would be mostly right, if there is one."""
    if (labels == predicted).mean() > 0.75:
        return None
    meant = [int(np.bincount(labels[predicted == output], minlength=1).argmax()) for output in range(len(classes))]
    gain = (np.array(meant)[predicted] == labels).mean() - (predicted == labels).mean()
    return [classes[label] for label in meant] if len(set(meant)) == len(classes) and gain >= 0.25 else None


def _mark_of_no_label(numbers: Sequence[str], named: bool) -> str | None:
    """A lone negative number, such as Hugging Face's -1. Beside only one other, as in -1 and 1, it is a class."""
    negative = [name for name in numbers if name.startswith("-")]
    return negative[0] if len(negative) == 1 and (named or len(numbers) > 2) else None


def _refuse_unclear_case(column: Column, names: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(name.casefold(), name)) != name:
            column.fail(
                f"holds both {quoted(other)} and {quoted(name)}. "
                "List the classes under classes in the models file: both if they differ, else one."
            )
