"""Files that hold users' text can be read only by their owner."""

import os
import stat

import pytest
from langchain_core.runnables import RunnableLambda

from tests.support import number_records
from topla_lc import ChatEnsemble

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it has no such modes")


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def modes(folder):
    files = (path for path in folder.iterdir() if path.suffix != ".lock")
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in files}


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_records_and_kept_samples_are_private_from_their_first_byte(tmp_path, name):
    seen = {}
    llm = ChatEnsemble(models=[RunnableLambda(lambda _: seen.update(modes(tmp_path)) or "4")], task="number")
    llm.collect([{"question": "q"}], tmp_path / name)
    seen |= modes(tmp_path)
    assert {one.rpartition(".")[2] for one in seen} >= {"db", "db-wal", "db-shm", "partial", name.rpartition(".")[2]}
    assert set(seen.values()) == {0o600}


def test_a_file_that_its_owner_has_shared_stays_shared(tmp_path):
    llm, out = ChatEnsemble(models=[RunnableLambda(lambda _: "4")], task="number"), tmp_path / "out.jsonl"
    llm.collect([{"question": "q"}], out)
    for name in modes(tmp_path):
        (tmp_path / name).chmod(0o640)
    llm.collect([{"question": "q"}, {"question": "r"}], out)
    assert set(modes(tmp_path).values()) == {0o640}


def test_a_report_quotes_rows_and_a_saved_ensemble_does_not(tmp_path):
    rows = number_records(60, {"a": 0.8, "b": 0.7})
    ChatEnsemble.from_records(rows, task="number").fit(rows, out=tmp_path / "saved", report=tmp_path / "page.html")
    assert (modes(tmp_path)["page.html"], set(modes(tmp_path / "saved").values())) == (0o600, {0o644})
