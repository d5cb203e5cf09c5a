"""Which Ray a command uses. Deciding that imports nothing heavy, so that `--dry-run` can say it."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from sweeper.errors import BadInput
from sweeper.paths import is_file

# Begins each line about the cluster or its devices. `--cluster` shows those that the head prints.
NOTICE = "Note: "
BOOTSTRAP = "ray_bootstrap_config.yaml"


@dataclass(frozen=True)
class RayTarget:
    address: str | None
    description: str
    # Set where the work is sent to another machine, the head of this cluster.
    cluster_file: Path | None = None


def bootstrap_file() -> Path:
    """What `ray up` leaves on a cluster's head."""
    return Path.home() / BOOTSTRAP


def choose_target(address: str | None, cluster_file: Path | None) -> RayTarget:
    if cluster_file:
        if address:
            raise BadInput("--cluster and --address both say where to run. Give one.")
        if not is_file(cluster_file):
            raise BadInput(f"--cluster: no file {cluster_file}.")
        return RayTarget(None, f"the cluster of {cluster_file}", cluster_file)
    address = address or os.environ.get("RAY_ADDRESS")
    if address and address != "local":
        return RayTarget(address, f"the Ray cluster at {address}")
    if not address and bootstrap_file().exists() and _head_is_alive():
        return RayTarget("auto", "the ray up cluster whose head this machine is")
    return RayTarget(None, "a private Ray on this machine")


def _head_is_alive() -> bool:
    """`ray up` gives its autoscaler the bootstrap file, which tells its Ray from any other here."""
    return any(
        word.startswith("--autoscaling-config") and word.endswith(bootstrap_file().name)
        for process in psutil.process_iter(["cmdline"])
        for word in process.info["cmdline"] or ()
    )
