"""What every task must do. Each is run through the same ensemble code."""

import json
import random
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage

import topla_lc
from tests.support import Scripted, decision, says
from tests.tasks.meaning.scripted import judge_of
from tests.tasks.test_two_parts import Booking
from topla_lc import ChatEnsemble, Labels, Rating, Task
from topla_lc.data.ballot import Votes
from topla_lc.data.samples import Call, Sample
from topla_lc.decide import Decider, plain_combiner
from topla_lc.fitting.graders import Grader
from topla_lc.tasks.base import Part, Verbatim
from topla_lc.tasks.choice import Choice
from topla_lc.tasks.labels.renamed import Renamed
from topla_lc.tasks.meaning.task import ByMeaning
from topla_lc.tasks.number import Number
from topla_lc.tasks.objects.calls import ToolCalls
from topla_lc.tasks.objects.structure import Structure
from topla_lc.tasks.objects.structured import StructuredObject
from topla_lc.tasks.objects.toolbox import Toolbox
from topla_lc.tasks.short import Short
from topla_lc.tasks.text import Text

SCHEMA = {"type": "object", "properties": {"n": {"type": "number"}, "to": {"type": "string"}}, "required": ["n"]}


class OnlyRead(Task):
    def read(self, reply):
        return reply.lower().strip(".")


class Caller(Scripted):
    def bind_tools(self, tools, **options):
        return self


class Case(NamedTuple):
    task: Task
    right: str | dict
    """A reply, or the arguments of a call."""
    also_right: str | dict
    wrong: str | dict


def objects(by_field):
    task = StructuredObject(Structure.of(SCHEMA, "json_schema", by_field=by_field))
    return Case(task, '{"n": 2, "to": "a"}', '```json\n{"to": "a", "n": 2.0}\n```', '{"n": 3, "to": "b"}')


TOOLS = Toolbox([{"name": "pay", "parameters": SCHEMA}], "any", None, {})
CASES = {
    "number": Case(Number(), "0.5", "Final answer: 1/2", "2"),
    "choice": Case(Choice(["tea", "coffee"]), "tea", "Answer: A", "coffee"),
    "short": Case(Short(), "The Beatles", "beatles!", "Queen"),
    "meaning": Case(ByMeaning(judge_of(["Paris", "French capital"]), "q"), "Paris", "French capital", "Lyon"),
    "text": Case(Text(), "it rains", " it rains\n", "blue sky"),
    "verbatim": Case(Verbatim(), "x", "x ", "X"),
    "labels": Case(Labels(["Parks", "Buses", "Rent"]), "Parks, Buses", "buses; parks", "Rent"),
    "object": objects(by_field=False),
    "object by field": objects(by_field=True),
    "calls": Case(ToolCalls(TOOLS, None), {"n": 2}, {"n": 2.0, "to": ""}, {"n": 3}),
    "rating": Case(Rating(1, 5), "4", "Score: 4/5", "2"),
    "only read": Case(OnlyRead(), "yes", "Yes.", "no"),
    "two parts": Case(Booking(), "Oslo / 2", "oslo / 2.0", "Rome / 3"),
}
every_task = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def sample_of(reply):
    return Sample(reply) if isinstance(reply, str) else Sample(tool_calls=(Call("pay", json.dumps(reply)),))


def message_of(reply):
    return (
        AIMessage(reply)
        if isinstance(reply, str)
        else AIMessage("", tool_calls=[{"name": "pay", "args": reply, "id": "1"}])
    )


def answers_of(case):
    return [case.task.read_sample(sample_of(reply)).answer for reply in case[1:]]


def test_no_task_of_the_package_is_left_out():
    def concrete(kind):
        own = {kind} if kind.__module__.startswith(topla_lc.__name__) and not kind.__abstractmethods__ else set()
        return own.union(*map(concrete, kind.__subclasses__()))

    assert {kind for kind in concrete(Task) if not kind.__name__.startswith("_")} <= {
        type(case.task) for case in CASES.values()
    } | {Part, Grader, Renamed}


