"""The real `ray up`, `sweep --cluster` and `ray down`, on a head and two workers with no common disk."""

import os
import signal
import subprocess
import time
from collections import Counter

import pytest
from ruamel.yaml import YAML
from safetensors import safe_open

from tests import helpers
from tests.cluster.sealed import Host, make_network, sealed
from tests.helpers import BIN, ROOT, WORKER, choices, image_table, packs, start, summary, sweep, wait_until

# It waits while its machine has the file ~/hold, so that a sweep cannot finish before a test has disturbed it.
OWN_SURROGATE = """
import pathlib, time

def squared(log_p):
    while (pathlib.Path.home() / "hold").exists():
        time.sleep(0.05)
    return (1 - log_p.exp()) ** 2
"""


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        os.environ["HOME"] = str(folder)
        key = folder / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        make_network()
        self.head, *self.workers = (Host(number, key.with_suffix(".pub").read_text()) for number in (10, 11, 12))
        yaml = YAML(typ="safe")
        config = yaml.load(ROOT / "examples/own-machines.yaml")
        config["cluster_name"] = f"test-{time.time_ns()}"
        config["provider"] |= {"head_ip": self.head.address, "worker_ips": [w.address for w in self.workers]}
        config["auth"] = {"ssh_user": "root", "ssh_private_key": str(key)}
        # There is no package index here, so the machines use the environment that the tests run in.
        config["setup_commands"] = ["test -f ~/defer-sweep/sweeper/cli.py -a -f ~/defer-sweep/pyproject.toml"]
        config["file_mounts"] = {there: str(ROOT / here) for there, here in config["file_mounts"].items()}
        config["worker_start_ray_commands"][-1] += " --num-cpus=1"
        yaml.dump(config, folder / "cluster.yaml")
        self.ray("up", "--yes", "--no-config-cache", "--disable-usage-stats")
        wait_until(lambda: all(worker.processes("raylet") for worker in self.workers), 300)

    def ray(self, verb, *arguments):
        result = subprocess.run(
            [BIN / "ray", verb, "cluster.yaml", *arguments], cwd=self.folder, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def sweep(self, out):
        return start("--space", "costs.yaml", "--cluster", "cluster.yaml", "--out", out, cwd=self.folder)

    def hold(self):
        for worker in self.workers:
            worker.run("touch ~root/hold")

    def release(self):
        for worker in self.workers:
            worker.run("rm ~root/hold")

    def held_sweep(self, out):
        """Starts or resumes a sweep, and returns once each worker is held in a pack of it."""
        self.hold()
        wait_until(lambda: not any(worker.processes(WORKER) for worker in self.workers))
        laptop = self.sweep(out)
        wait_during(laptop, lambda: all(worker.processes(WORKER) for worker in self.workers))
        return laptop

    def begun_sweep(self, out):
        """Starts a sweep, and holds it once each worker has trained some of the recorded trials."""
        laptop = self.held_sweep(out)
        self.release()
        wait_during(laptop, lambda: set(trained_by(out)) == {worker.address for worker in self.workers})
        self.hold()
        return laptop


def wait_during(process, condition):
    wait_until(lambda: process.poll() is not None or condition())
    assert process.poll() is None, "".join(process.communicate())


def trained_by(run):
    return Counter(
        node for name in packs(run) for node in safe_open(run / "packs" / name, "np").metadata()["node"].split()
    )


def finish(process, run, undisturbed):
    recorded = packs(run)
    output = "".join(process.communicate(timeout=900))
    assert process.returncode == 0, output
    assert choices(summary(run)) == choices(undisturbed)
    assert recorded <= packs(run)
    assert len({name.partition("-")[0] for name in packs(run)}) == len(packs(run)), "a pack was trained twice"
    helpers.assert_each_trial_logged_once(summary(run))


@pytest.fixture
def costs(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_SURROGATE)
    spec = helpers.space(space={"epochs": 150, "surrogate": "mine:squared"}, search={"trials": 96, "parallel": 4})
    return helpers.write(tmp_path, helpers.answers(5000), spec)


@sealed
def test_a_sweep_from_a_laptop_survives_a_lost_laptop_worker_and_node(tmp_path, costs):
    cluster = Cluster(tmp_path)
    sweep("--space", costs, "--out", "undisturbed", cwd=tmp_path)
    run = tmp_path / "run"

    laptop = cluster.begun_sweep(run)
    laptop.send_signal(signal.SIGTERM)
    laptop.communicate()
    assert laptop.returncode == 130
    assert not cluster.head.processes("spec.yaml")

    laptop = cluster.held_sweep(run)
    cluster.workers[0].processes(WORKER)[0].kill()
    laptop.kill()
    laptop.communicate()
    cluster.workers.pop().power_off()
    assert cluster.head.processes("spec.yaml")
    assert not (run / "summary.json").exists()
    cluster.release()
    finish(cluster.sweep(run), run, summary(tmp_path / "undisturbed"))

    on_head = "cd ~/defer-sweep-jobs/sweep-* && sweep --space spec.yaml --out plain --set search.trials=4"
    assert "whose head this machine is" in cluster.ray("exec", on_head)
    assert "no node" in sweep(
        "--space", costs, "--cluster", "cluster.yaml", "--set", "resources.gpus=1", cwd=tmp_path, status=2
    )

    image_table(tmp_path / "images.parquet")
    (tmp_path / "models.yaml").write_text(
        "{dataset: images.parquet, predictor: resnet4, experts: [resnet10], epochs: 1}"
    )
    sweep("precompute", "--models", "models.yaml", "--out", "stage", "--cluster", "cluster.yaml", cwd=tmp_path)
    assert (tmp_path / "stage/outputs.parquet").exists()

    cluster.ray("down", "--yes")
    wait_until(lambda: not cluster.head.processes("gcs_server"))
    assert "finished" in sweep("status", run, cwd=tmp_path)


@pytest.mark.skipif(not os.environ.get("DEFER_SWEEP_SLOW"), reason="takes minutes: run make test-slow")
@sealed
def test_a_node_cut_off_from_the_network_changes_nothing(tmp_path, costs):
    cluster = Cluster(tmp_path)
    sweep("--space", costs, "--out", "undisturbed", cwd=tmp_path)
    run = tmp_path / "run"
    laptop = cluster.begun_sweep(run)
    cluster.workers[0].plug(False)
    assert not (run / "summary.json").exists()
    cluster.release()
    finish(laptop, run, summary(tmp_path / "undisturbed"))
