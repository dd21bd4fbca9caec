import asyncio
import threading

import numpy as np
import pytest
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

from tests.support import Scripted, decision, number_records, says
from topla_lc import ChatEnsemble, Rating, ToplaWarning, UsageError


def ensemble(replies, verifier, task="number", **settings):
    return ChatEnsemble(models=[says(one) for one in replies], task=task, verifier=verifier, **settings)


def decided(*arguments, **settings):
    return decision(ensemble(*arguments, **settings).invoke("Question?"))


def is_seven(messages, answer):
    return answer == "7"


async def is_seven_later(messages, answer):
    await asyncio.sleep(0)
    return np.bool_(answer == "7")


async def on_one_input(given):
    return given["answer"] == "7"


IN_WORDS = ChatPromptTemplate([("placeholder", "{messages}"), ("user", "{answer}")]) | Scripted(
    reply=lambda text: "Yes." if text == "7" else "No, it is not."
)


@pytest.mark.parametrize("verifier", [is_seven, is_seven_later, RunnableLambda(on_one_input), IN_WORDS])
def test_a_veto_beats_the_majority(verifier):
    llm = ensemble(["5", "5.0", "7"], verifier)
    for got in map(decision, (llm.invoke("Question?"), asyncio.run(llm.ainvoke("Question?")))):
        assert got["answer"] == "7"
        assert [(one["answer"], one["passed"]) for one in got["verifier"]] == [("5", False), ("7", True)]


def test_each_distinct_answer_is_verified_once_and_side_by_side():
    together, seen = threading.Barrier(3), []

    def verifier(messages, answer):
        seen.append((messages[-1].content, answer))
        return together.wait(20) >= 0

    assert decided(["1", "2", "2", "3", "1.0", "2"], verifier)["answer"] == "2"
    assert sorted(seen) == [("Question?", one) for one in "123"]


def test_an_async_callers_verifier_runs_on_its_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def verifier(messages, answer):
            return asyncio.get_running_loop() is loop

        return [await ensemble(["1"], verifier, adaptive=rounds).ainvoke("Question?") for rounds in (False, True)]

    assert [reply.content for reply in asyncio.run(main())] == ["1", "1"]


def test_a_failure_costs_only_that_answer():
    release = threading.Event()

    def verifier(messages, answer):
        return {"1": lambda: 1 / 0, "2": release.wait, "3": lambda: None, "4": lambda: float("nan")}.get(answer, int)()

    got = decided(["1", "1", "2", "3", "4", "5", "5"], verifier, timeout=1)
    release.set()
    errors = [one["error"] for one in got["verifier"]]
    assert (got["answer"], errors[0], errors[4]) == ("5", "ZeroDivisionError: division by zero", None)
    assert ("timeout of 1 s" in errors[1], "not None" in errors[2], "not nan" in errors[3]) == (True, True, True)
    assert decided(["1"], verifier)["reason"] == "the verifier passed no answer: ZeroDivisionError: division by zero"


SETTINGS = [
    ({"task": "text"}, ["a b", "a b", "c"], "c"),
    ({"task": "short"}, ["Oslo", "oslo", "Rome"], "Rome"),
    ({"task": "choice", "choices": ["x", "y", "z"]}, ["x", "x", "z"], "z"),
    ({"task": "labels", "choices": ["x", "y", "z"]}, ['["x"]', '["x"]', '["y", "z"]'], ["y", "z"]),
    ({"task": Rating(1, 5)}, ["2", "2", "4"], "4"),
]


@pytest.mark.parametrize(("settings", "replies", "wanted"), SETTINGS)
def test_every_task(settings, replies, wanted):
    assert decided(replies, lambda _, answer: answer == wanted, **settings)["answer"] == wanted
    best = decided(replies, lambda _, answer: -2.0 + (answer == wanted), **settings)
    assert (best["answer"], best["confidence"]) == (wanted, pytest.approx(1 / 3))
    none = decided(replies, lambda *_: False, **settings)
    assert (none["status"], none["reason"]) == ("undecided", "the verifier passed no answer")


def test_the_spelling_that_is_given_is_the_one_that_passed():
    assert decided(["paris", "Paris", "paris"], lambda _, answer: answer == "Paris", "short")["answer"] == "Paris"


def test_a_vetoed_option_loses_its_probability():
    row = {"question": "Which?", "choices": ["x", "y", "z"], "outputs": {"m": {"probs": [0.7, 0.2, 0.1]}}}
    llm = ChatEnsemble.from_records([row], task="choice", verifier=lambda _, answer: answer != "x")
    assert next(llm.predict([row], progress=False))["distribution"] == pytest.approx({"y": 2 / 3, "z": 1 / 3})


