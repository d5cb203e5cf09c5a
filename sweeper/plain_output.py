"""Console output that cannot control the terminal. It does not import rich, which `sweep --help` must not wait for."""

import re

import click

# C0 and C1 controls other than tab and newline, line separators, bidirectional overrides, and lone surrogates.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    r"""Return `text` with each control character replaced by its Python escape sequence.

    >>> print(escape_control_characters("\x1b[2Jred\r"))
    \x1b[2Jred\r
    """
    return CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def print_line(text: str, err: bool = False) -> None:
    """Print `text` with its control characters escaped, to standard error if `err` is true."""
    click.echo(escape_control_characters(text), err=err)
