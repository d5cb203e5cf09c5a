"""Writing files so that a crash or a full disk leaves the old one or the new one, never half of one."""

import glob
import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sweeper.errors import BadInput, SweepError, first_line
from sweeper.paths import exists

UNFINISHED = ".unfinished"
LOCK = ".lock"
# Matches the temporary files of `replacing` and their locks.
TEMPORARY_FILE_PATTERN = f".*{UNFINISHED}*"
# A file name holds 255 bytes, including the suffix.
MAX_SIBLING_NAME_BYTES = 200


@contextmanager
def replacing(path: Path, rename_guard: AbstractContextManager[object] | None = None) -> Iterator[Path]:
    """Yield a temporary path of this writer's own, and rename it to `path` once it is complete and on disk.

    Args:
        path: The file to create or replace.
        rename_guard: Is entered around the rename. If it raises, `path` stays as it is.
    """
    temporary_path = get_hidden_sibling(path, f".{secrets.token_hex(8)}{UNFINISHED}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        prefix = glob.escape(get_hidden_sibling(path, "").name)
        remove_stale_temporary_files(path.parent.glob(prefix + TEMPORARY_FILE_PATTERN))
        with lock_file(temporary_path.with_name(temporary_path.name + LOCK)):
            try:
                yield temporary_path
                with temporary_path.open("rb") as written:
                    os.fsync(written.fileno())
                with rename_guard or nullcontext():
                    temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise SweepError(
            f"{path}: cannot write it ({error.strerror or first_line(error)}). "
            "Finished work is kept: mend that and run the same command again."
        ) from error


def get_hidden_sibling(path: Path, suffix: str) -> Path:
    """Return `.NAME` + `suffix` in the directory of `path`. A name too long for that is replaced by its hash."""
    encoded_name = os.fsencode(path.name)
    name = path.name if len(encoded_name) <= MAX_SIBLING_NAME_BYTES else hashlib.sha256(encoded_name).hexdigest()
    return path.with_name(f".{name}{suffix}")


@contextmanager
def lock_file(lock_path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold an exclusive lock on `lock_path`, which exists only meanwhile. Raise Timeout after `timeout` seconds."""
    with FileLock(lock_path, timeout=timeout):
        try:
            yield
        finally:
            with suppress(OSError):
                lock_path.unlink()


def remove_stale_temporary_files(candidates: Iterable[Path]) -> None:
    """Delete those of `candidates` that are temporary files of `replacing`, or their locks, and have no live writer."""
    for candidate in list(candidates):
        temporary_path = candidate.with_name(candidate.name.removesuffix(LOCK))
        if temporary_path.name.endswith(UNFINISHED):
            with suppress(OSError), lock_file(temporary_path.with_name(temporary_path.name + LOCK), timeout=0):
                temporary_path.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def read_json[Stored](path: Path, newest_format: int, build: Callable[..., Stored]) -> Stored:
    """One of our own files, whose `format` this release must know. `build` takes its keys."""
    try:
        content = json.loads(path.read_bytes())
        if content["format"] <= newest_format:
            return build(**content)
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path}: damaged ({first_line(error)}). Restore it, or start a new folder.") from error
    raise BadInput(
        f"{path}: written in format {content['format']}, and this release reads up to {newest_format}. "
        "Upgrade defer-sweep."
    )


def require_ours(folder: Path, marker: str) -> None:
    """`folder` must be new, empty, or ours as shown by the file `marker`."""
    taken = exists(folder) and (not folder.is_dir() or any(folder.glob("[!.]*")))
    if taken and not exists(folder / marker):
        raise BadInput(f"{folder}: already holds something else. Give --out a new or empty folder.")


@contextmanager
def owning(folder: Path, marker: str) -> Iterator[None]:
    """Sole use of a folder that is ours to write to."""
    require_ours(folder, marker)
    lock = FileLock(folder / LOCK, timeout=0.5)
    try:
        lock.acquire()
    except Timeout:
        raise BadInput(f"{folder}: another sweep is using it. Wait for it, or give another --out.") from None
    try:
        remove_stale_temporary_files(folder.rglob(TEMPORARY_FILE_PATTERN))
        yield
    finally:
        lock.release()


def in_use(folder: Path) -> bool:
    try:
        with FileLock(folder / LOCK, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # A read-only folder cannot be locked, nor be in use.
        return False


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the content of `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def safe_name(name: str) -> str:
    """Any text as one file name."""
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "unnamed"
