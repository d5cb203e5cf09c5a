"""A private Ray whose start-up times out."""

import psutil
import pytest
import ray
from ray._private.node import Node

from sweeper import SweepError
from sweeper.compute import local
from sweeper.compute.connection import connected
from sweeper.compute.target import choose_target


@pytest.fixture
def fail_startup(monkeypatch):
    """Return a function that makes the next `failure_count` starts time out once their GCS server is running."""
    start_ray_processes = Node.start_ray_processes
    gcs_processes = []

    def install(failure_count):
        def start_or_time_out(node):
            if len(gcs_processes) == failure_count:
                return start_ray_processes(node)
            gcs_processes.append(psutil.Process(node.all_processes["gcs_server"][0].process.pid))
            raise Exception("The current node timed out during startup.")

        monkeypatch.setattr(Node, "start_ray_processes", start_or_time_out)

    yield install
    assert gcs_processes and not psutil.wait_procs(gcs_processes, timeout=180)[1]


def test_startup_timeout_is_retried(fail_startup):
    fail_startup(1)
    with connected(choose_target("local", None)):
        assert ray.get(ray.put("value")) == "value"


def test_repeated_startup_timeouts_end_in_a_message(fail_startup, monkeypatch):
    monkeypatch.setattr(local, "MAX_STARTUP_ATTEMPTS", 2)
    fail_startup(2)
    with pytest.raises(SweepError, match=r"in 2 attempts \(The current node timed out"), local.private_ray():
        pass
    assert not ray.is_initialized()
