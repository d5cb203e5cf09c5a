"""The folder that `precompute` writes to, in which it replaces only what it wrote and nobody has changed since."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sweeper import files
from sweeper.config.space import load_space
from sweeper.config.yaml_file import dump
from sweeper.errors import BadInput
from sweeper.paths import exists
from sweeper.table.labels import learn_spelling

FORMAT = 1
MARKER, MODELS = "precompute.json", "models"
TABLE, SPACE = "outputs.parquet", "costs.yaml"
# The checksums of the tables and space files written here. They are not in the marker, which is sent to a cluster.
WRITTEN = ".precompute-written.json"
COLUMN_KINDS = ("prediction", "logits", "embedding", "confidence")


class OutFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._written = self._read_checksums()
        if not self._may_write(path / TABLE):
            raise BadInput(
                f"{path / TABLE}: is not as precompute wrote it, and would be replaced. "
                "Move it away, or give another --out."
            )

    def check_order(self, classes: Sequence[str]) -> list[str] | None:
        """The order that the table's logits had so far, if it is another. Stops if a space file would keep it."""
        before, replaced = None, self._space_path()
        for path in sorted(self.path.glob("*.y*ml")):
            order = self._order_in(path, len(classes))
            spelling = learn_spelling(None, order)
            theirs, ours = [spelling(name) for name in order], [spelling(name) for name in classes]
            if theirs != ours and set(theirs) == set(ours):
                if path != replaced:
                    raise BadInput(
                        f"{path}: takes the classes in another order than the new {TABLE} would have, so a sweep "
                        f"would misread it. Remove that file, or set its data.classes to {dump(list(classes))}. "
                        f"To keep the old order, add to the models file: classes: {dump(order)}"
                    )
                before = order
        return before

    def write_table(self, table: pa.Table) -> None:
        with files.replacing(self.path / TABLE) as draft:
            pq.write_table(table, draft, compression="zstd")
            self._record(files.compute_checksum(draft))

    def write_space(self, text: str) -> Path:
        """Returns where it went, which is beside any that the user has edited."""
        path = self._space_path()
        self._record(hashlib.sha256(text.encode()).hexdigest())
        files.write(path, text)
        return path

    def _space_path(self) -> Path:
        names = chain([SPACE, f"new-{SPACE}"], (f"new-{number}-{SPACE}" for number in count(2)))
        return next(self.path / name for name in names if self._may_write(self.path / name))

    def _may_write(self, path: Path) -> bool:
        return not path.is_symlink() and (
            not exists(path) or (path.is_file() and files.compute_checksum(path) in self._written)
        )

    def _record(self, checksum: str) -> None:
        """Comes before the file takes its place, so that a crash leaves none unrecorded."""
        self._written.add(checksum)
        files.write_json(self.path / WRITTEN, {"format": FORMAT, "checksums": sorted(self._written)})

    def _read_checksums(self) -> set[str]:
        """A folder from before checksums were kept has a copy of its space file, and a table known by its columns."""
        if (self.path / WRITTEN).exists():
            return files.read_json(self.path / WRITTEN, FORMAT, lambda format, checksums: set(checksums))
        ours = [self.path / MODELS / SPACE]
        with suppress(OSError, pa.ArrowException):
            schema = pq.read_schema(self.path / TABLE)
            others = [name for name in schema.names if name.rpartition("_")[2] not in COLUMN_KINDS and name != "image"]
            if others == ["id", "split", "label"] and not schema.metadata:
                ours.append(self.path / TABLE)
        return {files.compute_checksum(path) for path in ours if path.is_file()}

    def _order_in(self, path: Path, width: int) -> list[str]:
        """The order in which a space file would read this folder's logits. Empty for any other file."""
        with suppress(BadInput):
            spec = load_space(path)
            table = (self.path / Path(spec.data.table).expanduser()).resolve()
            if table == (self.path / TABLE).resolve() and spec.predictor.scores:
                return spec.data.classes or [str(number) for number in range(width)]
        return []


@contextmanager
def opened(path: Path) -> Iterator[OutFolder]:
    """Sole use of a folder that is new, empty or made by `precompute`."""
    if exists(path / MARKER) and files.read_json(path / MARKER, FORMAT, dict).keys() != {"format"}:
        raise BadInput(f"{path / MARKER}: was not written by precompute. Give --out a new or empty folder.")
    with files.owning(path, MARKER):
        files.write_json(path / MARKER, {"format": FORMAT})
        yield OutFolder(path)
