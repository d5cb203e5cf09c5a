"""Finding a CSV file's separator and header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from sweeper.errors import BadInput, listed
from sweeper.table.nested import folded_name
from sweeper.table.notation import NOTHING

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 60
LONGEST_ROW = 2**24
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
NUMERAL = re.compile(r"[-+$]?\d*[.,]?\d+(e[-+]?\d+)?%?", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """One of a file's first rows. `start` and `end` are its place in the text."""

    written: list[str]
    cells: list[str]  # Without stray spaces.
    start: int
    end: int


@dataclass(frozen=True)
class Layout:
    """A file's first rows under one separator, and which of them is the header."""

    separator: str
    rows: list[Row]
    at: int
    # Higher is likelier: the wanted names in its header, whether it has several columns, the rows of the usual
    # width, and the header's width.
    fit: tuple[int, ...]

    @property
    def header(self) -> Row:
        return self.rows[self.at]

    @property
    def names(self) -> list[str]:
        """The columns' names. promptfoo repeats some after each "[provider] prompt", and they get the provider's."""
        cells, counts = self.header.cells, Counter(self.header.cells)
        opened = [found[1] if (found := re.match(r"\[(.+?)\](\s|$)", cell)) else "" for cell in cells]
        # One provider may be tried with several prompts, and then only the whole cell tells the blocks apart.
        opened = [cell if one and opened.count(one) > 1 else one for cell, one in zip(cells, opened, strict=True)]
        return [
            f"{provider} {cell}" if provider and cell and not own and counts[cell] > 1 else cell
            for cell, own, provider in zip(cells, opened, _carried_on(opened), strict=True)
        ]


def find_layout(text: str, name: str, wanted: Collection[str]) -> Layout:
    """The separator and the header are those that show most of `wanted`."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    asked = {folded_name(column) for column in wanted}
    layouts = [_layout(separator, rows, asked) for separator in SEPARATORS if (rows := _first_rows(text, separator))]
    if not layouts:
        raise BadInput(f"{name}: holds no rows.")
    layout = max(layouts, key=lambda found: found.fit)
    _refuse_two_rows(layout, name, asked)
    return layout


def _first_rows(text: str, separator: str) -> list[Row]:
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in LINE.finditer(text, 0, LONGEST_ROW):
            end = line.end()
            yield line[0]

    def filled() -> Iterator[Row]:
        start = 0
        for written in csv.reader(lines(), delimiter=separator):
            if any(cells := [cell.strip() for cell in written]):
                yield Row(written, cells, start, end)
            start = end

    return list(islice(filled(), SAMPLE_ROWS))


def _layout(separator: str, rows: list[Row], asked: set[str]) -> Layout:
    agreeing, width = max((count, width) for width, count in Counter(len(row.cells) for row in rows).items())
    shown = [len(asked.intersection(map(str.casefold, row.cells))) for row in rows]
    # A title fills few cells. A header fills all, but for the first where pandas wrote its index.
    filled = [sum(map(bool, row.cells[1:])) + 1 for row in rows]
    at = max(range(len(rows)), key=lambda n: (shown[n], filled[n] * (len(rows[n].cells) == width)))
    if at and _is_data(rows[at], rows[at + 1 :]) and not _heads_numbers(rows[at], rows[at + 1 :]):
        # The header is then longer or shorter than the rows, or leaves some of its cells empty.
        above = [n for n in range(at) if shown[n] == shown[at] and 2 * filled[n] > width and filled[n] > 1]
        at = max((n for n in above if not _is_data(rows[n], rows[n + 1 :])), key=filled.__getitem__, default=at)
    cells = len(rows[at].cells)
    return Layout(separator, rows, at, (shown[at], cells > 1, agreeing * (cells > 1), cells))


def _is_data(row: Row, others: Sequence[Row]) -> bool:
    """Whether it holds a number, or a value that another row has in the same column. A header seldom does."""
    return any(
        NUMERAL.fullmatch(cell) or any(other.cells[at : at + 1] == [cell] for other in others if other is not row)
        for at, cell in enumerate(row.cells)
        if cell
    )


def _heads_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Whether it has a name above a column of numbers, as a header does even if its other names are 0, 1 and 2."""
    columns = zip(row.cells, *(other.cells for other in below), strict=False)
    return any(
        rest and folded_name(name) not in NOTHING and not NUMERAL.fullmatch(name) and all(map(NUMERAL.fullmatch, rest))
        for name, *rest in columns
    )


def _refuse_two_rows(layout: Layout, name: str, asked: set[str]) -> None:
    """pandas writes such a header for a pivot table, and a spreadsheet for merged cells."""
    counts = Counter(folded_name(column) for column in layout.names if column)
    usable = bool(asked) and all(counts[column] == 1 for column in asked)
    for top in range(max(layout.at - 2, 0), min(layout.at + 1, len(layout.rows) - 2)):
        upper, lower, *below = layout.rows[top:]
        if len(upper.cells) != len(lower.cells):
            continue
        # Names repeat across the columns, and only the two rows together tell them apart.
        pairs = set(zip(_carried_on(upper.cells), lower.cells, strict=True))
        grouped = len(pairs) == len(upper.cells) and (_repeats(upper) or (top < layout.at and _repeats(lower)))
        if _names_the_index(upper, lower, below):
            found = _repeats(upper) or _is_header(lower, below[1:])
        else:
            found = grouped and _is_header(lower, below) and not (usable and top < layout.at)
        if found:
            raise BadInput(
                f"{name}: its header takes two rows, {listed(upper.cells, 5)} and {listed(lower.cells, 5)}. Join them "
                'into one row, with names such as "small_correct". In pandas: df.columns = df.columns.map("_".join).'
            )


def _names_the_index(upper: Row, lower: Row, below: Sequence[Row]) -> bool:
    """Whether the next row holds only the index's name, as pandas writes it below a header of two rows."""
    names = below[0].cells
    alone = not any(cell for cell, above in zip(names[1:], upper.cells[1:], strict=False) if above)
    return (
        alone
        and len(names) == len(upper.cells) > 1
        and all(upper.cells[-1:] + lower.cells[-1:])
        and not _is_data(below[0], below)
    )


def _is_header(row: Row, below: Sequence[Row]) -> bool:
    """Whether it differs from all the rows below it as a header does."""
    return bool(below) and not _is_data(row, below) and all(_is_data(other, below) for other in below)


def _repeats(row: Row) -> bool:
    filled = list(filter(None, row.cells))
    return len(set(filled)) < len(filled)


def _carried_on(cells: Sequence[str]) -> list[str]:
    """Each cell, or where it is empty, the last filled one before it."""
    last = ""
    return [last := cell or last for cell in cells]
