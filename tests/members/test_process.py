"""What a whole program sees: its imports, its output, its descriptors and its exit."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.members.drawing import adraw, draw, prepared
from tests.servers import DIALECTS, HANG, Fault, ScriptedServer
from topla_lc._util import background

assert "litellm" not in sys.modules
server = ScriptedServer(faults=lambda call: Fault(500) if call.number % 40 == 7 else None).__enter__()
strays = []

def stop_strays(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        host, port = arguments[1][:2] if event == "socket.connect" else arguments[:2]
        if f"http://{host}:{port}" != server.url:
            strays.append((host, port))
            raise OSError("not the test's server")

sys.addaudithook(stop_strays)
with ThreadPoolExecutor(4) as threads:
    backends = list(threads.map(prepared, [server.member(dialect=d, max_concurrency=2) for d in DIALECTS]))

descriptors = []
for _ in range(3):
    with ThreadPoolExecutor(8) as threads:
        assert all(len(drawn.samples) == 2 for drawn in threads.map(lambda b: draw(b, 2), backends * 10))
    descriptors.append(psutil.Process().num_fds())
# Both ends of a kept connection are in this process, and each member may keep two.
assert descriptors[-1] <= descriptors[0] + 4 * len(backends), descriptors
assert not strays and not server.other_paths, (strays, server.other_paths)

server.faults = lambda call: HANG
for backend in backends:
    background.submit(adraw(backend))
server.wait_until(lambda: server.in_flight == len(backends))
"""


def test_many_calls_from_threads_leave_nothing_behind():
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (ended.stderr, ended.stdout, ended.returncode) == ("", "", 0)
