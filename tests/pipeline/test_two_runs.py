"""Two runs that write the same thing neither pay twice nor spoil it."""

import json
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from filelock import BaseFileLock

from tests.servers import PATIENCE, ScriptedServer
from tests.support import Scripted, number_records, read_jsonl, write_jsonl
from topla_lc import ChatEnsemble, StorageError, ToplaWarning, UsageError

QUESTIONS = [{"question": f"q{row}", "gold": 4} for row in range(12)]
MORE = [{"question": f"q{row}", "gold": 4} for row in range(30)]
BUSY = "another run is writing"


def wait_for_locks(monkeypatch, seconds):
    acquire = BaseFileLock.acquire
    monkeypatch.setattr(BaseFileLock, "acquire", lambda lock, timeout=None: acquire(lock, seconds))


class Held:
    """A member whose replies wait until they are let go."""

    def __init__(self):
        self.is_asked, self.may_reply = threading.Event(), threading.Event()
        self.model = Scripted(reply=self._reply, name="a")

    def _reply(self, _):
        self.is_asked.set()
        assert self.may_reply.wait(PATIENCE)
        return "4"

    @contextmanager
    def during(self, work):
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(work, ChatEnsemble(models=[self.model], task="number"))
            try:
                result.add_done_callback(lambda _: self.is_asked.set())
                assert self.is_asked.wait(PATIENCE)
                assert not result.done(), result.result()
                yield
            finally:
                self.may_reply.set()
            result.result()


