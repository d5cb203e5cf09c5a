import os
import re
import subprocess

import psutil

from tests.cluster.sealed import make_network, sealed
from tests.helpers import BIN, summary, write


@sealed
def test_a_local_sweep_stays_on_loopback_and_leaves_nothing(tmp_path):
    """With an empty home and none of the variables that quieten Ray and MLflow, on a machine with a LAN address."""
    make_network()
    (tmp_path / "home").mkdir()
    env = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    before = set(psutil.pids())
    trace = ["strace", "-f", "--seccomp-bpf", "-o", "trace", "-e", "trace=bind,connect,sendto,sendmmsg"]
    command = [BIN / "sweep", "--space", write(tmp_path), "--out", "run"]
    # strace waits for every process that it follows, so one left behind would run into the timeout.
    subprocess.run([*trace, *command], cwd=tmp_path, env=env, check=True, capture_output=True, timeout=300)
    assert summary(tmp_path / "run")["mlflow"]["run_id"]
    calls = re.findall(
        r'(\w+)\(\d+.*?sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"',
        (tmp_path / "trace").read_text(),
    )
    assert sum(call == "bind" for call, _, _ in calls) > 3
    assert {address for _, _, address in calls} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "53" not in {port for _, port, _ in calls}
    assert set(psutil.pids()) <= before
    assert not list((tmp_path / "home").iterdir())
