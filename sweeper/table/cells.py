"""Reading cells as numbers, grades, lists or text, however they were typed."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.errors import BadInput, quoted
from sweeper.table import notation
from sweeper.table.notation import to_numpy
from trainers.arrays import Array

# The version of the rules by which a table is read. A run stores it, and always reads its table by that version.
READER_VERSION = 2

_normal = partial(unicodedata.normalize, "NFKC")

# The words in which graders say that an answer was right or wrong, besides true and false.
GRADE_WORDS = dict.fromkeys(
    ("pass", "passed", "correct", "right", "success", "ok", "✓", "✔", "✅"), 1.0
) | dict.fromkeys(("fail", "failed", "incorrect", "wrong", "failure", "✗", "✘", "❌"), 0.0)
# A grade may stray this far outside 0 to 1, as graders' scores do.
GRADE_SLACK = 0.25


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_image(kind: pa.DataType) -> bool:
    """Encoded bytes, bare or in the struct that Hugging Face's datasets write."""
    wrapped = pa.types.is_struct(kind) and "bytes" in kind.names
    return wrapped or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


@dataclass(frozen=True)
class Column:
    """Some rows of one column. `rows` are their positions in the file, for messages."""

    source: str
    name: str
    values: pa.Array
    rows: Array
    # Whether 1,125 has a decimal comma. None leaves that to the column's other cells.
    decimal_comma: bool | None = None
    reader_version: int = READER_VERSION

    @cached_property
    def derived(self) -> dict[object, pa.Array]:
        """A place to keep what has been worked out from these cells, and is needed again."""
        return {}

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_large_string(self.values.type) or pa.types.is_string(self.values.type))

    def take(self, indices: Array) -> Self:
        return replace(self, values=self.values.take(indices), rows=self.rows[indices])

    def fail(self, rule: str) -> NoReturn:
        raise BadInput(f"{self.source}, column {quoted(self.name)}: {rule}")

    def refuse(self, bad: Array, rule: str) -> None:
        """Stops at the first row that is `bad`. `rule` continues a sentence that starts with its value."""
        if bad.any():
            at = int(bad.argmax())
            value = self.values[at].as_py()
            shown = "an empty cell" if value is None or value == "" else quoted(value)
            more = f" Rows like it: {bad.sum():,}." if bad.sum() > 1 else ""
            raise BadInput(f"{self.source}, row {self.rows[at] + 1}, column {quoted(self.name)}: {shown} {rule}{more}")

    def content(self) -> bytes:
        """The cells as bytes that do not depend on how the file is cut into batches."""
        values = self.values.flatten() if is_list(self.values.type) else self.values
        if is_image(values.type):
            return b"".join(self.images())
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            exact = values if pa.types.is_floating(values.type) else values.cast(pa.float64(), safe=False)
            return to_numpy(exact).tobytes()
        if pa.types.is_boolean(values.type):  # The same bytes as below, without a call for each cell.
            words = pc.if_else(values, b"True\0", b"False\0").fill_null(b"None\0")
            return bytes(pc.binary_join(pa.ListArray.from_arrays([0, len(words)], words), b"")[0].as_py())
        return "".join(f"{cell}\0" for cell in values.to_pylist()).encode()

    def images(self) -> list[bytes]:
        if not is_image(self.values.type):
            self.fail("must hold encoded images, such as the bytes of PNG or JPEG files.")
        return [(cell["bytes"] if isinstance(cell, dict) else cell) or b"" for cell in self.values.to_pylist()]

    def text(self) -> pa.Array:
        """Trimmed, with an empty cell as the empty text."""
        try:
            text = self.values if self.values.type == pa.large_string() else self.values.cast(pa.large_string())
            return pc.utf8_trim_whitespace(text.fill_null("") if text.null_count else text)
        except pa.ArrowException:
            self.fail(f"holds {self.values.type}, where one plain value per row is needed.")

    def lines(self) -> pa.Array:
        """`text`, the same whichever line ending it was saved with."""
        return pc.replace_substring(self.text(), "\r\n", "\n")

    def normalised(self) -> Self:
        """Text in Unicode's compatibility form, in which an accent or a wide letter is written only one way."""
        text = self.lines()
        is_ascii = not pc.string_is_ascii(text).false_count
        return replace(self, values=text if is_ascii else pa.array(map(_normal, text.to_pylist()), text.type))

    def distinct(self, spell: Callable[[str], str] = str) -> tuple[list[str], Array]:
        """The distinct values as `spell` writes them, and each row's index among those."""
        encoded = self.text().dictionary_encode()
        index: dict[str, int] = {}
        merged = [index.setdefault(spell(text), len(index)) for text in encoded.dictionary.to_pylist()]
        return list(index), np.array(merged, dtype=np.int64)[to_numpy(encoded.indices)]

    def parse_numbers(self) -> tuple[Array, Array]:
        """float64, NaN where empty or unreadable, and which cells are unreadable."""
        kind = self.values.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            return to_numpy(self.values.cast(pa.float64(), safe=False)), np.zeros(len(self.rows), bool)
        numbers, unreadable = notation.parse_numbers(self.text())
        if self.reader_version > 1 and unreadable.any() and notation.has_full_width_digits(self.text()):
            return notation.parse_numbers(notation.convert_full_width(self.text()))
        return numbers, unreadable

    def numbers(self, empty_ok: bool = False) -> Array:
        numbers, unreadable = self.parse_numbers()
        self.refuse(unreadable, "is not a number.")
        if self.is_text and not self.decimal_comma and pc.any(pc.match_substring(self.values, ",")).as_py():
            unclear = notation.may_be_thousands(self.text(), ",")
            if self.decimal_comma is False or not self.shows_decimal_comma():
                self.refuse(unclear, "may hold a decimal comma or a thousands mark. Write it with neither.")
        if not empty_ok:
            self.refuse(~(np.abs(numbers) < np.finfo(np.float32).max), "is not a finite number. Fill it in.")
        return numbers

    def shows_decimal_comma(self) -> bool:
        """Whether some cell is a number like 0,5, whose comma cannot set thousands apart."""
        return self.is_text and bool(notation.shows_decimal(self.text(), ",").any())

    def parse_grades(self) -> tuple[Array, Array]:
        """How right each answer was, NaN where empty or unreadable, and which cells are no grade."""
        grades, unreadable = self.parse_numbers()
        if unreadable.any():
            words, index = self.distinct(lambda text: _normal(text).casefold().removesuffix("."))
            grades = np.where(unreadable, np.array([GRADE_WORDS.get(word, np.nan) for word in words])[index], grades)
        return grades, (unreadable & np.isnan(grades)) | (np.abs(grades - 0.5) > 0.5 + GRADE_SLACK)

    def grades(self) -> Array:
        """How right each answer was, NaN where empty."""
        grades, stray = self.parse_grades()
        self.refuse(
            stray,
            "is not true, false or a grade from 0 to 1. Map each such value in data.grades, as in {C: 1, I: 0}, or to "
            "null if it means that there is no answer.",
        )
        return grades

    def lists(self, width: int | None = None, empty_ok: bool = False) -> Array:
        """float32 [rows, width], NaN where empty. By default, `width` is that of most rows."""
        values = self.values if is_list(self.values.type) else notation.split_lists(self.text())
        lengths = to_numpy(pc.list_value_length(values).fill_null(0))
        filled = lengths > 0
        if not empty_ok:
            self.refuse(~filled, "is not a list of numbers. Fill it in.")
        if width is None:
            width = int(np.bincount(lengths[filled], minlength=1).argmax())
        self.refuse(filled & (lengths != width), f"does not hold {width} numbers, as the other rows do.")
        items = values.flatten()
        if items.type == pa.float32() and filled.all():
            return to_numpy(items).reshape(len(filled), width)
        numbers = Column(self.source, self.name, items, np.repeat(self.rows, lengths), False).numbers(empty_ok=True)
        matrix = np.full((len(filled), width), np.nan, np.float32)
        with np.errstate(over="ignore"):
            matrix[filled] = numbers.reshape(filled.sum(), width)
        return matrix