@contextmanager
def locked_by_another_process(path):
    code = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    command = [sys.executable, "-c", code, path.with_name(f".{path.name}.lock")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_every_command_leaves_alone_what_another_run_is_writing(topla, tmp_path, monkeypatch):
    wait_for_locks(monkeypatch, 0)
    out, folder, page, table = (tmp_path / name for name in ("out.jsonl", "fitted", "page.html", "out.csv"))
    questions, other = write_jsonl(tmp_path / "q.jsonl", MORE), tmp_path / "other"
    records = write_jsonl(tmp_path / "r.jsonl", number_records(60, {"a": 0.8, "b": 0.7}))
    topla("fit", records, "--task", "number", "--adaptive", "--out", other)
    (tmp_path / "in.csv").write_text("c\nparks\n")
    (tmp_path / "topics.txt").write_text("Parks\nRents\n")
    first, second = Held(), Held()
    with (
        ScriptedServer() as server,
        first.during(lambda llm: llm.collect(QUESTIONS, out)),
        second.during(lambda llm: llm.fit(MORE, method="vote", out=folder, report=page)),
        locked_by_another_process(table),
    ):
        model = ("-m", "openai/a", "--api-base", server.api_base)
        for command in (
            ("collect", questions, "--task", "number", *model, "--out", out),
            ("collect", questions, "--task", "number", *model, "--out", out, "--samples", tmp_path / "own.db"),
            ("fit", questions, "--task", "number", *model, "--out", folder),
            ("fit", questions, "--task", "number", *model, "--out", tmp_path / "new", "--report", page),
            ("eval", other, questions, "--api-base", server.api_base, "--report", page),
            ("frontier", other, "--out", folder),
            (
                "label",
                tmp_path / "in.csv",
                "--column",
                "c",
                "--topics",
                tmp_path / "topics.txt",
                *model,
                "--out",
                table,
            ),
        ):
            topla(*command, status=1)
            assert BUSY in topla.err, command
        assert topla("collect", questions, "--task", "number", *model, "--out", out, "--dry-run").startswith("30 calls")
        with pytest.raises(StorageError, match=BUSY):
            ChatEnsemble(models=["openai/b"]).save(folder)
    assert server.calls == [] and not (tmp_path / "new").exists()
    assert len(read_jsonl(out.read_text())) == len(first.model.prompts) == len(QUESTIONS)
    assert json.loads((folder / "ensemble.json").read_text())["pool"] == {"a": 1}
    assert [path.name for path in tmp_path.rglob(".*")] == [".out.csv.lock"]


@pytest.mark.usefixtures("no_garbage")
def test_a_run_waits_for_the_one_that_is_adding_samples_and_then_uses_them(tmp_path):
    model, samples = Scripted(reply=lambda _: "4", name="a"), tmp_path / "kept.db"
    llm = ChatEnsemble(models=[model], task="number")
    list(llm.predict(QUESTIONS[:6], samples=samples))
    list(llm.predict(QUESTIONS, samples=tmp_path / "theirs.db"))
    model.prompts.clear()
    with locked_by_another_process(samples) as process, ThreadPoolExecutor(1) as thread:
        assert len(list(llm.predict(QUESTIONS[:6], samples=samples))) == 6  # It has nothing to add.
        with pytest.warns(ToplaWarning, match="waiting for it") as heard:
            lines = thread.submit(list, llm.predict(QUESTIONS, samples=samples))
            while not heard and not lines.done():
                threading.Event().wait(0.01)
            with closing(sqlite3.connect(samples, isolation_level=None)) as database:
                database.execute("ATTACH ? AS theirs", (str(tmp_path / "theirs.db"),))
                database.execute("INSERT OR IGNORE INTO samples SELECT * FROM theirs.samples")
            process.kill()
            assert [line["answer"] for line in lines.result(PATIENCE)] == ["4"] * 12
    assert (model.prompts, len(heard)) == ([], 1)


def test_runs_in_one_process_share_a_samples_file_and_pay_once(tmp_path):
    held, samples = Held(), tmp_path / "kept.db"
    with held.during(lambda llm: list(llm.predict(QUESTIONS, samples=samples))):
        threading.Timer(0.1, held.may_reply.set).start()
        llm = ChatEnsemble(models=[held.model], task="number")
        pairs = zip(llm.predict(QUESTIONS, samples=samples), llm.predict(QUESTIONS, samples=samples), strict=True)
        assert len(list(pairs)) == len(QUESTIONS)
    assert len(held.model.prompts) == len(QUESTIONS)


def test_saves_from_many_threads_leave_one_whole_ensemble(tmp_path, monkeypatch):
    wait_for_locks(monkeypatch, PATIENCE)
    llm = ChatEnsemble(models=["openai/a", "openai/b"], task="number")
    skills = {"openai/a": 0.8, "openai/b": 0.6}
    fits = [llm.fit(number_records(40, skills, seed)) for seed in (1, 2)]
    fits.append(llm)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda one: (one.save(tmp_path / "e"), ChatEnsemble.load(tmp_path / "e")), fits * 4))
    assert len(list((tmp_path / "e").iterdir())) == 2


def test_a_load_that_a_save_overtakes_gets_the_new_ensemble(tmp_path, monkeypatch):
    llm = ChatEnsemble(models=["openai/a"], task="number")
    llm.fit(number_records(40, {"openai/a": 0.8}), out=tmp_path)
    read, saves = Path.read_bytes, [llm.save]
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: (saves and path.suffix != ".json" and saves.pop()(tmp_path)) or read(path)
    )
    assert ChatEnsemble.load(tmp_path).report is None


def test_what_a_killed_run_left_is_cleared_away(tmp_path):
    for name in (".o[1].jsonl.lock", ".o[1].jsonl.0123abcd.partial", ".o[1].jsonl.gz.partial"):
        (tmp_path / name).write_text("")
    ChatEnsemble(models=[Scripted(reply=str)]).collect(QUESTIONS, tmp_path / "o[1].jsonl")
    assert [path.name for path in tmp_path.glob(".*")] == [".o[1].jsonl.gz.partial"]


def test_the_records_cannot_replace_the_samples(tmp_path):
    with pytest.raises(UsageError, match="keeps the samples"):
        ChatEnsemble(models=[Scripted(reply=str)]).collect(QUESTIONS, tmp_path / "x", samples=tmp_path / "x")
