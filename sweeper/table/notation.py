"""Numbers and lists of numbers, as people and programs write them in text.

What a cell means never depends on the cells around it. The one form with two meanings, such as 1,125, is left for
the caller to settle.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainers.arrays import Array

NOTHING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-")
FLAGS = dict.fromkeys(("true", "yes", "y", "t"), "1") | dict.fromkeys(("false", "no", "n", "f"), "0")
NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$"
# Besides `NOTHING`, what pandas reads as an empty cell.
_ALSO_NOTHING = ("#n/a n/a", "#na", "-nan", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan")
# Text that a reader of CSV files would turn into a number or an empty cell.
RETYPED = "|".join([NUMBER, *(f"^{re.escape(word)}$" for word in (*NOTHING, *_ALSO_NOTHING) if word)])

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SPACES = " \u00a0\u202f\u2009"
_GAPS = f"'\u2019{_SPACES}"
_UNITS = f"$€£¥%{_SPACES}"
_DECIMAL_COMMA = r"^([-+]?\d+),(\d+(e[-+]?\d+)?)$"
_ACCOUNTANTS_MINUS = r"^\((\d+|[\d,]*\.\d+)\)$|^([\d.,]+)-$"
# By each mark that may set thousands apart: the numbers in which it can mean nothing else.
_GROUPED = {
    f"[{_GAPS}]": rf"^[-+]?[1-9]\d{{0,2}}([{_GAPS}]\d{{3}})+([.,]\d+)?$",
    ",": r"^[-+]?[1-9]\d{0,2}((,\d{3}){2,}|(,\d{3})+\.\d+)$",
    r"\.": r"^[-+]?[1-9]\d{0,2}((\.\d{3}){2,}|(\.\d{3})+,\d+)$",
}
# What NumPy and torch print around a list, and around each number in it.
_WRAPPERS = r"(np\.|numpy\.)?(float|int)\d+\(|^(array|tensor)\(|,\s*(dtype|device)=[^\]]*$|[\[\](){}]"
_LIST = r"^((array|tensor)\()?[\[({]([-+\d.,;eE\s\[\]()]|np\.(float|int)\d+|nan|inf)*\d[.\s)\]]*[\])}](.*\))?$"


def parse_numbers(text: pa.Array) -> tuple[Array, Array]:
    """Reads trimmed text such as TRUE, 0,5, 85%, $0.02 or 1 000. A lone comma is taken as decimal.

    Returns float64 numbers, NaN where a cell is empty or unreadable, and which cells are unreadable.
    """
    try:
        return to_numpy(text.cast(pa.float64())), np.zeros(len(text), bool)
    except pa.ArrowInvalid:
        text = pc.utf8_lower(text)
    empty = to_numpy(pc.is_in(text, pa.array(NOTHING, text.type)))
    percent = to_numpy(pc.ends_with(text, "%"))
    flag = pa.array(FLAGS.values(), text.type).take(pc.index_in(text, pa.array(FLAGS, text.type)))
    text = pc.replace_substring(pc.utf8_trim(pc.coalesce(flag, text), _UNITS), "−", "-")
    if _matches(text, "[-)]$").any():
        text = pc.replace_substring_regex(text, _ACCOUNTANTS_MINUS, r"-\1\2")
    for mark, pattern in _GROUPED.items():
        if pc.any(grouped := pc.match_substring_regex(text, pattern)).as_py():
            text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
    text = pc.replace_substring_regex(text, _DECIMAL_COMMA, r"\1.\2")
    readable = pc.match_substring_regex(text, NUMBER)
    numbers = to_numpy(pc.if_else(readable, text, None).cast(pa.float64()))
    return np.where(percent, numbers / 100, numbers), ~to_numpy(readable) & ~empty


def has_full_width_digits(text: pa.Array) -> bool:
    return bool(_matches(text, r"[\x{ff10}-\x{ff19}]").any())


def convert_full_width(text: pa.Array) -> pa.Array:
    """Return `text` with the full-width characters of East Asian keyboards as their ASCII counterparts."""
    return pa.array([cell.translate(_FULL_WIDTH) for cell in text.to_pylist()], text.type)


def or_nothing(text: str) -> str:
    """`text`, or the empty text if it is a word such as NA."""
    return "" if text.casefold() in (*NOTHING, *_ALSO_NOTHING) else text


def may_be_thousands(text: pa.Array, mark: str) -> Array:
    """Which cells read as well with `mark` as a decimal mark as with it setting thousands apart: 1,125 or 1.125."""
    return _matches(text, rf"^\D*[1-9]\d{{0,2}}[{mark}]\d{{3}}\D*$")


def shows_decimal(text: pa.Array, mark: str) -> Array:
    """Which cells are numbers in which `mark` can only be the decimal mark, such as 0,5."""
    number = rf"^[-+−{_UNITS}]*\d+([{_GAPS}]\d{{3}})*[{mark}]\d+([eE][-+]?\d+)?[{_UNITS}]*$"
    return _matches(text, number) & ~may_be_thousands(text, mark)


def looks_like_list(text: pa.Array) -> Array:
    """Which cells hold numbers in brackets."""
    return _matches(text, f"(?s){_LIST}")


def split_lists(text: pa.Array) -> pa.Array:
    """Each cell's items as text, and null for an empty cell.

    Where semicolons or bare spaces part the items, as in [0,5; 0,3], a comma is a decimal mark.
    """
    inside = pc.utf8_trim(text, "[]() \t\r\n")
    if _matches(inside, r"[\[\](){}]").any():
        inside = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, _WRAPPERS, ""))
    decimal_commas = pc.match_substring_regex(inside, r";|\d\s+[-+]?\d")
    if pc.any(decimal_commas).as_py():
        inside = pc.if_else(decimal_commas, pc.replace_substring_regex(inside, r"(\d),(\d)", r"\1.\2"), inside)
    empty = pc.is_in(pc.utf8_lower(inside), pa.array(NOTHING, inside.type))
    return pc.split_pattern_regex(pc.if_else(empty, None, inside), r"\s*[,;]\s*|\s+")


def _matches(text: pa.Array, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(text, pattern))


def to_numpy(values: pa.Array) -> Array:
    return values.to_numpy(zero_copy_only=False)
