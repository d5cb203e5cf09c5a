"""Where `sweep route` may write: never over or into anything of the user's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sweeper import files
from sweeper.errors import BadInput
from sweeper.paths import exists
from sweeper.record.folder import MANIFEST
from sweeper.table.location import local_path
from sweeper.table.source import CSV, JSON_LINES, PARQUET

# A hidden file beside each output lists its checksum, since CSV and JSON have no room for one.
CHECKSUM_SUFFIX = ".route-checksum"


class OutputState(NamedTuple):
    """Identifies one version of an output file."""

    inode: int
    modification_time_ns: int
    checksum: str


def require_free(out: Path, location: str, router_folder: Path | None) -> OutputState | None:
    """Check that `out` is a new file or an unedited output, and return its state, or None if it is new.

    It must also be no part of the table at `location`, or of the table of a sweep near `router_folder`.
    """
    if out.suffix.lower() not in PARQUET + CSV + JSON_LINES:
        raise BadInput(f"--out {out}: end its name in .parquet, .csv, .tsv, .jsonl or .json.")
    if len(out.parts) > 1 and out.parts[0].endswith(":"):
        raise BadInput("--out: is a URI, and only a file on this machine can be written. Give a path.")
    for table, role in [(location, "the table being read"), *_swept_tables(router_folder)]:
        if (path := local_path(table)) and path.exists():
            if out.exists() and out.samefile(path):
                raise BadInput(f"--out {out}: that is {role}. Give another name.")
            folders = [*out.resolve().parents, *(out.parent.resolve() / out.name).parents]
            if any(folder.exists() and folder.samefile(path) for folder in folders):
                raise BadInput(f"--out {out}: lies inside {path}, which is {role}. Give a name outside that folder.")
    if not (exists(out) or out.is_symlink()):
        return None
    recorded_checksums = _read_checksums(out)
    if recorded_checksums and (state := _read_state(out)) and state.checksum in recorded_checksums:
        return state
    raise BadInput(
        f"--out {out}: already exists, and is not a file as `sweep route` leaves it. "
        "Give another name, or move that file away first."
    )


@contextmanager
def replace_output(out: Path, initial_state: OutputState | None) -> Iterator[Path]:
    """Yield a temporary path that then replaces `out`, unless `out` has changed since `require_free` checked it.

    Args:
        out: The output file.
        initial_state: What `require_free` returned for `out`.
    """

    @contextmanager
    def guard_rename() -> Iterator[None]:
        checksums = [files.compute_checksum(temporary_path)]
        with files.lock_file(files.get_hidden_sibling(out, files.LOCK)):
            if (state := _read_state(out)) not in (None, initial_state):
                raise BadInput(
                    f"--out {out}: another command or program wrote it while this one was routing, so it is left as "
                    "it is. Give another name."
                )
            # Both versions are listed before the rename, so that a crash leaves neither unrecognised.
            checksums += [state.checksum] if state else []
            files.write(files.get_hidden_sibling(out, CHECKSUM_SUFFIX), "\n".join(checksums) + "\n")
            yield

    with files.replacing(out, guard_rename()) as temporary_path:
        yield temporary_path


def _read_state(out: Path) -> OutputState | None:
    """Return the state of `out`, or None if it is not a regular file."""
    if not out.is_file():
        return None
    status = out.stat()
    return OutputState(status.st_ino, status.st_mtime_ns, files.compute_checksum(out))


def _read_checksums(out: Path) -> list[str]:
    """Return the checksums that were recorded for `out`."""
    with suppress(OSError, ValueError):
        return files.get_hidden_sibling(out, CHECKSUM_SUFFIX).read_text().split()
    return []


def _swept_tables(router_folder: Path | None) -> Iterator[tuple[str, str]]:
    """The table of the router's run and of the runs near it, since an exported router does not name its own."""
    if router_folder is None:
        return
    beside = router_folder.resolve().parent
    for run in [router_folder, beside, *beside.glob("*/"), *beside.glob("runs/*/"), *Path("runs").glob("*/")]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            yield str(json.loads((run / MANIFEST).read_bytes())["table"]), f"the table of the sweep in {run}"