class Sum(BaseModel):
    a: int
    b: int
    c: int


def test_an_object_that_is_joined_from_fields_is_verified_too():
    replies = [Sum(a=a, b=b, c=c).model_dump_json() for a, b, c in ((1, 1, 0), (1, 0, 1), (0, 1, 1))]
    llm = ensemble(replies, lambda _, one: one.a + one.b + one.c == 2, "text")
    assert llm.with_structured_output(Sum, review=True).invoke("Two of three.")["parsed"] == Sum(a=1, b=1, c=0)


class WithTools(Scripted):
    def bind_tools(self, tools, **options):
        return self


def test_tool_calls_and_the_words_in_their_place_are_verified():
    def pay(amount: int):
        """Pays."""

    calls = [AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": n}, "id": "1"}]) for n in (900, 900, 9)]
    members = [WithTools(reply=lambda _, call=call: call) for call in calls]
    llm = ChatEnsemble(models=members, verifier=lambda _, calls: calls[0]["args"]["amount"] < 100)
    assert llm.bind_tools([pay]).invoke("Pay.").tool_calls[0]["args"] == {"amount": 9}
    members = [WithTools(reply=lambda _, words=words: words) for words in ("no", "no", "yes")]
    llm = ChatEnsemble(models=members, verifier=lambda _, answer: answer != "no")
    assert llm.bind_tools([pay]).invoke("Pay?").content == "yes"


def test_a_fuser_sees_no_vetoed_draft_and_its_own_text_is_verified():
    fuser = says("bad fusion")
    got = decided(["bad one", "good one", "good two"], lambda _, text: "bad" not in text, "text", fuser=fuser)
    assert (got["answer"], "bad one" in fuser.prompts[0][0][-1].text) == ("good one", False)


@pytest.mark.parametrize("task", ["number", "text"])
def test_adaptive_asking_stops_at_the_first_answer_that_passes(task):
    replies = ["1", "2", "3", "4", "5", "6", "7", "8"]
    got = [decided(replies, is_seven, task, adaptive=True, max_rounds=most) for most in (None, 2)]
    assert [(one["answer"], one["calls"], one["rounds"]) for one in got] == [("7", 7, 7), ("7", 8, 2)]
    assert decided(replies, lambda _, one: float(one), task, adaptive=True)["answer"] == "8"
    assert decided(replies, lambda *_: True, task, adaptive=True, quorum=2)["calls"] == 2


def nearly_always_knows(messages, answer):
    row = int(messages[-1].content.split()[2])
    return float(answer.removeprefix("The answer is ").rstrip(".") == str(row + 1)) + 0.1 * (row * len(answer) % 3)


def guesses(messages, answer):
    return np.random.default_rng([int(answer), len(messages[-1].content)]).random()


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_fit_weighs_the_scores(tmp_path, adaptive):
    skills = dict.fromkeys("abcde", 0.45)
    rows, new = number_records(80, skills), number_records(100, skills, seed=1, start=500)
    fits = [ChatEnsemble.from_records(rows, task="number", verifier=one) for one in (nearly_always_knows, guesses)]
    good, useless = (one.fit(rows, adaptive=adaptive, progress=False) for one in fits)
    good.save(tmp_path)
    with pytest.raises(UsageError, match="pass it as `verifier`"):
        ChatEnsemble.load(tmp_path)
    with pytest.warns(ToplaWarning, match="the verifier has another `code`"):
        ChatEnsemble.load(tmp_path, verifier=guesses)
    loaded = ChatEnsemble.load(tmp_path, verifier=nearly_always_knows)
    with_good, with_useless, unfitted = (one.evaluate(new, progress=False) for one in (loaded, useless, fits[1]))
    assert with_good["ensemble"]["accuracy"] > with_good["vote"]["accuracy"] + 0.1
    assert with_useless["ensemble"]["accuracy"] > unfitted["ensemble"]["accuracy"] + 0.1


def test_a_fit_on_text_keeps_best_of_n_where_it_wins():
    rows = [one | {"gold": f"The answer is {one['gold']}."} for one in number_records(60, dict.fromkeys("abcd", 0.4))]
    seen = []

    def verifier(messages, answer):
        seen.append((messages[-1].content, answer))
        return nearly_always_knows(messages, answer)

    fitted = ChatEnsemble.from_records(rows, verifier=verifier).fit(rows, cross_validate=True, progress=False)
    assert (fitted.report["combiner"], len(seen)) == ("the verifier's choice", len(set(seen)))
    assert fitted.report["ensemble"]["f1"] > fitted.report["vote"]["f1"]


def test_what_is_no_verifier():
    with pytest.raises(UsageError, match="function or a runnable"):
        ensemble(["1"], "openai/some-model")
