import subprocess
import sys

import pytest

from tests.servers import PATIENCE

PROGRAM = """
import os, signal, time
import psutil, torch

def release_workers():
    from topla_lc.local.core import openmp
    openmp.release_workers()

def total():
    return torch.ones(2**20).mul(2).sum().item()

torch.set_num_threads(2)
assert total() == 2**21
if not os.fork():
    signal.alarm(30)
    release_workers()
    os._exit(0)
assert os.wait()[1] == 0, "the child hung"
before = psutil.Process().num_threads()
release_workers()
while psutil.Process().num_threads() >= before:
    time.sleep(0.01)
assert total() == 2**21
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP needs it")
def test_the_workers_leave_and_come_back_and_a_forked_child_does_not_wait_for_them():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=2 * PATIENCE)
