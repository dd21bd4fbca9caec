"""What the commands do, from Python."""

import json

import pytest

from tests.servers import ScriptedServer
from tests.support import number_records, read_jsonl, says, write_jsonl
from topla_lc import BudgetError, ChatEnsemble, Member, UsageError

SKILLS = {"a": 0.8, "b": 0.7, "c": 0.7, "d": 0.2}
QUESTIONS = [{"question": f"Repeat {number}", "gold": number} for number in range(25)]


@pytest.fixture
def server():
    with ScriptedServer(lambda call: call.prompt.split()[1]) as server:
        yield server


@pytest.fixture
def llm(server):
    return ChatEnsemble(models=[server.member(name, name=name, price=(1e3, 0)) for name in "ab"], task="number")


def test_collect_resumes_and_its_records_are_fitted_without_calls(llm, server, tmp_path):
    out = tmp_path / "records.jsonl"
    assert llm.collect(QUESTIONS[:10], out) == {"rows": 10, "errors": {}}
    assert llm.dry_run("collect", QUESTIONS, out) == {"calls": {"a": 15, "b": 15}, "kept": 20, "judge": None}
    llm.collect(iter(QUESTIONS), out)
    assert [row["outputs"]["b"]["samples"] for row in read_jsonl(out.read_text())] == [[str(n)] for n in range(25)]
    assert ChatEnsemble.from_records(out, task="number").fit(out).report["ensemble"]["accuracy"] == 1
    assert len(server.calls) == 50


@pytest.mark.parametrize("method", ["prune", "fit", "evaluate", "tune", "predict"])
def test_a_dry_run_counts_the_calls_that_the_real_one_makes(llm, server, method):
    assert llm.dry_run(method, QUESTIONS)["calls"] == {"a": 25, "b": 25} and server.calls == []
    result = getattr(llm, method)(QUESTIONS)
    assert method != "predict" or [row["answer"] for row in result] == list(map(str, range(25)))
    assert len(server.calls) == 50 and llm.dry_run(method, QUESTIONS)["kept"] == 50


def test_predict_checks_every_row_first_and_stops_at_the_budget(llm, server):
    with pytest.raises(UsageError, match="example 26"):
        llm.predict([*QUESTIONS, {"gold": 1}])
    done = []
    with pytest.raises(BudgetError):
        done.extend(row["id"] for row in llm.predict(QUESTIONS, max_cost=0.1))
    assert done == ["1", "2", "3", "4", "5"] and len(server.calls) == 10


@pytest.mark.parametrize("options", [{"out": __file__}, {"report": "page.txt"}, {"report": "missing/page.html"}])
def test_a_bad_destination_is_refused_before_any_call(llm, server, options):
    with pytest.raises(UsageError):
        llm.fit(QUESTIONS, **options)
    assert server.calls == []


def test_python_and_the_commands_give_the_same(topla, tmp_path):
    records = write_jsonl(tmp_path / "records.jsonl", number_records(80, SKILLS))
    llm, task = ChatEnsemble.from_records(records, task="number"), ("--task", "number", "--json")
    for method in ("auto", "paper"):
        assert llm.prune(records, method=method, top=3) == json.loads(
            topla("prune", records, *task, "--method", method, "--top", 3)
        )
    fitted = llm.fit(records, adaptive=True, report=tmp_path / "python.html")
    printed = topla("fit", records, *task, "--adaptive", "--out", tmp_path / "saved", "--report", tmp_path / "cli.html")
    assert fitted.report == json.loads(printed)
    assert (tmp_path / "python.html").read_text() == (tmp_path / "cli.html").read_text()
    assert list(fitted.predict(records)) == read_jsonl(topla("predict", tmp_path / "saved", records))
    assert fitted.evaluate(records, report=tmp_path / "eval.html")["rows"] == 16
    assert "16 unseen rows" in (tmp_path / "eval.html").read_text()


def test_from_records_takes_a_subset_and_fewer_samples():
    llm = ChatEnsemble.from_records(number_records(3, SKILLS, k=3), ["b", "a"], task="number", k=2)
    assert [(member.name, member.k) for member in llm.models] == [("b", 2), ("a", 2)]


def test_records_of_langchain_members_can_be_resumed_and_fitted(tmp_path):
    models, out = [says("4", name="a"), says("5", name="b")], tmp_path / "records.jsonl"
    llm = ChatEnsemble(models=models, task="number")
    assert llm.collect(QUESTIONS, out) == llm.collect(QUESTIONS, out)
    live, replayed = (
        one.fit(out, method="vote").report for one in (llm, ChatEnsemble.from_records(out, task="number"))
    )
    assert (list(live.pop("objects")), live) == (["a", "b"], replayed)
    assert len(models[0].prompts) == 25


def test_a_key_given_with_its_own_address_is_not_sent_to_another(tmp_path):
    ChatEnsemble(models=["openai/a", "openai/b"], fuser="openai/f").save(tmp_path)
    with ScriptedServer("Both.") as own, ScriptedServer(lambda call: call.model) as other:
        fuser = Member("openai/f", api_base=own.api_base, api_key="sk-own")
        ChatEnsemble.load(tmp_path, fuser=fuser, api_base=other.api_base).invoke("q")
    assert [(call.model, call.headers["authorization"]) for call in own.calls] == [("f", "Bearer sk-own")]
    assert sorted(call.model for call in other.calls) == ["a", "b"] and "sk-own" not in str(other.calls)
