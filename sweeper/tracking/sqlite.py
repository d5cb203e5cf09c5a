"""A SQLite store: making a new one whole or not at all, and writing to one quickly."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from mlflow import MlflowClient
from sqlalchemy import Engine, event

# A write-ahead log needs shared memory, which a network file system cannot give.
LOCAL_FILE_SYSTEMS = {"apfs", "btrfs", "ext3", "ext4", "f2fs", "hfs", "overlay", "tmpfs", "xfs", "zfs"}
PAGES_IN_THE_LOG = 20_000


def create_tables(path: Path) -> None:
    """Writes MLflow's tables to `path` in one transaction.

    MLflow makes them in dozens of steps, and cannot carry on if a kill or a full disk stops it between two. So it
    makes them in memory, which is also quicker.
    """
    in_memory = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
    with closing(sqlite3.connect(in_memory, uri=True)) as draft, closing(sqlite3.connect(path)) as database:
        MlflowClient(f"sqlite:///{in_memory}&uri=true")
        is_new = database.execute("PRAGMA page_count").fetchone() == (0,)
        if is_new and _file_system(path) in LOCAL_FILE_SYSTEMS:
            database.execute("PRAGMA journal_mode = WAL")
        database.executescript("\n".join(draft.iterdump()))


@contextmanager
def quick_commits() -> Iterator[None]:
    """Keeps a store that has a write-ahead log from waiting for the disk, five times a run. Changes no journal mode.

    A power cut may then cost the last commits, which the run folder restores, but cannot damage the database.
    """
    opened: list[sqlite3.Connection] = []

    @event.listens_for(Engine, "connect")
    def on_connect(connection: object, record: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            with suppress(sqlite3.Error):
                if connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                    connection.execute("PRAGMA synchronous = NORMAL")
                    connection.execute(f"PRAGMA wal_autocheckpoint = {PAGES_IN_THE_LOG}")
                    opened.append(connection)

    try:
        yield
    finally:
        for connection in opened:
            with suppress(sqlite3.Error), closing(connection):
                connection.execute("PRAGMA wal_checkpoint")  # Back to one file that can be copied.


def _file_system(path: Path) -> str:
    mounts = {m.mountpoint: m.fstype for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)}
    return mounts[max(mounts, key=len)] if mounts else ""
