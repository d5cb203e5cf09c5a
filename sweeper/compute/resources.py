"""What one task may ask of Ray, and waiting for a node that has it."""

import json
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import ray
from ruamel.yaml import YAML

from sweeper.compute.target import NOTICE, RayTarget, bootstrap_file
from sweeper.environment import collect_rarely
from sweeper.errors import BadInput, SweepError

if TYPE_CHECKING:
    import torch

SECONDS_TO_JOIN = float(os.environ.get("DEFER_SWEEP_JOIN_SECONDS", 1800))
# An autoscaler that has not begun to start a node after so long is taken to have none that fits.
SECONDS_TO_REACT = 20
SECONDS_BETWEEN_LOOKS = 1
type Resources = dict[str, float]
type Say = Callable[[str], None]


@dataclass(frozen=True)
class Grant:
    """What one pack or model is granted."""

    cpus: float
    gpus: float
    # Whether the user asked for the GPU, so that the CPU may not take its place.
    insists: bool = True

    def fits(self, shapes: list[Resources]) -> bool:
        return any(shape.get("CPU", 0) >= self.cpus and shape.get("GPU", 0) >= self.gpus for shape in shapes)

    def claim(self, say: Say) -> torch.device:
        """Called on the worker, before it trains."""
        collect_rarely()

        from trainers.device import claim, gpu_trouble

        os.environ["HOME"] = os.environ.get("DEFER_SWEEP_HOME", os.environ.get("HOME", ""))
        trouble = gpu_trouble() if self.gpus else None
        if trouble and self.insists:
            raise RuntimeError(f"this node's GPU is of no use to its torch ({trouble}): set resources.gpus: 0")
        if trouble:
            say(f"{NOTICE}a node's GPU is of no use to its torch ({trouble}), so it trains on its CPU.")
        return claim(max(1, int(self.cpus)), self.gpus > 0 and not trouble)


class Scaling(NamedTuple):
    """What Ray's autoscaler is doing."""

    is_starting_a_node: bool
    # Why it could not start one, if it could not.
    failure: str | None


class NodeWatch:
    """Tells the user why no node has what was granted, and gives up after `SECONDS_TO_JOIN`."""

    def __init__(self, granted: Grant, say: Say) -> None:
        self._granted, self._say, self._said = granted, say, set[str]()
        self._looked = self._satisfied = time.monotonic()
        self.scaling = Scaling(False, None)

    def check(self) -> SweepError | None:
        """To be called often. Returns the error to end with once the time is up."""
        if (now := time.monotonic()) < self._looked + SECONDS_BETWEEN_LOOKS:
            return None
        self._looked = now
        if self._granted.fits(live_nodes()):
            self._satisfied = now
            return None
        self.scaling, minutes = _scaling(), f"{SECONDS_TO_JOIN / 60:.3g} minutes"
        reason = f"the autoscaler cannot start a node: {self.scaling.failure}" if self.scaling.failure else None
        for line in (f"waiting up to {minutes} for a worker to join the cluster", reason):
            if line and line not in self._said:
                self._said.add(line)
                self._say(f"{NOTICE}{line}.")
        if now < self._satisfied + SECONDS_TO_JOIN:
            return None
        why = f", since {reason}" if reason else ". `ray status` shows why"
        return SweepError(f"No worker joined the cluster in {minutes}{why}. Finished work is kept.")


def request(
    target: RayTarget, cpus: float, gpus: float | None, gpu_is_faster: Callable[[float], bool], source: str, say: Say
) -> Grant:
    """Fills in `gpus`, and refuses what no node could ever grant.

    `gpu_is_faster` says whether the work is worth a GPU on a node that has so many CPUs for each GPU.
    """
    startable = _startable() if target.address else []
    known = live_nodes() + (startable or [])
    beside_a_gpu = [shape.get("CPU", 0) / shape["GPU"] for shape in known if shape.get("GPU", 0) >= 1]
    if startable is None and not Grant(cpus, 0).fits(known):  # Whatever starts may have a GPU.
        beside_a_gpu.append(4)
    wishes = [Grant(cpus, gpus or 0.0)]
    if gpus is None and beside_a_gpu and gpu_is_faster(max(beside_a_gpu)) and _torch_can_use_it(target):
        wishes.insert(0, Grant(cpus, 1.0, insists=False))
    for wanted in wishes:
        if wanted.fits(known) or (startable is None and _arrives(wanted, say)):
            if wanted.gpus:
                say(f"{NOTICE}training on GPUs.")
            return wanted
    most = {kind: max(shape.get(kind, 0) for shape in known + live_nodes()) for kind in ("CPU", "GPU")}
    raise BadInput(
        f"{source}: no node of {target.description} has, or can be started with, {cpus:g} CPUs and "
        f"{wanted.gpus:g} GPUs. The most on one node is {most['CPU']:g} CPUs and {most['GPU']:g} GPUs."
    )


def live_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _torch_can_use_it(target: RayTarget) -> bool:
    """Ray also counts GPUs that this torch cannot use, such as Apple's. A cluster's are tried by its workers."""
    if target.address:
        return True
    from trainers.device import gpu_trouble

    return gpu_trouble() is None


def _startable() -> list[Resources] | None:
    """The worker types that `ray up`'s autoscaler may start.

    None where nothing tells what may join: on KubeRay, and while some of the user's own machines have yet to.
    """
    if not bootstrap_file().exists():
        return None
    config = YAML(typ="safe").load(bootstrap_file())
    most = config.get("max_workers", math.inf)
    kinds = [
        kind.get("resources") or {}
        for name, kind in config.get("available_node_types", {}).items()
        if kind.get("max_workers", 0 if name == config.get("head_node_type") else most)
    ]
    workers_seen = len({node["NodeManagerAddress"] for node in ray.nodes()}) - 1
    return None if workers_seen < most and any("CPU" not in kind for kind in kinds) else kinds


def _arrives(wanted: Grant, say: Say) -> bool:
    """Asks for a node, and waits for it as long as something is being done to start one."""
    bundle = {kind: amount for kind, amount in (("CPU", wanted.cpus), ("GPU", wanted.gpus)) if amount}
    demand, watch, active = ray.util.placement_group([bundle]), NodeWatch(wanted, say), time.monotonic()
    try:
        while not wanted.fits(live_nodes()):
            if failure := watch.check():
                raise failure
            if (
                watch.scaling.is_starting_a_node
                or watch.scaling.failure
                or (bootstrap_file().exists() and _startable() is None)
            ):
                active = time.monotonic()
            elif time.monotonic() > active + SECONDS_TO_REACT:
                return False
            time.sleep(0.2)
        return True
    finally:
        ray.util.remove_placement_group(demand)


def _scaling() -> Scaling:
    """Ray has two autoscalers, which report in different ways."""
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.experimental.internal_kv import _internal_kv_get

    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    older = json.loads(_internal_kv_get(b"__autoscaling_status") or "{}").get("autoscaler_report") or {}
    kinds = (older.get("node_availability_summary") or {}).get("node_availabilities", {}).values()
    failures = [launch.details or "no reason given" for launch in status.failed_launches]
    failures += [
        " ".join(map(str, why.values())) for kind in kinds if (why := kind.get("unavailable_node_information"))
    ]
    starting = (
        status.pending_launches or status.pending_nodes or older.get("pending_launches") or older.get("pending_nodes")
    )
    return Scaling(bool(starting), " ".join(failures[0].split())[:300].rstrip(".") if failures else None)
