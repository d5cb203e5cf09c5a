"""A private Ray that stays on loopback, reports nothing and leaves nothing behind."""

import fcntl
import os
import secrets
import shutil
import site
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from sweeper.compute.target import BOOTSTRAP
from sweeper.environment import variables
from sweeper.errors import SweepError, first_line

# By default glibc hands each large tensor back to the kernel, and faults it in again on the next step.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20)}
# Ray starts these for scaling, for showing logs and for its dashboard. A private Ray does none of that.
HELPERS = ("monitor.py", "dashboard.py")
SECONDS_BETWEEN_LOOKS = 0.04
PREFIX = "defer-sweep-"
# Ray's sockets lie under its temporary folder, and a socket's path holds 107 bytes.
LONGEST_PARENT = 15
MAX_STARTUP_ATTEMPTS = 3
# Ray's defaults, of 10 to 60 seconds, are too short for a loaded machine or a cold network file system.
STARTUP_TIMEOUTS = {
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_raylet_start_wait_time_s": "120",
    "RAY_raylet_client_num_connect_attempts": "120",
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_worker_register_timeout_seconds": "300",
}


class RayStartupError(SweepError):
    """The private Ray did not start."""


@contextmanager
def private_ray(**options: Any) -> Iterator[None]:
    """Run a private Ray, and keep this process connected to it.

    Some of Ray's start-up timeouts are fixed, so a start that fails is repeated from scratch.

    Args:
        options: Keyword arguments of `ray.init`.
    """
    with ExitStack() as stack:
        for attempt in range(1, MAX_STARTUP_ATTEMPTS + 1):
            try:
                stack.enter_context(_run_ray(options))
                break
            except RayStartupError as error:
                if attempt == MAX_STARTUP_ATTEMPTS:
                    raise SweepError(
                        f"Ray did not start on this machine in {attempt} attempts ({error}). The usual cause is a "
                        "shortage of CPU time or memory. Run the same command again when the machine is less loaded, "
                        "or give --address to use a running Ray. Finished work is kept."
                    ) from error
        yield


@contextmanager
def _run_ray(options: dict[str, Any]) -> Iterator[None]:
    """Make one attempt to start Ray with the `ray.init` arguments `options`, and remove all of it at the end."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= LONGEST_PARENT else "/tmp"
    for abandoned in Path(parent).glob(f"{PREFIX}*/{BOOTSTRAP}"):
        with suppress(OSError), _held(abandoned.parent):
            if abandoned.parent.stat().st_uid == os.getuid():
                _clear(abandoned.parent)
    scratch = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    with _held(scratch), _own_token(), _loopback_only():
        try:
            # A head that finds no bootstrap file in its home asks the clouds' metadata addresses where
            # it is, and no setting stops that. So Ray's daemons get a home that holds one.
            (scratch / BOOTSTRAP).write_text("provider: {type: local}\n")
            with variables(**_daemon_environment(scratch)), _without_helpers(scratch):
                _initialize_ray(scratch, options)
            yield
        finally:
            try:
                _shut_down(scratch)
            finally:  # Ctrl-C may cut the shutdown short.
                _clear(scratch)


def _initialize_ray(temporary_directory: Path, options: dict[str, Any]) -> None:
    try:
        ray.init(
            "local", num_cpus=granted_cpus(), include_dashboard=False, _temp_dir=str(temporary_directory), **options
        )
    except Exception as error:  # Ray raises a bare Exception when its node does not register in time.
        raise RayStartupError(first_line(error).rstrip(". ")) from error


def granted_cpus() -> int:
    """How many CPUs this process may use.

    Ray knows a container's CPU quota, but not the mask that taskset or Slurm gave this process.
    """
    quota = max(1, int(ray._private.utils.get_num_cpus(override_docker_cpu_warning=True)))
    return min(quota, os.process_cpu_count() or quota)


def _daemon_environment(scratch: Path) -> dict[str, str]:
    return {
        "HOME": str(scratch),
        "DEFER_SWEEP_HOME": str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_enable_metrics_collection": "0",
        "RAY_prestart_worker_first_driver": "0",  # Tune cannot use such workers, and starts its own.
        "RAY_task_events_report_interval_ms": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "no_proxy": f"127.0.0.1,localhost,{os.environ.get('no_proxy', '')}",
        "OPENBLAS_NUM_THREADS": "1",
        **ALLOCATOR,
        **{name: os.environ.get(name, default) for name, default in STARTUP_TIMEOUTS.items()},
    }


@contextmanager
def _without_helpers(scratch: Path) -> Iterator[None]:
    """Ends each helper as soon as Ray starts it. Their imports alone would take three seconds of a core."""
    started = threading.Event()

    def watch() -> None:
        last = False
        while not last:
            last = started.wait(SECONDS_BETWEEN_LOOKS)
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if any(word.endswith(HELPERS) for word in child.cmdline()) and _belongs(child, scratch):
                        child.kill()

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        started.set()
        watcher.join()


@contextmanager
def _loopback_only() -> Iterator[None]:
    """The daemons read the variable. This process may have read it already, on importing Ray."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with variables(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def _own_token() -> Iterator[None]:
    """Keeps other users of this machine out, with a token that is never written down."""
    with variables(RAY_AUTH_TOKEN=secrets.token_hex(32)):
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            yield
        finally:
            AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    """Raises OSError while another process holds `folder`. The kernel lets go when the holder dies."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _shut_down(scratch: Path) -> None:
    daemons = _daemons(scratch)
    ray.shutdown()
    _kill(daemons)


def _clear(scratch: Path) -> None:
    _kill(_daemons(scratch))
    shutil.rmtree(scratch, ignore_errors=True)


def _daemons(scratch: Path) -> dict[psutil.Process, list[str]]:
    """Every process of the Ray in `scratch`, and its descendants, with their command lines."""
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and _belongs(process, scratch):
                for member in (process, *process.children(recursive=True)):
                    found[member] = member.cmdline()
    return found


def _belongs(process: psutil.Process, scratch: Path) -> bool:
    if process.name().startswith("ray::"):  # Taking that title has wiped its environment, but not its log files.
        return any(Path(file.path).is_relative_to(scratch.resolve()) for file in process.open_files())
    return bool(process.environ().get("HOME") == str(scratch))


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
