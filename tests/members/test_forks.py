"""A server that preloads uses an ensemble, and then forks its workers."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import faulthandler, os, signal, sys, threading, warnings
from pathlib import Path

from tests.servers import DIALECTS, HANG, ScriptedServer
from tests.support import decision
from topla_lc import ChatEnsemble, Member, UsageError

warnings.filterwarnings("ignore", "This process .* is multi-threaded")
faulthandler.register(signal.SIGALRM, chain=True)
samples = Path(sys.argv[1], "kept.db")
server = ScriptedServer("4", delay=0.005).__enter__()
limits = {"max_concurrency": 2, "requests_per_minute": 10**6, "timeout": 20, "retries": 0}
llm = ChatEnsemble(models=[server.member(name, name, **limits) for name in DIALECTS], task="number", quorum=4)
rows = lambda mark: [{"question": f"{mark} {row}"} for row in range(3)]


def use(mark):
    assert [decision(one)["answer"] for one in llm.batch([mark] * 5)] == ["4"] * 5
    for place in (None, samples):
        assert [line["answer"] for line in llm.predict(rows(mark), samples=place, progress=False)] == ["4"] * 3


def in_child(work):
    if not (child := os.fork()):
        signal.alarm(30)
        work()
        sys.exit()  # Unlike os._exit, this finalises all that it has from its parent.
    assert os.waitpid(child, 0)[1] == 0


use("before")
in_child(lambda: use("child"))
use("after")

# In the middle of a run, with calls in flight that hold every place of a member.
may_go_on = threading.Event()
server.faults = lambda call: may_go_on.wait(60) and None if "slow" in call.prompt else None
lines = llm.predict([{"question": "quick"}, *rows("slow")], samples=samples, progress=False)
next(lines)
server.wait_until(lambda: server.in_flight >= 4)


def beside_a_run():
    assert decision(llm.invoke("beside"))["answer"] == "4"
    try:
        next(lines)
    except UsageError as error:
        assert "forked" in str(error)
    else:
        raise AssertionError


in_child(beside_a_run)
assert Path(sys.argv[1], ".kept.db.lock").exists()
may_go_on.set()
assert [line["answer"] for line in lines] == ["4"] * 3

paid = len(server.calls)
for mark in ("before", "child", "after", "slow"):
    list(llm.predict(rows(mark), samples=samples, progress=False))
assert len(server.calls) == paid
"""


def test_a_child_works_after_any_use_and_leaves_its_parent_whole(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert (ended.stderr, ended.returncode) == ("", 0)
