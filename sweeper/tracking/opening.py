"""Opening the store. MLflow would migrate an older database as it opens it, so this looks first."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.store import db_migrations
from mlflow.version import VERSION

from sweeper.errors import SweepError
from sweeper.tracking.sqlite import create_tables
from sweeper.tracking.store import shell_uri, shown_uri, tracking_uri

DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
USE_ANOTHER = "set MLFLOW_TRACKING_URI to another store, such as sqlite:///sweeps.db"


class OtherSchema(SweepError):
    """The database is not of the installed MLflow's schema. Trying again cannot help."""


@dataclass(frozen=True)
class OpenStore:
    client: MlflowClient
    # Whether this process writes to the database itself. Otherwise a server does, and decides where artifacts go.
    is_direct: bool
    sqlite_file: Path | None = None


def open_store() -> OpenStore:
    """Returns the store of MLFLOW_TRACKING_URI, made if it is new. Raises OtherSchema rather than migrate it."""
    uri = tracking_uri()
    is_direct = uri.startswith(DATABASES)
    name = hashlib.sha256(f"{os.getuid()} {shown_uri()}".encode()).hexdigest()[:16]
    with FileLock(Path(tempfile.gettempdir()) / f"mlflow-{name}.lock"):  # Two sweeps may both find it new.
        sqlite_file = _prepare_database(sqlalchemy.make_url(uri)) if is_direct else None
        # MLFLOW_REGISTRY_URI may name another database, which has not been looked at.
        return OpenStore(MlflowClient(uri, registry_uri=uri), is_direct, sqlite_file)


def _prepare_database(url: sqlalchemy.URL) -> Path | None:
    """Returns its file, if it has one. Raises at once if it is out of reach, where MLflow would try for minutes."""
    is_sqlite = url.get_backend_name() == "sqlite"
    if is_sqlite and url.database and "uri" not in url.query:
        Path(url.database).parent.mkdir(parents=True, exist_ok=True)
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as database:
        revisions = MigrationContext.configure(database).get_current_heads()
        has_tables = sqlalchemy.inspect(database).has_table("experiments")
        in_use = has_tables and database.exec_driver_sql("SELECT 1 FROM experiments").first() is not None
        file = database.exec_driver_sql("PRAGMA database_list").all()[0].file if is_sqlite else None
    if revisions or in_use:
        _require_current(set(revisions), in_use)
    elif file and not has_tables:
        create_tables(Path(file))
    return Path(file).resolve() if file else None


def _require_current(revisions: set[str], in_use: bool) -> None:
    scripts = ScriptDirectory(str(Path(db_migrations.__file__).parent))
    if revisions == set(scripts.get_heads()):
        return
    if not revisions <= {script.revision for script in scripts.walk_revisions()}:
        raise OtherSchema(
            f"its schema is unknown to MLflow {VERSION}, so it is left as it is. "
            f"Install the MLflow that made it, or {USE_ANOTHER}"
        )
    raise OtherSchema(
        f"its schema is older than MLflow {VERSION}'s, and an older MLflow could not open it once upgraded, so it is "
        f"left as it is. Back it up and run `mlflow db upgrade {shell_uri(shown_uri())}`, or {USE_ANOTHER}"
        + ("" if in_use else ". It holds no experiment, so you can also delete it")
    )
