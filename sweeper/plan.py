"""A sweep before it starts: everything that can be checked without Ray, checked."""

import hashlib
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from sweeper import defaults
from sweeper.config import user_code
from sweeper.config.space import SpaceFile, locate
from sweeper.credentials import stored_location
from sweeper.dataset.checks import check_table
from sweeper.dataset.encoded import Dataset, make_dataset
from sweeper.dataset.table import read_table
from sweeper.errors import BadInput, first_line, quoted
from sweeper.migrations.table_format_1 import explain_split_change, get_encoding_rules
from sweeper.record.folder import FORMAT, Manifest, RunFolder
from sweeper.search.config import TrialConfig
from sweeper.search.grid import grid_points
from sweeper.search.ladder import error_prices
from sweeper.search.sizes import Work, wave_ends
from sweeper.search.space import SearchSpace
from sweeper.search.trial import Trial
from sweeper.search.waves import LAG, Waves
from sweeper.table.cells import READER_VERSION
from sweeper.table.source import Source
from trainers.data import RouterData

DEFAULT_TRIALS = 256
# An expert is masked only if it costs more than an error on all but this fraction of the rows.
LOW_PRICE_QUANTILE = 0.01


@dataclass(frozen=True)
class Plan:
    """What a sweep is to train, once its space file and its table have been checked."""

    search_space: SearchSpace
    grid: list[TrialConfig] | None
    surrogates: dict[str, user_code.UserCode]
    manifest: Manifest
    work: Work
    # For a sweep that began in format 1: why its rows would now be split otherwise, if they would.
    change_of_split: str | None

    def continuing(self, manifest: Manifest) -> Plan:
        """This plan, for the sweep that began with `manifest`."""
        return replace(
            self, manifest=manifest, search_space=replace(manifest.search_space(), spec=self.search_space.spec)
        )

    def waves(self, finished: Iterable[Trial], on_gpu: bool = False) -> Waves:
        functions = {name: code.function for name, code in self.surrogates.items()}
        pack_size = partial(self.work.pack_size, on_gpu=on_gpu)
        return Waves(self.search_space, self.manifest.wave_ends, self.grid, functions, finished, pack_size)

    def workers(self) -> int:
        """About how many packs can be in training at once on CPUs."""
        search, shapes, ends = self.search_space.spec.search, self.search_space.shapes(), self.manifest.wave_ends
        packs = sorted(self.work.workers(shapes, end - start, search.prune) for start, end in pairwise([0, *ends]))
        return sum(packs[-LAG:] if search.learns else packs)

    def gpu_is_faster(self, cpus: float) -> bool:
        space, manifest = self.search_space, self.manifest
        return self.work.gpu_is_faster(
            space.shapes(), manifest.trials, len(manifest.wave_ends), space.spec.search.prune, cpus
        )


def make_plan(
    config: SpaceFile, config_path: Path, run_directory: RunFolder | None = None, source: Source | None = None
) -> tuple[Plan, Dataset]:
    """Read, validate and encode a sweep's table, and determine the trials to train.

    Args:
        config: The sweep's configuration.
        config_path: Its path. Error messages name it, and the table and user code are found relative to it.
        run_directory: The sweep's directory. If it holds trials, the settings that they began with are kept.
        source: A table in memory, to read in place of `data.table`.
    """
    previous = run_directory.began_with() if run_directory else None
    location = locate(config, config_path)
    reader_version = previous.reader_version if previous else READER_VERSION
    table = read_table(config, source or location, str(config_path), reader_version)
    warnings = check_table(table)
    config = defaults.filled_in(config, table, previous.spec() if previous else None)
    table = replace(table, spec=table.spec.model_copy(update={"data": config.data, "space": config.space}))
    change_of_split = explain_split_change(table, previous) if previous else None
    # A change of the models is rejected later, with the reason.
    shortlist = previous.shortlist if previous and previous.spec().names == config.names else None
    dataset = make_dataset(table, get_encoding_rules(previous), shortlist)
    dataset = replace(dataset, warnings=warnings + dataset.warnings)
    _validate_budget(config, dataset.data, config_path)

    search_space = _build_search_space(config, dataset, previous)
    grid = grid_points(search_space, str(config_path)) if config.search.method == "grid" else None
    trial_count = _count_trials(config, grid)
    surrogates = {name: _load_surrogate(name, config_path) for name in config.space.surrogate if ":" in name}
    folds = dataset.data.splits.folds
    work = Work(min(len(fold.train) for fold in folds), len(folds))
    round_size = config.search.parallel or work.wave_size(search_space.shapes(), trial_count)
    manifest = replace(
        _build_manifest(search_space, location, dataset.fingerprint | _hash_surrogates(surrogates), trial_count),
        reading=table.digests(),
        wave_ends=wave_ends(trial_count, round_size, previous.wave_ends if previous else ()),
        began_in_format=previous.began_in_format if previous else FORMAT,
        reader_version=reader_version,
    )
    return Plan(search_space, grid, surrogates, manifest, work, change_of_split), dataset


