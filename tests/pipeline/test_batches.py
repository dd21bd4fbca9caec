import json
import re
import threading
import time

import pytest

from tests.batch_server import BatchServer
from tests.cli.test_label import by_keywords, command, rows_of  # noqa: F401
from tests.servers import Fault, Reply, ScriptedServer
from tests.support import read_jsonl
from topla_lc import ChatEnsemble, MemberError, UsageError
from topla_lc.members.api import batch

# ruff: noqa: F811
QUESTIONS = [{"question": f"Repeat {n}"} for n in range(4)]


def repeat(call):
    return f"Final answer: {re.search(r'Repeat (.)', call.prompt)[1]}"


@pytest.fixture
def server(monkeypatch):
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.001)))
    with BatchServer(repeat) as server:
        yield server


@pytest.fixture
def collect(server, tmp_path):
    def collected(*members, rows=QUESTIONS, name="out.jsonl", task="number", choices=None, **options):
        llm = ChatEnsemble(models=members or [server.member("a", k=2)], task=task, choices=choices)
        errors = llm.collect(rows, tmp_path / name, **{"batch": True} | options)["errors"]
        return errors, [row["outputs"] for row in read_jsonl((tmp_path / name).read_text())]

    return collected


def texts(outputs):
    return [one["a"].get("samples") for one in outputs]


RIGHT = [[f"Final answer: {n}"] * 2 for n in range(4)]


def test_a_job_sends_what_live_calls_send_and_costs_half(collect, server, tmp_path):
    params = {"top_p": 0.5, "extra_body": {"min_p": 0.1}}
    member = server.member(
        "a", k=2, max_tokens=9, system="Be brief.", price=(1e5, 0), params=params, api_key="sk-secret-key"
    )
    server.polls = 2
    errors, outputs = collect(member, rows=QUESTIONS * 2)
    assert (errors, texts(outputs), server.calls, len(server.jobs)) == ({}, RIGHT * 2, [], 1)
    collect(member)
    assert len(server.batched) == 4 and not list(tmp_path.glob("*.batches")) and b"secret" not in server.files["file-0"]
    _, live = collect(member, name="live.jsonl", batch=False)
    assert sorted((call.body for call in server.calls), key=lambda body: str(body["messages"])) == server.batched
    assert (outputs[0]["a"]["cost"], live[0]["a"]["cost"]) == (0.5, 1.0)


def test_a_stopped_command_collects_its_job(collect, server, monkeypatch):
    def interrupt(_):
        if server.jobs and threading.current_thread() is caller:
            raise KeyboardInterrupt

    server.polls, caller = 1, threading.current_thread()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(time, "sleep", interrupt)
        collect()
    with pytest.raises(UsageError, match=r"batch_0 holds samples of this run; collect it with --batch"):
        collect(batch=False)
    assert (texts(collect()[1]), len(server.jobs), server.calls) == (RIGHT, 1, [])


@pytest.mark.parametrize("was_made", [True, False])
def test_a_job_whose_id_never_arrived_is_not_submitted_twice(collect, server, was_made):
    collect(rows=[{"question": "Repeat 9"}], name="other.jsonl")
    server.on_request = lambda method, path: Fault(502) if path == "/v1/batches" else None
    with pytest.raises(MemberError, match="cannot submit"):
        collect()
    if not was_made:
        del server.jobs["batch_1"]
    server.on_request = lambda *_: None
    assert (texts(collect()[1]), len(server.jobs), len(server.files)) == (RIGHT, 2, 4)


def test_a_failed_poll_is_repeated_and_a_lost_job_is_named(collect, server):
    faults = iter([Fault(500), None, Fault(503), Fault(404, "no such batch")])
    server.on_request = lambda method, path: next(faults, None) if method == "GET" else None
    with pytest.raises(MemberError, match=r"cannot collect the batch job batch_0 .* or delete .*\.json"):
        collect()
    assert (texts(collect()[1]), len(server.jobs)) == (RIGHT, 1)


def test_only_what_an_expired_job_lacks_is_submitted_again(collect, server):
    server.expires_after, server.faults = 3, [Fault(500, "oops")]
    errors, outputs = collect()
    assert (
        texts(outputs)[1:3] == RIGHT[1:3]
        and ["oops" in errors["a"][0], "batch_expired" in errors["a"][1]] == [True] * 2
    )
    server.expires_after, server.faults = None, []
    assert (texts(collect()[1]), len(server.batched), server.calls) == (RIGHT, 6, [])


