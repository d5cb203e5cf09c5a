"""Quotes that a CSV parser would misread in silence, by dropping them or by joining rows into one cell."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.errors import BadInput, quoted
from sweeper.table.formats.csv_header import Layout

INSIDE = r'(?:[^"]++|"")*+'
INSIDE_ONE_LINE = r'(?:[^"\r\n]++|"")*+'
BACKSLASH = (
    'writes a quote inside a quoted cell as \\", where CSV needs "". Save the file with doubled quotes: in Spark '
    'with option("escape", \'"\'), and in R with qmethod = "double".'
)
STRAY = 'Remove that quote, or put quotes around the whole cell and write each quote inside it as "".'


def quotes_enclose(text: str, body: bytes, name: str, layout: Layout) -> bool:
    """Whether quotes enclose cells, as in CSV, or are plain characters, as in a TSV file that was never quoted.

    `body` is the text below the header, encoded.
    """
    if b'"' not in body or _plainly_sound(body, layout.separator):
        return True
    spanning = _skip(text, layout.header.end, layout.separator, INSIDE_ONE_LINE)
    broken = _skip(text, spanning, layout.separator, INSIDE)
    at = broken if broken < len(text) else _joining_rows(text, spanning, layout)
    if at == len(text):
        return True
    cell = text[at : _closed_at(text, at)]
    backslash = '\\"' in cell
    if not backslash and _never_quoted(text, layout):
        return False
    if backslash:
        cause = BACKSLASH
    elif not re.fullmatch(f'"{INSIDE}"', cell):
        cause = f"opens a quote that is never closed. {STRAY}"
    elif lines := len(re.findall(r"\r\n?|\n", cell)):
        cause = f"opens a quote that runs on for {lines:,} more lines, which would become one cell. {STRAY}"
        cause += " If it is one cell, save the table as Parquet." * (broken == len(text))
    else:
        cause = f"goes on after its closing quote. {STRAY}"
    shown = re.split(r"[\r\n]", text[at : at + 200])[0]
    raise BadInput(f"{name}, row {_row_of(text, at, layout)}: the cell that starts {quoted(shown)} {cause}")


def _plainly_sound(body: bytes, separator: str) -> bool:
    """Whether each quoted cell is closed at its end, on its own line. Arrow checks this far faster than `re` can."""
    edge = rf"\x{ord(separator):02x}\r\n"
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{edge}][^{edge}]*)?'
    ends = pa.py_buffer(np.array([0, len(body)], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(body)])
    return pc.match_substring_regex(whole, rf"\A{cell}(?:[{edge}]{cell})*\z")[0].as_py()


def _skip(text: str, at: int, separator: str, inside: str) -> int:
    """Where the first cell from `at` on begins that opens with a quote but is not `inside` between two quotes."""
    edge = re.escape(separator) + r"\r\n"
    sound = re.compile(rf'(?:[^"]++|(?<=[^{edge}])"|"{inside}" *+(?![^{edge}\x1a]))*+').match(text, at)
    return sound.end() if sound else at


def _closed_at(text: str, at: int) -> int:
    """Where the quoted text that begins at `at` ends, for a parser."""
    found = re.compile(f'"{INSIDE}"?').match(text, at)
    return found.end() if found else at


def _joining_rows(text: str, first: int, layout: Layout) -> int:
    """`first`, if every quoted cell of several lines is made of whole rows. Else the end of the text.

    Two stray quotes, one at a cell's start and one at a later cell's end, make valid CSV of the rows between them.
    """
    at = first
    while at < len(text):
        end = _closed_at(text, at)
        start = text.rfind("\n", 0, at) + 1
        stop = found if (found := text.find("\n", end)) >= 0 else len(text)
        prose = layout.separator != "\t" and f"{layout.separator} " in text[at:end]
        if prose or not _whole_rows(text[start:stop], layout):
            return len(text)
        at = _skip(text, end, layout.separator, INSIDE_ONE_LINE)
    return first


def _whole_rows(lines: str, layout: Layout) -> bool:
    """Whether each line has as many cells as the header, with quotes taken as plain characters."""
    marks = len(layout.header.cells) - 1
    return marks > 0 and all(line.count(layout.separator) == marks for line in lines.split("\n") if line.strip())


def _never_quoted(text: str, layout: Layout) -> bool:
    """Many programs write TSV with no quoting at all. One that does quote doubles the quotes inside a cell."""
    header = layout.header
    if layout.separator != "\t" or '""' in text or '"' in text[header.start : header.end]:
        return False
    return _whole_rows(text[header.end :], layout)


def _row_of(text: str, at: int, layout: Layout) -> int:
    """The row in which `at` lies, counted from 1 below the header and without the empty ones."""
    separator = re.escape(layout.separator)
    above = re.sub(rf'(?<![^{separator}\r\n])"{INSIDE}"', "x", text[layout.header.end : at])
    *lines, _ = re.split(r"[\r\n]", above)
    return 1 + sum(bool(line.replace(layout.separator, "").strip()) for line in lines)