@every_task
def test_the_request_holds_the_question_and_leaves_the_callers_messages_alone(case):
    messages = [HumanMessage("Which one?")]
    request = case.task.build_request(messages, ["END"])
    assert (request.question, request.stop, messages) == ("Which one?", ("END",), [HumanMessage("Which one?")])
    assert "Which one?" in request.messages[-1].text


@every_task
def test_equal_answers_vote_together_and_the_gold_tells_right_from_wrong(case):
    right, also_right, wrong = answers_of(case)
    assert case.task.group([wrong, right, also_right]) == [0, 1, 1]
    grades = case.task.grade_answers([right, wrong, None], (right,))
    assert [(grade.is_right, grade.credit) for grade in grades] == [(True, 1), (False, 0), (False, 0)]


@every_task
@pytest.mark.parametrize(
    ("sample", "reason"), [(Sample(), {"empty", "against_tool_choice"}), (Sample("2", "refusal"), {"refusal"})]
)
def test_an_empty_reply_and_a_refusal_cast_no_vote(case, sample, reason):
    assert case.task.read_sample(sample).no_vote in reason


@every_task
@settings(max_examples=30)
@given(text=st.text(), finish=st.sampled_from(["stop", "length"]))
def test_any_reply_gives_an_answer_or_a_reason(case, text, finish):
    if not isinstance(case.task, OnlyRead):
        answer, reason = case.task.read_sample(Sample(text, finish))
        assert (answer is None) != (reason is None)


@every_task
def test_parts_join_into_the_answer_that_they_came_from(case):
    answer = answers_of(case)[0]
    joined = Decider(("a",), plain_combiner(case.task)).judge(case.task, [Votes((answer,))]).answer
    assert case.task.group([answer, joined]) == [0, 0]


@every_task
@pytest.mark.parametrize("adaptive", [False, True])
def test_the_majority_wins_and_the_decision_is_json(case, adaptive):
    members = [Caller(reply=lambda _, reply=reply: message_of(reply)) for reply in (case.wrong, *case[1:3])]
    llm = ChatEnsemble(models=members, task=case.task, adaptive=adaptive and case.task.supports_feature("adaptive"))
    result = decision(llm.invoke("q"))
    assert result["answer"] == case.task.show_answer(answers_of(case)[0])
    assert (result["status"], result["confidence"]) == ("answered", pytest.approx(2 / 3))
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert decision(llm.with_abstention(min_confidence=0.7).invoke("q"))["status"] == "undecided"


@pytest.mark.parametrize("name", [name for name in CASES if name != "calls"])
def test_a_fit_finds_the_expert_and_survives_saving(name, tmp_path):
    """Records hold no tool calls, so that task is left out."""
    case, rng, skills = CASES[name], random.Random(0), {"poor": 0.2, "expert": 0.95, "weak": 0.3}
    rows = []
    for number in range(120):
        gold, other = rng.sample([case.right, case.wrong], 2)
        outputs = {name: {"samples": [gold if rng.random() < skill else other]} for name, skill in skills.items()}
        rows.append({"question": f"q{number}", "gold": gold, "outputs": outputs})
    members = {name: says(case.right, name=name) for name in skills}
    llm = ChatEnsemble(models=list(members.values()), task=case.task)
    fitted = llm.fit(rows, out=tmp_path, report=tmp_path / "page.html", progress=False)
    lines = [fitted.report[line].get("accuracy", fitted.report[line].get("f1")) for line in ("ensemble", "vote")]
    assert fitted.report["best_member"] == "expert" and lines[0] > 0.85 > 0.6 > lines[1]
    assert "expert" in (tmp_path / "page.html").read_text()
    loaded = ChatEnsemble.load(tmp_path, members, task=None if case.task.saved_settings() else case.task)
    now, then = (list(one.predict(rows[:10], progress=False)) for one in (loaded, fitted))
    assert [(row["answer"], row["confidence"]) for row in now] == [(row["answer"], row["confidence"]) for row in then]
