"""Deciding when two cells name the same class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Context

import numpy as np

from sweeper.errors import quoted
from sweeper.table.cells import READER_VERSION, Column
from sweeper.table.notation import FLAGS, NOTHING
from trainers.arrays import Array

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,0)([eE][-+]?\d{1,2})?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", re.ASCII)
_PERIODS = (".", "。")
_EXACT = Context(prec=200)
# The labels are a fixed set if at most this share of the rows has a label that no other row has.
LONE_SHARE = 0.02
MOST_LABELS = 200


def is_fixed_set(labels: Array) -> bool:
    """Whether new rows would hardly bring new labels, as they do where answers are free text."""
    counts = np.bincount(labels)
    return bool(len(counts) <= MOST_LABELS and (counts == 1).sum() <= LONE_SHARE * len(labels))


def plain(text: str) -> str:
    """3, 3.0 and 03 as "3", and 1,000 as "1000"."""
    if _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    if len(text) < 100 and _NUMBER.fullmatch(text):
        return format(_EXACT.plus(_EXACT.create_decimal(text.replace(",", "."))).normalize(_EXACT), "f")
    return " ".join(text.split())


def strip_period(text: str) -> str:
    """Return `text` without a closing period. An ellipsis, and a period that is the whole text, are kept."""
    stem = text[:-1].rstrip()
    return stem if text.endswith(_PERIODS) and stem and not stem.endswith(_PERIODS) else text


def folded_label(text: str) -> str:
    return plain(text).casefold()


@dataclass(frozen=True)
class Spelling:
    """Writes each class one way, and no answer as the empty text."""

    keep_case: bool = False
    flags: bool = False
    # Words such as "none" that are classes here, and elsewhere would mean no answer.
    spared: Sequence[str] = ()
    # Codes such as 4.1 and 4.10 that are different classes here, although they are one number.
    codes: Sequence[str] = ()
    # Where the labels are numbers that have names: each name's number.
    numbers: Mapping[str, str] = field(default_factory=dict)
    # Whether an accent or a wide letter is the same however it is encoded. In routers of format 1 it is not.
    normalised: bool = False
    # Whether "oak." is "oak". Routers that were stored without this field tell them apart.
    ignores_period: bool = False

    def __call__(self, text: str) -> str:
        if self.normalised:
            text = unicodedata.normalize("NFKC", text)
        if text in self.codes:
            return text
        if self.ignores_period:
            text = strip_period(text)
        word = folded_label(text)
        if word in self.numbers:
            return self.numbers[word]
        if word in NOTHING and word not in self.spared:
            return ""
        if self.flags:
            return FLAGS.get(word, word)
        return plain(text) if self.keep_case else word


def learn_spelling(
    labels: Column | None,
    classes: Sequence[str] | None,
    class_names: Sequence[str] | None = None,
    reader_version: int = READER_VERSION,
) -> Spelling:
    """How to read these labels, and the answers that are compared with them.

    Letter case, a closing period and the notation of a number tell classes apart only where `classes` lists two that
    differ by that alone. `class_names` are those that the file gives to the labels 0, 1 and so on.
    """
    declared = {*(classes or ()), *(class_names or ())}
    ignores_period = reader_version > 1 and len(set(map(strip_period, declared))) == len(declared)
    if ignores_period and class_names:
        class_names = list(map(strip_period, class_names))
    if classes:
        names = [plain(name) for name in classes]
    elif labels is not None:
        names = labels.distinct(plain)[0]
    else:
        return Spelling(normalised=True, ignores_period=ignores_period)
    if ignores_period:
        names = list(map(strip_period, names))
    words = {name.casefold() for name in names} - {""}
    flags = words <= {*FLAGS, "0", "1"} and len({FLAGS.get(word, word) for word in words}) == 2
    if labels is not None and not classes and not flags:
        _refuse_unclear_case(labels, names)
        _refuse_unclear_codes(labels)
    # "none" is a common class. "NA" or "null" is far more often an empty cell, so only data.classes makes it one.
    spared = words & (set(NOTHING) if classes else {"none"})
    if not classes and all(_NUMBER.fullmatch(word) for word in words - set(NOTHING)):
        spared = set()
    keep_case = bool(classes) and len(words) < len(set(names))
    codes = _one_number(classes or ())
    return Spelling(keep_case, flags, sorted(spared), codes, _numbered(class_names or ()), True, ignores_period)


def _one_number(texts: Sequence[str]) -> list[str]:
    """Those of `texts` that are the same number as another, written differently."""
    numbers = {text: plain(text) for text in texts if _NUMBER.fullmatch(text)}
    spellings = Counter(numbers.values())
    return [text for text, number in numbers.items() if spellings[number] > 1]


def _numbered(class_names: Sequence[str]) -> dict[str, str]:
    """Names that are numbers themselves, or differ only by letter case, could not be told from one another."""
    numbers = {
        folded_label(unicodedata.normalize("NFKC", name)): str(number) for number, name in enumerate(class_names)
    }
    clear = len(numbers) == len(class_names) and not any(_NUMBER.fullmatch(name) for name in numbers)
    return numbers if clear else {}


def _refuse_unclear_codes(labels: Column) -> None:
    """3.0 is 3, but 4.1 and 4.10 may well be two classes."""
    fractions = [text for text in labels.distinct()[0] if "." in plain(text)]
    if codes := _one_number(fractions):
        other = next(text for text in codes[1:] if plain(text) == plain(codes[0]))
        labels.fail(
            f"holds both {quoted(codes[0])} and {quoted(other)}. "
            "List the classes in data.classes, in quotes: both if they differ, else one."
        )


def _refuse_unclear_case(labels: Column, names: list[str]) -> None:
    """ "Cat" is "cat", but "A" and "a" may well be two classes."""
    for letter in names:
        if len(letter) == 1 and letter.isupper() and letter.lower() in names:
            labels.fail(
                f"holds both {quoted(letter)} and {quoted(letter.lower())}. "
                "List the classes in data.classes: both if they differ, else one."
            )
