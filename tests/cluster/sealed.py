"""Running a test inside namespaces that nothing can leave, and making machines there."""

import functools
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.helpers import BIN, ROOT, wait_until

INSIDE = "DEFER_SWEEP_SEALED"
TOOLS = ("unshare", "nsenter", "ip", "ssh", "rsync", "strace", "/usr/sbin/sshd")
LAPTOP = "10.77.0.1"


def sealed(test):
    """Runs `test` again in a pytest of its own, with only loopback and no sight of other processes.

    There, even `ray stop` and Ray's look-ups of its own address reach nothing.
    """

    @functools.wraps(test)
    def run(**fixtures):
        if os.environ.get(INSIDE):
            return test(**fixtures)
        if os.geteuid() != 0:
            pytest.skip("making network, PID and mount namespaces takes root")
        if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
            pytest.skip(f"needs {', '.join(missing)}")
        node = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        unshare = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
        shell = ["bash", "-c", 'ip link set lo up && "$@"; exit $?', "bash"]
        inner = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", node]
        result = subprocess.run(
            [*unshare, *shell, *inner],
            cwd=ROOT,
            env=os.environ | {INSIDE: "1"},
            capture_output=True,
            text=True,
            timeout=1800,
        )
        assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout + result.stderr
        return None

    return run


def ip(*words):
    subprocess.run(["ip", *map(str, words)], check=True)


def make_network():
    """A bridge with no route out. This namespace is the laptop."""
    ip("link", "add", "lan", "type", "bridge")
    ip("address", "add", f"{LAPTOP}/24", "dev", "lan")
    ip("link", "set", "lan", "up")


class Host:
    def __init__(self, number, public_key):
        self.address, self._link = f"10.77.0.{number}", f"host{number}"
        unshare = ["unshare", "--net", "--pid", "--uts", "--mount-proc", "--fork", "--kill-child"]
        script = ["bash", ROOT / "tests/cluster/host.sh", public_key, BIN, ROOT, sys.prefix, sys.base_prefix]
        self._process = subprocess.Popen([*unshare, *script], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._first = wait_until(psutil.Process(self._process.pid).children)[0]
        ip("link", "add", self._link, "type", "veth", "peer", "name", "eth0", "netns", self._first.pid)
        ip("link", "set", self._link, "master", "lan", "up")
        self.run(f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")
        wait_until(lambda: self.processes("sshd"))

    def run(self, script):
        enter = ["nsenter", "--target", str(self._first.pid), "--net", "--pid", "--mount"]
        return subprocess.run([*enter, "bash", "-c", script], capture_output=True, text=True).stdout

    def processes(self, word):
        found = []
        for process in self._first.children(recursive=True):
            try:
                if word in " ".join(process.cmdline()):
                    found.append(process)
            except psutil.Error:
                pass
        return found

    def plug(self, connected):
        ip("link", "set", self._link, "up" if connected else "down")

    def power_off(self):
        self._first.kill()
        self._process.wait()
