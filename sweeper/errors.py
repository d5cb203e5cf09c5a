"""The failures that reach a user as one message, with no traceback."""

import difflib
from collections.abc import Iterable


class SweepError(Exception):
    """The work could not be done. The command ends with status 1."""


class BadInput(SweepError, ValueError):
    """The user must change something. The command ends with status 2."""


def quoted(value: object) -> str:
    """A user's value, short and printable enough for a message."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value)[:200])
    return f'"{text if len(text) <= 80 else text[:77] + "..."}"'


def listed(values: Iterable[object], most: int = 12) -> str:
    values = list(values)
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + more


def hint(given: object, known: Iterable[str]) -> str:
    """The closest of `known` as a question, or failing that all of them."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(str(given).casefold(), by_folded, n=1)
    return f"Did you mean {quoted(by_folded[close[0]])}?" if close else f"Choose from {listed(by_folded.values())}."


def first_line(error: BaseException) -> str:
    """What a library's exception says, without its trail."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
