"""Asking what lies at a path.

`Path.exists` and its kin say "nothing" where they may not look. These raise `PermissionError` there, so that what
cannot be read is never taken for missing.
"""

import stat
from pathlib import Path


def exists(path: Path) -> bool:
    return bool(_mode(path))


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path))


def is_dir(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path))


def _mode(path: Path) -> int:
    """0 where the path leads to nothing."""
    try:
        return path.stat().st_mode
    except PermissionError:
        raise
    except (OSError, ValueError):
        return 0
