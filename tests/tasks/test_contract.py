"""What every task must do. Each is run through the same ensemble code."""

import json
import random
import re
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage

from tests.chat.agents.doubles import does
from tests.support import decision
from tests.tasks.meaning.scripted import judge_of
from tests.tasks.test_two_parts import Booking
from topla_lc import ChatEnsemble, Labels, Rating, Task, UsageError

SCHEMA = {"type": "object", "properties": {"n": {"type": "number"}, "to": {"type": "string"}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": SCHEMA}}]


class OnlyRead(Task):
    def read(self, reply):
        return reply.lower().strip(".")


@dataclass
class Case:
    settings: dict
    right: str | dict
    """A reply, or the arguments of a call."""
    also_right: str | dict
    wrong: str | dict
    answer: object
    """The right one, as the decision gives it."""
    form: dict = field(default_factory=dict)
    """The schema or the tools, as `fit` takes them."""

    def ensemble(self, replies, **settings):
        """Of members that each give one reply, by name."""
        models = [does(one if isinstance(one, str) else [("pay", one)], name) for name, one in replies.items()]
        return ChatEnsemble(models=models, **self.settings | settings)

    def asked(self, llm, messages="q", **options):
        """The decision of a live call."""
        bind_options = self.form.get("bind_options", {})
        if "schema" in self.form:
            bound = llm.with_structured_output(self.form["schema"], include_raw=True, **bind_options)
            return decision(bound.invoke(messages, **options)["raw"])
        bound = llm.bind_tools(self.form["tools"], **bind_options) if self.form else llm
        return decision(bound.invoke(messages, **options))

    def predicted(self, *outputs, **settings):
        llm = self.ensemble(dict.fromkeys("abc"[: len(outputs)], self.wrong), **settings)
        record = {"question": "q", "outputs": dict(zip("abc", outputs, strict=False))}
        (result,) = llm.predict([record], progress=False, **self.form)
        return result

    def gold_of(self, reply):
        if isinstance(reply, dict):
            return [{"name": "pay", "args": reply}]
        return json.loads(reply) if self.form else reply


def output_of(reply):
    if isinstance(reply, str):
        return {"samples": [reply]}
    return {"samples": [""], "tool_calls": [[{"name": "pay", "arguments": json.dumps(reply)}]]}


def answer_in(result):
    return result.get("object") or result.get("tool_calls") or result["answer"]


def objects(by_field):
    form = {"schema": SCHEMA | {"title": "Order"}, "bind_options": {"method": "json_schema", "by_field": by_field}}
    replies = '{"n": 2, "to": "a"}', '```json\n{"to": "a", "n": 2.0}\n```', '{"n": 3, "to": "b"}'
    return Case({"task": "object"}, *replies, {"n": 2, "to": "a"}, form)


CASES = {
    "number": Case({"task": "number"}, "0.5", "Final answer: 1/2", "2", "0.5"),
    "choice": Case({"task": "choice", "choices": ["tea", "coffee"]}, "tea", "Answer: A", "coffee", "tea"),
    "short": Case({"task": "short"}, "The Beatles", "beatles!", "Queen", "The Beatles"),
    "meaning": Case(
        {"task": "short", "judge": judge_of(["Paris", "French capital"])}, "Paris", "French capital", "Lyon", "Paris"
    ),
    "text": Case({"task": "text"}, "it rains", " it rains\n", "blue sky", "it rains"),
    "verbatim": Case({"task": OnlyRead().part_task("any")}, "x", "x ", "X", "x"),
    "labels": Case(
        {"task": Labels(["Parks", "Buses", "Rent"])}, "Parks, Buses", "buses; parks", "Rent", ["Buses", "Parks"]
    ),
    "object": objects(by_field=False),
    "object by field": objects(by_field=True),
    "tools": Case(
        {"task": "tools"},
        {"n": 2},
        {"n": 2.0, "to": ""},
        {"n": 3},
        [{"name": "pay", "args": {"n": 2}}],
        {"tools": TOOLS, "bind_options": {"tool_choice": "any"}},
    ),
    "rating": Case({"task": Rating(1, 5)}, "4", "Score: 4/5", "2", "4"),
    "only read": Case({"task": OnlyRead()}, "yes", "Yes.", "no", "yes"),
    "two parts": Case({"task": Booking()}, "Oslo / 2", "oslo / 2.0", "Rome / 3", "Oslo / 2"),
}
OWN_TASKS = ("verbatim", "only read", "two parts")


def for_tasks(without=()):
    kept = {name: case for name, case in CASES.items() if name not in without}
    return pytest.mark.parametrize("case", kept.values(), ids=kept)


def test_no_task_of_the_package_is_left_out():
    with pytest.raises(UsageError, match="the tasks are") as refused:
        ChatEnsemble(models=[does("4")], task="unknown")
    assert set(re.findall(r"\w+", str(refused.value).partition("the tasks are")[2])) <= CASES.keys()


@for_tasks()
def test_the_request_holds_the_question_and_leaves_the_callers_messages_alone(case):
    llm, messages = case.ensemble({"a": case.right}), [HumanMessage("Which one?")]
    case.asked(llm, messages, stop=["END"])
    (seen,) = llm.models[0].seen
    assert "Which one?" in seen["messages"][-1].text and seen["stop"] == ["END"]
    assert messages == [HumanMessage("Which one?")]


@for_tasks()
def test_equal_answers_vote_together(case):
    result = case.predicted(*map(output_of, (case.wrong, case.right, case.also_right)))
    assert list(result["distribution"].values()) == pytest.approx([2 / 3, 1 / 3])


@for_tasks()
def test_the_gold_tells_right_from_wrong(case):
    replies = {"right": case.right, "wrong": case.wrong, "silent": ""}
    outputs = {name: output_of(reply) for name, reply in replies.items()}
    rows = [{"question": "q", "gold": case.gold_of(case.right), "outputs": outputs}]
    lines = case.ensemble(replies).evaluate(rows, progress=False, **case.form)["members"]
    assert [lines[name].get("accuracy", lines[name].get("f1")) for name in replies] == [1, 0, 0]


@for_tasks()
@pytest.mark.parametrize(
    ("output", "reasons"),
    [({"samples": [""]}, {"empty", "against_tool_choice"}), ({"samples": ["2"], "finish": ["refusal"]}, {"refusal"})],
)
def test_an_empty_reply_and_a_refusal_cast_no_vote(case, output, reasons):
    result = case.predicted(output)
    (reason,) = result["members"]["a"]["unreadable_because"]
    assert result["status"] == "undecided" and reason in reasons


@for_tasks(without=["only read"])
@settings(max_examples=6)
@given(replies=st.lists(st.tuples(st.text(), st.sampled_from(["stop", "length"])), min_size=5, max_size=10))
def test_any_reply_gives_an_answer_or_a_reason(case, replies):
    texts, finishes = map(list, zip(*replies, strict=True))
    member = case.predicted({"samples": texts, "finish": finishes}, k=len(replies))["members"]["a"]
    assert (len(member["answers"]), member["errors"]) == (len(replies), [])
    assert member["answers"].count(None) == sum(member["unreadable_because"].values())


@for_tasks()
def test_parts_join_into_the_answer_that_they_came_from(case):
    assert answer_in(case.predicted(output_of(case.right))) == case.answer


@for_tasks()
@pytest.mark.parametrize("adaptive", [False, True])
def test_the_majority_wins_and_the_decision_is_json(case, adaptive):
    replies = {"a": case.wrong, "b": case.right, "c": case.also_right}
    llm = case.ensemble(replies, adaptive=adaptive and case is not CASES["text"])
    result = case.asked(llm)
    assert answer_in(result) == case.answer
    assert (result["status"], result["confidence"]) == ("answered", pytest.approx(2 / 3))
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert case.asked(llm.with_abstention(min_confidence=0.7))["status"] == "undecided"


@pytest.mark.parametrize("name", CASES)
def test_a_fit_finds_the_expert_and_survives_saving(name, tmp_path):
    case, rng, skills = CASES[name], random.Random(0), {"poor": 0.2, "expert": 0.95, "weak": 0.3}
    rows = []
    for number in range(120):
        gold, other = rng.sample([case.right, case.wrong], 2)
        outputs = {name: output_of(gold if rng.random() < skill else other) for name, skill in skills.items()}
        rows.append({"question": f"q{number}", "gold": case.gold_of(gold), "outputs": outputs})
    llm = case.ensemble(dict.fromkeys(skills, case.right))
    fitted = llm.fit(rows, out=tmp_path, report=tmp_path / "page.html", progress=False, **case.form)
    lines = [fitted.report[line].get("accuracy", fitted.report[line].get("f1")) for line in ("ensemble", "vote")]
    assert fitted.report["best_member"] == "expert" and lines[0] > 0.85 > 0.6 > lines[1]
    assert "expert" in (tmp_path / "page.html").read_text()
    own = {"task": case.settings["task"] if name in OWN_TASKS else None, "judge": case.settings.get("judge")}
    loaded = ChatEnsemble.load(tmp_path, dict(zip(skills, llm.models, strict=True)), **own)
    now, then = (list(one.predict(rows[:10], progress=False)) for one in (loaded, fitted))
    assert [(row["answer"], row["confidence"]) for row in now] == [(row["answer"], row["confidence"]) for row in then]
