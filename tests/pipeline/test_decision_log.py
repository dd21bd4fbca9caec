import asyncio
import json
import subprocess
import sys
from functools import partial

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from tests.pipeline.test_verifiers import WithTools
from tests.production import Team, questions
from tests.servers import ScriptedServer
from tests.support import Scripted, decision, read_jsonl, says, write_jsonl
from topla_lc import ChatEnsemble, Member, ToplaWarning, UsageError


@pytest.fixture
def log(tmp_path):
    return tmp_path / "traffic.jsonl"


def test_a_decision_has_an_id_and_a_version_and_is_logged_only_if_asked(tmp_path, log, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = says("4")
    llm = ChatEnsemble(models=[model], task="number")
    first, second = (decision(llm.invoke("2 + 2?")) for _ in range(2))
    assert (first["id"] != second["id"], first["version"], list(tmp_path.iterdir())) == (True, second["version"], [])
    assert decision(llm.with_abstention(min_confidence=0.6).invoke("2 + 2?"))["version"] != first["version"]
    llm.save("saved")
    loaded = ChatEnsemble.load("saved", {llm.team[0]: model}, log=log)
    told = [
        decision(asyncio.run(loaded.ainvoke([("system", "Be brief."), ("user", "2 + 2?")]))),
        loaded.check("2 + 2?", "5"),
    ]
    lines = read_jsonl(log.read_text())
    assert [(one["id"], one["version"]) for one in lines] == [(one["id"], first["version"]) for one in told]
    assert (lines[0]["messages"][0]["role"], lines[1]["question"], log.stat().st_mode & 0o077) == (
        "system",
        "2 + 2?",
        0,
    )


class Order(BaseModel):
    count: int


@pytest.mark.parametrize("kind", ["choices", "schema", "tools"])
def test_a_logged_record_is_decided_again_as_it_was(log, kind):
    call = AIMessage("", tool_calls=[{"name": "Order", "args": {"count": 2}, "id": "1"}])
    member = WithTools(reply=lambda _: "B" if kind == "choices" else call)
    llm = ChatEnsemble(models=[member], task="choice" if kind == "choices" else "text", log=log)
    bound = {"choices": llm.bind(choices=["x", "y"]), "schema": llm.with_structured_output(Order)}
    (bound.get(kind) or llm.bind_tools([Order])).invoke("Order two.")
    (line,) = read_jsonl(log.read_text())
    (again,) = ChatEnsemble.from_records(log, task=llm.task).predict(log, progress=False)
    assert (again["id"], again["status"], again["answer"]) == (line["id"], "answered", line["decision"]["answer"])


def test_no_key_is_logged(log):
    from tests.servers import ScriptedServer

    with ScriptedServer(lambda call: "4") as server:
        ChatEnsemble(models=[server.member("m", api_key="sk-very-secret")], log=log).invoke("2 + 2?")
    assert ("secret" in log.read_text(), server.api_base in log.read_text()) == (False, True)


WRITER = """
import os, resource, signal, sys, warnings
from langchain_core.runnables import RunnableLambda
from topla_lc import ChatEnsemble

llm = ChatEnsemble(models=[RunnableLambda(lambda _: "x" * 20_000)], log=sys.argv[1])
children = []
for _ in range(3):
    if not (child := os.fork()):
        llm.batch(["Question?"] * 15)
        os._exit(0)
    children.append(child)
for child in children:
    os.waitpid(child, 0)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(sys.argv[1]) + 100, resource.RLIM_INFINITY))
with warnings.catch_warnings(record=True) as told:
    print(len(llm.invoke("No room?").content), told[0].message)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
llm.invoke("Room again?")
"""


def test_several_processes_and_a_full_disk_leave_whole_lines(log):
    printed = subprocess.run([sys.executable, "-c", WRITER, log], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("20000 a decision is missing from the log")
    lines = read_jsonl(log.read_text())
    assert (len({one["id"] for one in lines}), lines[-1]["question"]) == (46, "Room again?")


def test_a_place_that_cannot_hold_a_log(tmp_path):
    for place in (tmp_path, tmp_path / "missing/log.jsonl", tmp_path / "log.jsonl.gz"):
        with pytest.raises(UsageError, match="log"):
            ChatEnsemble(models=[says("4")], log=place)


def test_exploring_asks_and_bills_everyone_but_changes_no_answer(log):
    team = Team(a=1, b=1, c=1, d=0, e=0)
    got = [
        decision(
            ChatEnsemble(models=team.members(), task="number", adaptive=True, explore=share, log=log).invoke(
                "What is 1 plus 1?"
            )
        )
        for share in (0, 1)
    ]
    assert [(one["answer"], one["confidence"], one["calls"]) for one in got] == [("2", 1, 3), ("2", 1, 5)]
    assert [(one["explored"], "".join(one["outputs"])) for one in read_jsonl(log.read_text())] == [
        (False, "abc"),
        (True, "abcde"),
    ]


def served(team, log, count=60, **settings):
    """The labels of the questions that an adaptive ensemble has logged."""
    llm, rows = (
        ChatEnsemble(models=team.members(**settings), task="number", adaptive=True, log=log),
        questions(0, count),
    )
    return {decision(llm.invoke(row["question"]))["id"]: row["gold"] for row in rows}


@pytest.mark.parametrize("k", [1, 2])
def test_a_refit_pays_only_for_what_the_log_lacks(log, k):
    team = Team(a=0.8, b=0.8, c=0.8, late=0.97, new=0.9)
    serving = Team(**{name: team.skills[name] for name in ("a", "b", "c", "late")})
    labels = served(serving, log, 40, k=k)
    llm = ChatEnsemble(models=team.members(k=k), task="number")
    assert sum(llm.dry_run("fit", log, labels=labels)["calls"].values()) >= 5 * 40 * k - serving.calls.total()
    report = llm.fit(log, labels=labels, progress=False).report
    assert serving.calls + team.calls == dict.fromkeys(team.skills, 40 * k)
    assert report["members"]["late"]["accuracy"] > 0.8


def test_a_member_that_cannot_be_asked_again_is_scored_where_it_was_asked(log):
    labels = served(Team(a=0.7, b=0.7, c=0.7, late=0.97), log, 120)
    replayed = ChatEnsemble.from_records(log, task="number")
    line = replayed.evaluate(log, labels=labels, progress=False)["members"]["late"]
    assert (line["accuracy"] > 0.9, line["rows"] < 100, line["missing"]) == (True, True, 0)
    assert replayed.fit(log, labels=labels, progress=False).report["best_member"] == "late"


class Named(Scripted):
    model_name: str


@pytest.mark.parametrize(("model_name", "settings"), [("new", {}), ("old", {"system": "Be sloppy."})])
def test_a_member_that_has_changed_gets_no_credit_for_the_log(log, model_name, settings):
    def ensemble(skill, model_name, **settings):
        model = Named(reply=partial(Team(a=skill).reply, "a"), model_name=model_name)
        return ChatEnsemble(models=[Member(model, name="a", **settings)], task="number", log=log)

    old, rows = ensemble(1, "old"), questions(0, 20)
    labels = {decision(old.invoke(row["question"]))["id"]: row["gold"] for row in rows}
    found = old.compare(ensemble(0, model_name, **settings), log, labels=labels, progress=False)
    assert (found["first"]["score"], found["second"]["score"], len(old.models[0].model.prompts)) == (1, 0, 20)


def test_predict_logs_what_it_asks_under_ids_that_do_not_recur(log):
    llm = ChatEnsemble(models=[says("4")], log=log)
    for rows in ([{"question": "A?"}], [{"question": "B?"}, {"id": "own", "question": "C?"}], log):
        ids = [one["id"] for one in llm.predict(rows, progress=False)]
    assert (len(set(ids)), ids[2], len(log.read_text().splitlines())) == (3, "own", 3)


def test_a_question_that_fails_is_logged_and_shows_as_drift(log):
    member = says(*["4"] * 25, *[RuntimeError("gone")] * 25)
    for path in (log, later := log.with_name("later.jsonl")):
        llm = ChatEnsemble(models=[member], task="number", log=path)
        llm.batch([f"Question {n}?" for n in range(25)], return_exceptions=True)
    assert {one["decision"]["status"] for one in read_jsonl(later.read_text())} == {"error"}
    assert (llm.drift(later, reference=log, progress=False)["members"], len(member.prompts)) == (llm.team, 50)


def test_only_the_users_own_columns_are_named_as_unseen(log):
    ChatEnsemble(models=[says("4")], log=log).invoke("2 + 2?")
    row = read_jsonl(log.read_text())[0] | {"picked": "random", "context": "Sums"}
    del row["outputs"]
    with pytest.warns(ToplaWarning, match="do not see these columns: `context`;"):
        list(ChatEnsemble(models=[says("4")]).predict([row], progress=False))


def test_the_commands_pay_once_for_what_a_log_lacks(topla, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    team = Team(a=0.9, b=0.8, c=0.8)
    with ScriptedServer(lambda call: team.reply(call.model, call.prompt)) as server:
        members = [server.member(name, name=name) for name in team.skills]
        llm = ChatEnsemble(models=members, task="number", adaptive=True, log=log)
        llm.save("live")
        rows = [row | {"id": decision(llm.invoke(row["question"]))["id"]} for row in questions(0, 40)]
        assert server.samples_served < 120
        late = (log, "--labels", write_jsonl(tmp_path / "labels.jsonl", rows))
        topla("eval", "live", *late)
        for out in ("next", "other"):
            topla("fit", *late, "--task", "number", "--out", out)
        topla("compare", "live", "next", *late)
        assert server.samples_served == 120


def test_labels_are_joined_by_id(topla, tmp_path):
    rows = Team(a=1).records(0, 3)
    records = write_jsonl(tmp_path / "r.jsonl", [row | {"id": at, "gold": None} for at, row in enumerate(rows)])
    llm, sheet = ChatEnsemble.from_records(records, task="number"), tmp_path / "labels.csv"
    llm.save(tmp_path / "e")
    sheet.write_text("\ufeffID;Gold\r\n2;3\r\n1;\r\n0;7\r\n9;1\r\n")
    report = json.loads(topla("eval", tmp_path / "e", records, "--labels", sheet, "--json"))
    assert (report["rows"], report["ensemble"]["accuracy"], "1 labels have the id of no record" in topla.err) == (
        2,
        0.5,
        True,
    )
    for labels, cause in (
        ({7: 1}, "no label has the `id`"),
        ([{"id": 0, "gold": 1}, {"id": 0, "gold": 2}], "another label"),
    ):
        with pytest.raises(UsageError, match=cause):
            llm.evaluate(records, labels=labels)
    with pytest.raises(UsageError, match="ambiguous"):
        llm.evaluate([row | {"id": 0} for row in rows], labels={0: 1})


def test_a_log_that_vanishes_fails_no_call(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    llm = ChatEnsemble(models=[says("4")], log=folder / "log.jsonl")
    folder.rmdir()
    folder.touch()
    with pytest.warns(ToplaWarning, match="missing from the log"):
        assert llm.invoke("2 + 2?").content == "4"