def _validate_budget(config: SpaceFile, data: RouterData, config_path: Path) -> None:
    """Raise `BadInput` if the budget of `config` is below every model's mean price on the validation rows of `data`."""
    budget = config.goal.budget
    min_cost = data.outcomes.price[data.splits.validation].mean(0).min()
    if budget is not None and budget < min_cost * (1 - 1e-9):
        raise BadInput(f"{config_path}, goal.budget: {budget:g} is below the cheapest model's cost, {min_cost:g}.")


def _build_search_space(config: SpaceFile, dataset: Dataset, previous: Manifest | None) -> SearchSpace:
    """Return the search space of `config`, with prices from the training rows of `dataset`.

    The best expert is that of `previous`, the manifest of a resumed sweep, if there is one.
    """
    data = dataset.data
    training_prices = data.outcomes.price[data.splits.train]
    mean_prices = [float(f"{price:.12g}") for price in training_prices.mean(0)]
    error_price_grid = error_prices(mean_prices, bool(config.predictor.outputs), data.yardstick.unit)
    low_prices = np.quantile(training_prices, LOW_PRICE_QUANTILE, axis=0).clip(0)
    low_price_ratios = [
        float(f"{low / mean:.6g}") if mean else 1.0 for low, mean in zip(low_prices, mean_prices, strict=True)
    ]
    expert_losses = data.outcomes.loss[data.splits.train, 1:].mean(0)
    best_expert = previous.best_expert if previous else config.names[1 + expert_losses.argmin()]
    return SearchSpace(
        config, mean_prices, error_price_grid, low_price_ratios, best_expert, dataset.shortlist, data.yardstick
    )


def _count_trials(config: SpaceFile, grid: list[TrialConfig] | None) -> int:
    """Return `search.trials` of `config`, or its default. A `grid` gives the default and the maximum."""
    if grid:
        return min(len(grid), config.search.trials or len(grid))
    return config.search.trials or DEFAULT_TRIALS


def _build_manifest(search_space: SearchSpace, location: str, digests: dict[str, str], trial_count: int) -> Manifest:
    """Return a new manifest without credentials. The fields on reading and on search rounds have their defaults.

    Args:
        search_space: The sweep's search space, which holds its configuration.
        location: The table's path or URI.
        digests: The digest of each column and of each of the user's surrogates.
        trial_count: The number of trials to run.
    """
    config = search_space.spec
    redacted_data = config.data.model_copy(update={"table": stored_location(config.data.table)})
    return Manifest(
        id=uuid.uuid4().hex,
        space=config.model_copy(update={"data": redacted_data}).model_dump(mode="json"),
        table=stored_location(location) if "://" in location else str(Path(location).absolute()),
        fingerprint=digests,
        prices=list(search_space.prices),
        ladder=list(search_space.ladder),
        error_price=config.goal.error_price or search_space.ladder[len(search_space.ladder) // 2],
        trials=trial_count,
        low_price_shares=list(search_space.low_price_shares),
        best_expert=search_space.best_expert,
        shortlist=search_space.shortlist,
        yardstick=search_space.yardstick,
    )


def _hash_surrogates(surrogates: Mapping[str, user_code.UserCode]) -> dict[str, str]:
    """Return a digest of the source code of each of `surrogates`."""
    return {name: hashlib.sha256(code.read_definition()).hexdigest()[:16] for name, code in surrogates.items()}


def _load_surrogate(name: str, config_path: Path) -> user_code.UserCode:
    """Import the function `name` from beside `config_path`, and call it once, so that an error in it is found here."""
    import torch

    error_location = f"{config_path}, space.surrogate"
    code = user_code.resolve(name, config_path.parent, error_location)
    log_p = torch.linspace(-1, 1, 12, requires_grad=True).view(4, 3).log_softmax(-1)
    rule = "It must turn log-probabilities [rows, actions] into losses of that shape, by torch operations."
    try:
        losses = code.function(log_p)
    except Exception as error:
        raise BadInput(
            f"{error_location}: {quoted(name)} raised {type(error).__name__} ({first_line(error)}). {rule}"
        ) from error
    if not isinstance(losses, torch.Tensor) or losses.shape != log_p.shape or not losses.requires_grad:
        raise BadInput(f"{error_location}: {quoted(name)} returned something else. {rule}")
    return code
