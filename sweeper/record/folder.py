"""The files of a run folder. docs/results.md describes the format."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper import files, paths
from sweeper.config.space import SpaceFile
from sweeper.errors import BadInput
from sweeper.migrations.run_format_1 import upgrade_trial
from sweeper.plain import from_plain, to_plain
from sweeper.record.store import TrialStore
from sweeper.search.packs import PackResult
from sweeper.search.space import SearchSpace
from sweeper.search.trial import Trial
from trainers.measure import ACCURACY, Yardstick

if TYPE_CHECKING:
    from trainers.arrays import Array

FORMAT = 3
MANIFEST, PACKS = "run.json", "packs"
ROWS = "rows.parquet"
SUMMARY, TRIALS, FINDINGS, REPORT, ROUTER = ("summary.json", "trials.parquet", "findings.json", "report.html", "router")


@dataclass(frozen=True)
class Manifest:
    """What a sweep was started with."""

    id: str
    space: dict[str, Any]
    table: str
    # A digest of each column that is read, and of the user's own surrogates.
    fingerprint: dict[str, str]
    prices: list[float]
    ladder: list[float]
    # At which every trial's `deferral_loss` is given.
    error_price: float
    trials: int
    # Digests of how the table was split and read. Format 1 has none.
    reading: dict[str, str] | None = None
    # Each model's price on its cheapest rows, as a share of its mean. Format 1 took every row's to be the mean.
    low_price_shares: list[float] | None = None
    # As in `SearchSpace`.
    best_expert: str | None = None
    shortlist: Sequence[int] | None = None
    yardstick: Yardstick = ACCURACY
    # The number after each wave's last trial. Format 1 went by `search.parallel` alone.
    wave_ends: Sequence[int] = ()
    # The format of its first trials, which sets how its features are made.
    began_in_format: int = 1
    # The version of the rules by which its table is read.
    reader_version: int = 1
    format: int = FORMAT

    def spec(self) -> SpaceFile:
        """Its space file, with the defaults that depend on the table filled in."""
        return SpaceFile.model_validate(self.space | {"data": {"folds": 1} | self.space["data"]})

    def search_space(self) -> SearchSpace:
        low_price_shares = self.low_price_shares or [1.0] * len(self.prices)
        shortlist = tuple(self.shortlist) if self.shortlist else None
        return SearchSpace(
            self.spec(), self.prices, self.ladder, low_price_shares, self.best_expert, shortlist, self.yardstick
        )

    def changed(self, fingerprint: Mapping[str, str]) -> list[str]:
        return [name for name, digest in fingerprint.items() if self.fingerprint.get(name) != digest]


@dataclass
class RunFolder(TrialStore):
    """A run folder, and the trials that have been read from it so far."""

    path: Path
    trials: dict[int, Trial] = field(default_factory=dict)
    damaged: list[Path] = field(default_factory=list)
    _files: dict[int, Path] = field(default_factory=dict)

    def exists(self) -> bool:
        return paths.exists(self.path / MANIFEST)

    def manifest(self) -> Manifest:
        if not self.exists():
            raise BadInput(f"{self.path}: not a run folder, since it has no {MANIFEST}. Give a sweep's --out.")
        return files.read_json(self.path / MANIFEST, FORMAT, lambda **stored: from_plain(Manifest, stored))

    def began_with(self) -> Manifest | None:
        """The manifest, if the folder holds any trials."""
        if self.exists():
            self.refresh()
        return self.manifest() if self.trials else None

    def write_manifest(self, manifest: Manifest) -> None:
        files.write_json(self.path / MANIFEST, to_plain(manifest))

    def refresh(self) -> None:
        """Takes in the packs that have been recorded since the last call."""
        for path in sorted(set((self.path / PACKS).glob("*.safetensors")) - {*self._files.values(), *self.damaged}):
            content = path.read_bytes()
            if not path.stem.endswith(_checksum(content)):
                self.damaged.append(path)
                continue
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            stored = json.loads(header["__metadata__"]["trials"])
            if "format" not in header["__metadata__"]:
                predictor = self.manifest().space["predictor"]["name"]
                stored = [upgrade_trial(trial, predictor) for trial in stored]
            self._take([from_plain(Trial, trial) for trial in stored], path)

    def add(self, ended: PackResult) -> None:
        """Some trials that have ended, all or none of them. The file's checksum is in its name."""
        import safetensors.numpy

        trials = ended.trials
        arrays = {f"{number}/{name}": array for number, named in ended.weights.items() for name, array in named.items()}
        plain = json.dumps([to_plain(trial) for trial in trials])
        content = safetensors.numpy.save(
            arrays, {"trials": plain, "node": " ".join(sorted(ended.nodes)), "format": str(FORMAT)}
        )
        path = self.path / PACKS / f"{trials[0].number:06d}-{_checksum(content)}.safetensors"
        files.write(path, content)
        self._take(trials, path)

    def weights(self, number: int) -> dict[str, Array]:
        import safetensors

        with safetensors.safe_open(self._files[number], "numpy") as file:
            names = [name for name in file.keys() if name.startswith(f"{number}/")]  # noqa: SIM118
            return {name.partition("/")[2]: file.get_tensor(name) for name in names}

    def _take(self, trials: Sequence[Trial], path: Path) -> None:
        for trial in trials:
            self.trials[trial.number], self._files[trial.number] = trial, path


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"
