"""A head with no workers: what a sweep asks the autoscaler for, and what it says while none comes."""

import json
import os
import shutil
import subprocess
import time
from dataclasses import asdict

import ray
from ray.autoscaler._private import fake_multi_node
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
from ray.autoscaler._private.node_provider_availability_tracker import NodeProviderAvailabilityTracker
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.experimental.internal_kv import _internal_kv_put
from ruamel.yaml import YAML

from tests.cluster.sealed import sealed
from tests.cluster.test_aws import prepared
from tests.helpers import BIN, end, start, summary, sweep, wait_until, write


def prepare_machine(home):
    subprocess.run(["mount", "-t", "tmpfs", "none", "/dev/shm"], check=True)
    os.environ |= {
        "HOME": str(home),
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "RAY_TMPDIR": "/dev/shm",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "a" * 64,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }


def start_head(option, **settings):
    words = ["start", "--head", "--num-cpus=0", "--node-ip-address=127.0.0.1", "--include-dashboard=false", option]
    subprocess.run([BIN / "ray", *words], check=True, stdout=subprocess.DEVNULL, env=os.environ | settings)


def report_no_quota():
    """As the autoscaler of `ray up` does."""
    tracker = NodeProviderAvailabilityTracker()
    tracker.update_node_availability(
        "gpu", time.time(), NodeLaunchException("MaxSpotInstanceCountExceeded", "No quota.", None)
    )
    status = {"autoscaler_report": {"node_availability_summary": asdict(tracker.summary())}}
    with ray.init("127.0.0.1:6379"):
        _internal_kv_put(b"__autoscaling_status", json.dumps(status))


@sealed
def test_a_sweep_asks_for_the_declared_gpu_workers_and_gives_up_with_the_autoscalers_reason(tmp_path):
    YAML(typ="safe").dump(prepared("cluster.yaml"), tmp_path / "ray_bootstrap_config.yaml")
    prepare_machine(tmp_path)
    start_head("--no-monitor")
    command = ("--space", write(tmp_path), "--address", "127.0.0.1:6379")
    refusal = sweep(*command, "--set", "resources.gpus=2", cwd=tmp_path, status=2)
    assert "The most on one node is 4 CPUs and 1 GPUs" in refusal
    assert "cannot join Ray" in sweep(*command[:2], cwd=tmp_path, env={"RAY_ADDRESS": "127.0.0.1:9"}, status=1)

    process = start(*command, "--set", "resources.gpus=1", cwd=tmp_path)
    try:
        with ray.init("127.0.0.1:6379"):
            wait_until(lambda: any(own["bundles"][0].get("GPU") for own in ray.util.placement_group_table().values()))
    finally:
        end(process)

    report_no_quota()
    said = " ".join(sweep(*command, cwd=tmp_path, env={"DEFER_SWEEP_JOIN_SECONDS": "3"}, status=1).split())
    assert "No worker joined the cluster in 0.05 minutes" in said and "MaxSpotInstanceCountExceeded" in said


@sealed
def test_the_autoscaler_of_kuberay_starts_a_worker_from_none(tmp_path):
    prepare_machine(tmp_path)
    kinds = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "cpu": {"resources": {"CPU": 2, "object_store_memory": 2**27}, "node_config": {}, "max_workers": 1},
    }
    provider = {"type": "fake_multinode", "use_node_id_as_ip": True, "head_node_id": FAKE_HEAD_NODE_ID}
    provider |= dict.fromkeys(["disable_node_updaters", "disable_launch_config_check", "launch_multiple"], True)
    config = {
        "cluster_name": "fake",
        "provider": provider,
        "head_node_type": "ray.head.default",
        "available_node_types": kinds,
    }
    config |= {"max_workers": 1, "idle_timeout_minutes": 5, "auth": {}, "file_mounts": {}, "cluster_synced_files": []}
    for key in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        config[f"{key}_commands"] = []
    # Ray's wheel lacks the fake provider's example.yaml, which it reads. Only this namespace sees the mount.
    (provider_folder,) = fake_multi_node.__path__
    completed = shutil.copytree(provider_folder, tmp_path / "provider")
    YAML(typ="safe").dump(config, completed / "example.yaml")
    subprocess.run(["mount", "--bind", completed, provider_folder], check=True)
    settings = dict.fromkeys(["RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"], "1")
    settings |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID)
    start_head(f"--autoscaling-config={completed / 'example.yaml'}", **settings)
    sweep(
        "--space",
        write(tmp_path),
        "--out",
        "run",
        "--address",
        "auto",
        cwd=tmp_path,
        env={"DEFER_SWEEP_JOIN_SECONDS": "90"},
    )
    assert sum(summary(tmp_path / "run")["trials"].values()) == 24
