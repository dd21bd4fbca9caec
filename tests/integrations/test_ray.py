import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import pytest

from tests.integrations.needs import ROOT, missing
from tests.servers import ScriptedServer
from tests.support import decision, number_records
from topla_lc import ChatEnsemble

# With process ids of its own too, nothing that Ray starts outlives the job.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
IN_NAMESPACE = [*UNSHARE, "sh", "-c", 'ip link set lo up && "$@"', "sh"]


def test_a_fitted_ensemble_that_has_been_used_works_in_another_process():
    with ScriptedServer(lambda call: "4" if call.model == "a" else "5") as server:
        pool = ChatEnsemble(models=[server.member(name) for name in "abc"], task="number")
        llm = pool.fit(number_records(200, {"a": 0.9, "b": 0.6, "c": 0.6}), method="paper", progress=False)
        here = decision(llm.invoke("q"))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
            there = decision(other.submit(llm.invoke, "q").result())
    assert there["distribution"] == here["distribution"]


@pytest.mark.ray
def test_a_table_is_labelled_by_actors(tmp_path):
    if find_spec("ray") is None:
        missing("Ray is not installed; integrations/ray_data/requirements.txt names it")
    if not shutil.which("unshare") or subprocess.run([*IN_NAMESPACE, "true"], capture_output=True).returncode:
        missing("no network namespace can be made here; that needs Linux with `unshare` and `ip`")
    import pyarrow as pa
    import pyarrow.parquet as pq

    texts = [f"Tap {row} is broken" if row % 3 else f"Bill {row} is high" for row in range(40)] + [None, "unanswerable"]
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), tmp_path / "table.parquet", row_group_size=8)
    with tempfile.TemporaryDirectory() as short_path:  # Ray's sockets do not fit under pytest's long one.
        job = subprocess.run(
            [*IN_NAMESPACE, sys.executable, "-m", "tests.integrations.ray_job", tmp_path],
            cwd=ROOT,
            env=os.environ | {"RAY_TMPDIR": short_path},
            capture_output=True,
            text=True,
            timeout=400,
        )
    assert job.returncode == 0, job.stderr[-4000:]
    *labelled, empty, failed = pq.read_table(tmp_path / "out").sort_by("id").to_pylist()
    assert [row["answer"] for row in labelled] == [["repair" if row % 3 else "rent"] for row in range(40)]
    assert [row["confidence"] for row in labelled] == pytest.approx([2 / 3] * 40)
    assert (empty["status"], failed["status"], "no member replied" in failed["reason"]) == ("error", "error", True)
    assert (tmp_path / "requests").read_text() == str(41 * 3)
