"""Whose kept samples a member gets when it is a user's code, and how a dry run counts second tries."""

from functools import partial

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda

from tests.servers import ScriptedServer
from tests.support import Scripted, read_jsonl, write_jsonl
from topla_lc import ChatEnsemble, Member

ROWS = [{"question": "q"}]


class Holder:
    def __init__(self, text):
        self.text = text

    def reply(self, _):
        return self.text


def closure(text):
    return RunnableLambda(lambda _: text)


def in_a_table(text):
    table = {"reply": [text]}
    return RunnableLambda(lambda _: table["reply"][0])


def around_a_chat_model(text):
    inner = ChatEnsemble(models=[closure(text)], task="number")
    return RunnableLambda(lambda messages: inner.invoke(messages))


MAKERS = {
    "closure": closure,
    "table": in_a_table,
    "default": lambda text: RunnableLambda(lambda _, said=text: said),
    "partial": lambda text: RunnableLambda(partial(lambda said, _: said, text)),
    "method": lambda text: RunnableLambda(Holder(text).reply),
    "chain": lambda text: closure(text).with_retry() | StrOutputParser(),
    "chat model": lambda text: Scripted(reply=lambda _: text),
    "nested": lambda text: ChatEnsemble(models=[closure(text)], task="number"),
    "wrapped": around_a_chat_model,
}


def ensemble(model):
    return ChatEnsemble(models=[Member(model, name="own")], task="number")


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_code_that_looks_alike_keeps_its_own_samples(tmp_path, make):
    samples = tmp_path / "kept.db"
    assert [next(ensemble(make(text)).predict(ROWS, samples=samples))["answer"] for text in "45"] == ["4", "5"]
    plans = [ensemble(make(text)).dry_run("predict", ROWS, samples=samples) for text in "456"]
    assert [plan["calls"]["own"] for plan in plans] == [0, 0, 1]


def test_logs_counters_and_keys_cost_no_samples(tmp_path):
    log, count = [], {"calls": 0}

    def logging(api_key):
        return RunnableLambda(lambda _: log.append(api_key) or "4")

    counting = RunnableLambda(lambda _: count.update(calls=count["calls"] + 1) or "4")
    for model in (logging("old"), logging("new"), counting, counting):
        list(ensemble(model).predict(ROWS, samples=tmp_path / "kept.db"))
    assert (log, count) == (["old"], {"calls": 1})


def test_records_from_before_code_was_hashed_keep_their_samples_and_verdicts(tmp_path):
    log, out = [], tmp_path / "out.jsonl"
    llm = ensemble(RunnableLambda(lambda _: log.append(1) or "4"))
    llm.collect(ROWS, out, samples=tmp_path / "first.db")
    (row,) = read_jsonl(out.read_text())
    row["outputs"]["own"] |= {"request": row["outputs"]["own"]["request"][:32], "correct": [True]}
    llm.collect(ROWS, write_jsonl(out, [row]))
    assert (len(log), read_jsonl(out.read_text())[0]["outputs"]["own"]["correct"]) == (1, [True])


def test_a_dry_run_counts_the_second_tries_that_may_come(topla, tmp_path):
    schema = {"title": "Count", "type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    rows = write_jsonl(tmp_path / "q.jsonl", [{"question": text, "schema": schema} for text in ("easy", "hard")])
    with ScriptedServer(lambda call: '{"n": 1}' if "easy" in call.prompt else "{}") as server:
        model = ("-m", "openai/a", "--api-base", server.api_base, "-k", 2)
        command = ("collect", rows, "--task", "object", *model, "--out", tmp_path / "out.jsonl")
        assert "Up to 4 second tries" in topla(*command, "--dry-run")
        llm = ChatEnsemble(models=[server.member()])
        assert llm.dry_run("predict", rows)["second_tries"] == 2
        topla(*command)
        assert server.samples_served == 6
        assert topla(*command, "--dry-run") == "0 calls to make, at most; 4 samples are already kept\n  openai/a: 0\n"
