"""Whose kept samples a member gets when it is a user's code, and how a dry run counts second tries."""

import shutil
import string
from collections import deque
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import Runnable, RunnableGenerator, RunnableLambda
from pydantic import Field

from tests.released import second
from tests.servers import ScriptedServer
from tests.support import Scripted, read_jsonl, write_jsonl
from topla_lc import ChatEnsemble, Member, Rating, RunnableEnsemble

ROWS = [{"question": "q"}]


class Holder:
    def __init__(self, text):
        self.text = text

    def reply(self, _):
        return self.text

    def say(self, text):
        self.text = text


def closure(text):
    return RunnableLambda(lambda _: text)


def in_a_table(text):
    table = {"reply": [text]}
    return RunnableLambda(lambda _: table["reply"][0])


def around_a_chat_model(text):
    inner = ChatEnsemble(models=[closure(text)], task="number")
    return RunnableLambda(lambda messages: inner.invoke(messages))


class Slotted:
    __slots__ = ("text",)

    def __init__(self, text):
        self.text = text

    def __call__(self, _):
        return self.text


class Tabled(Scripted):
    table: dict

    def _generate(self, messages, **options):
        return Scripted(reply=lambda _: self.table["reply"])._generate(messages)


def reading(make, read):
    def maker(text):
        held = make(text)
        return RunnableLambda(lambda _: str(read(held)))

    return maker


def a_generator(text):
    def replies(_):
        yield text

    return RunnableGenerator(replies)


def logged_and_read(text):
    said = [text]
    return RunnableLambda(lambda _: said.append("") or "".join(one for one in said))


MAKERS = {
    "slots": lambda text: RunnableLambda(Slotted(text)),
    "field": lambda text: Tabled(reply=str, table={"reply": text}),
    "generator": a_generator,
    "logged and read": logged_and_read,
    "long array": reading(lambda text: np.array([0] * 2000 + [int(text)] + [0] * 2000), max),
    "iterator": reading(lambda text: cycle([text]), next),
    "queue": reading(lambda text: deque([text]), lambda queue: queue.popleft()),
    "template": reading(string.Template, lambda template: template.substitute()),
    "namespace": reading(lambda text: SimpleNamespace(say=lambda: text), lambda held: held.say()),
    "built-in method": reading(lambda text: {"reply": text}.get, lambda get: get("reply")),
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


SETTINGS = SimpleNamespace(text="4")


def edits():
    """Members, each with what makes it say 5 from then on."""
    text, table, holder = "4", {"reply": "4", "calls": 0}, Holder("4")

    def counting(_):
        table["calls"] += 1
        return table["reply"]

    def rebind():
        nonlocal text
        text = "5"

    return {
        "variable": (lambda _: text, rebind),
        "item": (counting, lambda: table.update(reply="5")),
        "attribute": (holder.reply, lambda: holder.say("5")),
        "global": (lambda _: SETTINGS.text, lambda: setattr(SETTINGS, "text", "5")),
    }


@pytest.mark.parametrize("in_a_file", [True, False])
@pytest.mark.parametrize("name", edits())
def test_a_member_that_was_edited_in_place_is_asked_again(tmp_path, monkeypatch, name, in_a_file):
    monkeypatch.setattr(SETTINGS, "text", "4")
    (function, edit), samples = edits()[name], tmp_path / "kept.db" if in_a_file else None
    llm = ensemble(RunnableLambda(function))
    before = [one["answer"] for one in llm.predict(ROWS, samples=samples)]
    assert llm.dry_run("predict", ROWS, samples=samples)["kept"] == 1
    edit()
    assert before + [one["answer"] for one in llm.predict(ROWS, samples=samples)] == ["4", "5"]


def test_a_prompt_that_looks_alike_keeps_its_own_samples(tmp_path):
    def answer(text):
        member = Member(Scripted(reply=lambda prompt: prompt), name="own", prompt=Slotted(text))
        return next(ChatEnsemble(models=[member], task="number").predict(ROWS, samples=tmp_path / "kept.db"))["answer"]

    assert [answer("4"), answer("5")] == ["4", "5"]


def test_a_cache_and_state_out_of_sight_cost_no_samples(tmp_path):
    cache, hidden, calls = {}, [], []

    def caching(messages):
        calls.append(1)
        if (question := messages[-1].text) not in cache:
            cache[question] = "4"
        return cache[question]

    def note(into):
        into.append(1)

    same, secretive = RunnableLambda(caching), RunnableLambda(lambda _: note(hidden) or "4")
    for model in (same, RunnableLambda(caching), secretive, secretive):
        list(ensemble(model).predict(ROWS, samples=tmp_path / "kept.db"))
    ensemble(same).invoke("another question")
    list(ensemble(same).predict(ROWS, samples=tmp_path / "kept.db"))
    assert (len(calls), len(hidden)) == (2, 1)


@pytest.mark.parametrize("stored", [second.AT_SIGN, pytest.param(second.STORED, marks=second.same_bytecode)])
def test_samples_that_a_release_kept_serve_one_function(tmp_path, stored):
    samples = shutil.copy(stored / "samples.sqlite", tmp_path)

    def calls(text):
        return 3 - second.with_a_function(text).dry_run("evaluate", second.QUESTIONS, samples=samples)["kept"]

    calls("5")  # A dry run claims nothing.
    assert calls("4") == 0
    second.with_a_function("4").evaluate(second.QUESTIONS, samples=samples)
    assert (calls("4"), calls("5")) == (0, 3)


@second.same_bytecode
def test_records_that_the_second_release_wrote_are_not_paid_for_again(tmp_path):
    out = shutil.copy(second.STORED / "records.jsonl", tmp_path)
    plans = [second.with_a_function(text).dry_run("collect", second.QUESTIONS, out) for text in "45"]
    assert [plan["calls"]["own"] for plan in plans] == [0, 3]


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


class OwnRunnable(Runnable):
    def __init__(self, text):
        self.text = text

    def invoke(self, input, config=None, **options):
        return self.text


class WithAClient(Scripted):
    client: object = Field(default_factory=object)


SHOWN_WITH_AN_ADDRESS = {
    "own class": OwnRunnable,
    "own class in a chain": lambda text: OwnRunnable(text) | StrOutputParser(),
    "chat model in a chain": lambda text: WithAClient(reply=lambda _: text) | StrOutputParser(),
    "runnable ensemble": lambda text: RunnableEnsemble([closure(text)]),
    "runnable ensemble's key": lambda text: RunnableEnsemble([closure("1")], key=lambda _: text),
    "runnable ensemble's k": lambda text: RunnableEnsemble([closure("1")], k=int(text)),
    "runnable ensemble's task": lambda text: RunnableEnsemble([closure("4")], task=Rating(1, int(text))),
    "bound ensemble": lambda text: ChatEnsemble(models=[closure(text)], task=Rating(1, 5)).bind(stop=["x"]),
}


@pytest.mark.parametrize("make", SHOWN_WITH_AN_ADDRESS.values(), ids=SHOWN_WITH_AN_ADDRESS)
def test_a_runnable_that_is_built_again_keeps_its_samples_unless_it_changed(make, tmp_path):
    first, same, changed = (ensemble(make(text)) for text in "445")
    first.collect(ROWS, out := tmp_path / "out.jsonl")
    assert [llm.dry_run("collect", ROWS, out)["calls"]["own"] for llm in (same, changed)] == [0, 1]
