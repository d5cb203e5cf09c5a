import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
from sweeper.environment import run_as_batch_job

try:
    for policy in (os.SCHED_BATCH, int(sys.argv[1])):
        os.sched_setscheduler(0, policy, os.sched_param(0))
except OSError:
    sys.exit(77)
run_as_batch_job()
print(os.sched_getscheduler(0))
"""


@pytest.mark.skipif(not hasattr(os, "SCHED_BATCH"), reason="needs Linux")
@pytest.mark.parametrize(("before", "after"), [("SCHED_OTHER", "SCHED_BATCH"), ("SCHED_IDLE", "SCHED_IDLE")])
def test_a_batch_job_keeps_a_policy_that_the_user_chose(before, after):
    ran = subprocess.run([sys.executable, "-c", PROGRAM, str(getattr(os, before))], capture_output=True, text=True)
    if ran.returncode == 77:
        pytest.skip("this system allows no other policy")
    assert int(ran.stdout) == getattr(os, after)
