"""A router on disk: one JSON file and one safetensors file. docs/routing.md describes the format."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from sweeper import files
from sweeper.combining.combiner import Combiner
from sweeper.config.sections import Goal
from sweeper.errors import BadInput, quoted
from sweeper.features.encoder import Encoder
from sweeper.features.length_prices import LengthPrices
from sweeper.migrations.router_format_1 import upgrade_router
from sweeper.paths import exists, is_dir, is_file
from sweeper.plain import (
    build_from_stored_fields,
    deserialize_with_class,
    from_plain,
    get_stored_fields,
    serialize_with_class,
    to_plain,
    validate_keys,
)
from sweeper.record.folder import MANIFEST, ROUTER
from sweeper.routing.points import Expected, Point
from sweeper.routing.policy import POLICY_TYPES, Policy
from sweeper.routing.stored import SINGLES, Rehearsal, StoredRouter
from sweeper.schemas import COMBINER_KEYS, ROUTER_KEYS
from trainers.arrays import Array
from trainers.measure import Yardstick

FORMAT = 3
INDEX, CHECKSUM = "router.json", "checksum"
WEIGHTS = r"weights-[0-9a-f]{16}\.safetensors"
# The groups of arrays that are no network's.
ENCODER, COMBINER, POINTS, REHEARSAL = "encoder", "combiner", "points", "rehearsal"
type Groups = dict[str, Mapping[str, Array]]


def export_router(router: StoredRouter, folder: Path) -> None:
    """Writes into a folder that is new, empty or an earlier export."""
    if (folder.parent / MANIFEST).exists() and folder.name == ROUTER:
        raise BadInput(f"{folder}: is a run folder's own router. Give --out another folder.")
    if not _holds_only_our_weights(folder):
        files.require_ours(folder, INDEX)
    if exists(folder / INDEX) and not _is_our_index(folder / INDEX):
        raise BadInput(f"{folder / INDEX}: is not an exported router's, and would be replaced. Give another --out.")
    save_router(router, folder)


def save_router(router: StoredRouter, folder: Path) -> None:
    """Writes the two files. The index names its weights and is written last, so a reader never meets a mixed pair."""
    points = [point for some in (router.singles, *router.points.values()) for point in some]
    policies = list(dict.fromkeys(side for point in points for side in point.sides))
    number = {policy: index for index, policy in enumerate(policies)}

    def as_rows(some: Sequence[Point]) -> Array:
        return np.array([[number[p.first], number[p.second], p.share, *p.expected] for p in some], np.float64)

    encoder, encoder_arrays = router.encoder.stored()
    groups: Groups = {ENCODER: encoder_arrays, **router.networks, SINGLES: {SINGLES: as_rows(router.singles)}}
    combiner, groups[COMBINER] = router.combiner.stored() if router.combiner else (None, {})
    groups[POINTS] = {family: as_rows(some) for family, some in router.points.items()}
    if rehearsal := router.rehearsal:
        nowhere = np.full(len(rehearsal.price), -1)
        routes = np.array([rehearsal.routes.get(policy, nowhere) for policy in policies], np.int8)
        without = np.array([rehearsal.without[policy] for policy in policies if rehearsal.without])
        groups[REHEARSAL] = get_stored_fields(rehearsal) | {"routes": routes, "without": without}
    arrays = {
        f"{key}/{name}": np.ascontiguousarray(array) for key, group in groups.items() for name, array in group.items()
    }
    content = safetensors.numpy.save(arrays)
    weights = _weights_name(content)
    index = {
        "format": FORMAT,
        "models": router.models,
        "family": router.family,
        "goal": router.goal.model_dump(exclude_none=True),
        "units": router.units,
        "yardstick": to_plain(router.yardstick),
        "shares": router.shares,
        "best_is_unknown": router.best_is_unknown,
        "unavailable": router.unavailable,
        "assignment_loss": router.assignment_loss,
        "is_split_by_time": router.is_split_by_time,
        "length_prices": router.length_prices and to_plain(router.length_prices),
        "weights": weights,
        "encoder": encoder,
        "combiner": combiner,
        "policies": [serialize_with_class(policy) for policy in policies],
        # These are kept out of the weights, so that no test row can change that file.
        "holdout": {name: metrics.tolist() for name, metrics in router.holdout.items()},
    }
    files.write(folder / weights, content)
    files.write_json(folder / INDEX, index | {CHECKSUM: _compute_checksum(index)}, indent=None)
    for older in folder.glob("weights-*.safetensors"):
        if older.name != weights and older.is_file() and _is_our_weights(older):
            older.unlink()


def load_stored_router(path: Path) -> StoredRouter:
    """The router of an exported folder or of a run folder."""
    folder = path / ROUTER if exists(path / MANIFEST) else path
    if not is_file(folder / INDEX):
        if folder != path:
            raise BadInput(f"{path}: this sweep has not finished. Run its command again to finish it.")
        raise BadInput(f"{path}: neither a run folder nor an exported router.")
    index: dict[str, Any] = files.read_json(folder / INDEX, FORMAT, dict)
    # Formats 1 and 2 have no checksum. A damaged format number must not turn the comparison off.
    if (index["format"] > 2 or CHECKSUM in index) and index.pop(CHECKSUM, None) != _compute_checksum(index):
        raise BadInput(f"{folder / INDEX}: damaged, since its checksum differs. Export the router again.")
    try:
        groups = _read_groups(folder / Path(index["weights"]).name)
        if index["format"] == 1:
            index, points = upgrade_router(index)
            groups |= {POINTS: points, SINGLES: {SINGLES: points.pop(SINGLES)}}
        router = _restore(index, groups)
        _validate_references(router)
        return router
    except BadInput:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OSError) as error:
        raise BadInput(f"{folder}: damaged ({type(error).__name__}: {error}). Export the router again.") from error


def _read_groups(path: Path) -> Groups:
    content = path.read_bytes()
    if _weights_name(content) != path.name:
        raise BadInput(f"{path}: damaged, since its checksum differs. Export the router again.")
    groups: dict[str, dict[str, Array]] = {}
    for key, array in safetensors.numpy.load(content).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = array
    return dict(groups)


def _restore(index: Mapping[str, Any], groups: Groups) -> StoredRouter:
    validate_keys("router", index, ROUTER_KEYS)
    validate_keys("combiner", index.get("combiner") or (), COMBINER_KEYS)
    policies: list[Policy] = [deserialize_with_class(POLICY_TYPES, policy) for policy in index["policies"]]

    def as_points(rows: Array) -> list[Point]:
        return [
            Point(policies[int(a)], policies[int(b)], share, Expected(*rest)) for a, b, share, *rest in rows.tolist()
        ]

    rehearsal = None
    if arrays := dict(groups.pop(REHEARSAL, {})):
        routes = {policy: row for policy, row in zip(policies, arrays.pop("routes"), strict=True) if row[0] >= 0}
        without = dict(zip(policies, arrays.pop("without"), strict=False))
        rehearsal = build_from_stored_fields(Rehearsal, {**arrays, "routes": routes, "without": without})
    return StoredRouter(
        models=index["models"],
        singles=as_points(groups.pop(SINGLES)[SINGLES]),
        encoder=Encoder.restore(index["encoder"], groups.pop(ENCODER)),
        points={family: as_points(rows) for family, rows in sorted(groups.pop(POINTS).items())},
        combiner=Combiner.restore(index["combiner"], groups.pop(COMBINER)) if index.get("combiner") else None,
        holdout={name: np.array(metrics) for name, metrics in index.get("holdout", {}).items()},
        networks=groups,
        family=index["family"],
        goal=Goal(**index["goal"]),
        units=index["units"],
        rehearsal=rehearsal,
        yardstick=from_plain(Yardstick, index.get("yardstick", {})),
        shares=index.get("shares"),
        best_is_unknown=index.get("best_is_unknown", False),
        unavailable=tuple(index.get("unavailable", ())),
        assignment_loss=index.get("assignment_loss"),
        is_split_by_time=index.get("is_split_by_time", False),
        length_prices=from_plain(LengthPrices, index["length_prices"]) if index.get("length_prices") else None,
    )


def _validate_references(router: StoredRouter) -> None:
    """Raise `ValueError` if the index names a family, a network or a model count that the weights do not have."""
    if router.family not in router.points:
        raise ValueError(f"the weights hold no family {quoted(router.family)}")
    for policy in {side for points in router.points.values() for point in points for side in point.sides}:
        if policy.network and policy.network not in router.networks:
            raise ValueError(f"the weights hold no network {quoted(policy.network)}")
        if not len(policy.usable) == len(router.singles) == len(set(router.models)):
            raise ValueError("its parts disagree on the number of models")


def _compute_checksum(index: Mapping[str, Any]) -> str:
    """Return the SHA-256 digest of the content of `index`, whatever its spacing and key order."""
    return hashlib.sha256(json.dumps(json.loads(json.dumps(index)), sort_keys=True).encode()).hexdigest()[:16]


def _weights_name(content: bytes) -> str:
    return f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def _is_our_weights(path: Path) -> bool:
    """Ours are named by their own checksum."""
    return bool(re.fullmatch(WEIGHTS, path.name)) and _weights_name(path.read_bytes()) == path.name


def _holds_only_our_weights(directory: Path) -> bool:
    """Return whether `directory` holds nothing but the weights of an export that failed before it wrote its index."""
    return is_dir(directory) and all(path.is_file() and _is_our_weights(path) for path in directory.glob("[!.]*"))


def _is_our_index(path: Path) -> bool:
    try:
        index = json.loads(path.read_bytes())
        return {"format", "models", "encoder"} <= set(index) and bool(re.fullmatch(WEIGHTS, index["weights"]))
    except ValueError, KeyError, TypeError, OSError:
        return False