@pytest.mark.parametrize(("limit", "value", "sizes"), [("MOST_LINES", 3, [3, 1]), ("MOST_BYTES", 900, [2, 2])])
def test_jobs_keep_to_the_limits(collect, server, monkeypatch, limit, value, sizes):
    monkeypatch.setattr(batch, limit, value)  # The real limits are 50,000 requests and 200 MB.
    assert (texts(collect()[1]), [len(job["lines"]) for job in server.jobs.values()]) == (RIGHT, sizes)


def test_a_full_queue_gets_smaller_jobs(collect, server):
    server.most_queued = 2
    assert (texts(collect()[1]), [len(job["lines"]) for job in server.jobs.values()]) == (RIGHT, [4, 2, 2])
    server.most_queued = 0
    assert "Enqueued token limit" in collect(name="none.jsonl")[0]["a"][0]


@pytest.mark.filterwarnings("ignore:.*does not take")
@pytest.mark.parametrize("quirk", [{"n": "ignored"}, {"n": "refused"}, {"refuses": ["temperature"]}], ids=str)
def test_what_the_server_does_not_take_is_sent_in_another_form(collect, server, quirk):
    vars(server).update(quirk)
    assert (texts(collect()[1]), len(server.jobs), server.calls) == (RIGHT, 2, [])


def test_members_without_batches_are_asked_as_usual(collect, server):
    with ScriptedServer(repeat) as plain:
        errors, outputs = collect(server.member("a", k=2), plain.member("b"), plain.member("c", "anthropic"))
    assert (errors, texts(outputs), len(plain.calls), server.calls) == ({}, RIGHT, 8, [])


def test_option_probabilities_and_tool_calls_come_back(collect, server):
    server.reply = Reply("A", logprobs=[{"A": 0.75, "B": 0.25}])
    _, outputs = collect(server.member("a", k=2, probabilities=True), task="choice", choices=["x", "y"])
    assert outputs[0]["a"]["probs"] == pytest.approx([0.75, 0.25]) and len(server.batched) == 4
    server.reply = Reply(None, calls=[("ring", {})])
    tool = {
        "type": "function",
        "function": {"name": "ring", "description": "Rings.", "parameters": {"type": "object", "properties": {}}},
    }
    _, outputs = collect(task="tools", tools=[tool], name="tools.jsonl")
    assert "ring" in json.dumps(outputs[0]["a"]) and server.calls == []


def test_label_marks_failed_rows_and_refuses_a_cost_limit(topla, command, server, tmp_path):
    server.reply = by_keywords
    arguments = command("comment\nparks\nfail\n", "-k", 2, "--batch")
    assert topla(*arguments, "--dry-run").startswith("4 calls") and "cost limit" in topla.refuses(
        *arguments, "--max-cost", 1
    )
    assert server.files == {}
    topla(*arguments, status=1)
    assert [row[1:3] for row in rows_of(tmp_path / "out.csv")[1:]] == [["Parks", "answered"], ["", "error"]]
    assert len({str(body["messages"]) for body in server.batched}) == 4 and server.calls == []


def test_a_refused_key_stops_the_run_and_is_not_shown(collect, server, tmp_path):
    server.on_request = lambda *_: Fault(401, "Incorrect API key: sk-secret-key")
    with pytest.raises(MemberError, match="key is missing or refused") as raised:
        collect(server.member("a", api_key="sk-secret-key"))
    assert raised.value.permanent and "secret" not in str(raised.value) and not list(tmp_path.glob("*.batches"))


@pytest.mark.parametrize("probabilities", [True, False])
def test_permuted_options_are_recorded_as_live(server, tmp_path, probabilities):
    def reply(call):
        letter = re.search(r"([ABC])\W+yew", call.prompt)[1]
        return Reply(letter, logprobs=[{letter: 0.8} | dict.fromkeys(set("ABC") - {letter}, 0.1)])

    server.reply = reply
    member = server.member("a", k=3, probabilities=probabilities)
    llm = ChatEnsemble(models=[member], task="choice", choices=["ash", "elm", "yew"], permute=True)
    for name, is_batched in (("batch.jsonl", True), ("live.jsonl", False)):
        llm.collect(QUESTIONS[:1], tmp_path / name, batch=is_batched)
    assert (tmp_path / "batch.jsonl").read_text() == (tmp_path / "live.jsonl").read_text() and len(server.batched) == 3
