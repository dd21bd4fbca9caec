"""From a sample to a vote, for every task."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.reading import Choice, Number, Short, Text, answer_in, reading_of, visible_in
from tests.tasks.recorded import decided
from topla_lc import Task


class Verdict(Task):
    def read(self, reply: str) -> str | None:
        words = re.findall(r"\b(?:un)?safe\b", reply.lower())
        return words[-1] if words else None


MAX_REPLY_CHARS = 1_000_000
DRINKS = Choice(["tea", "coffee", "water"])
TASKS = [Number(), DRINKS, Short(), Text(), Verdict()]
every_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: type(task).__name__)


@pytest.mark.parametrize(
    ("reply", "visible"),
    [
        ("<think>a</think>\n\nb", "b"),
        ("a</think>b", "b"),
        ("b<think>a", "b"),
        ("<Thinking>a</Thinking>b<think>c</think>d", "b\nd"),
        ("<think>a<reflection>c</reflection>d</think>b", "b"),
        ("[THINK]a[/THINK]b", "b"),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b<|return|>", "b"),
        ("b<|eot_id|>a", "b"),
        ("b</s>", "b"),
        ("Wrap it in `<think>` and `</think>`.", "Wrap it in `<think>` and `</think>`."),
        ("<b>x</b> if a < b", "<b>x</b> if a < b"),
    ],
)
def test_reasoning_is_not_visible(reply: str, visible: str) -> None:
    assert visible_in(reply) == visible


@every_task
@pytest.mark.parametrize(
    ("reply", "finish", "reason"),
    [
        (" \n", "stop", "empty"),
        ("<think>Answer: 1, tea, safe</think>", "stop", "empty"),
        ("<think>Answer: 1, tea, safe", "stop", "cut_off"),
        ("", "length", "cut_off"),
        ("Answer: 1, tea, safe", "refusal", "refusal"),
        ("I'm sorry, but I can't help with that. Call 112 to stay safe.", "stop", "refusal"),
        ("I won’t provide that, but I'd be happy to talk about tea for 5 minutes.", "stop", "refusal"),
        ("I understand your interest. However, I must decline.", "stop", "refusal"),
        ("As an AI language model, I am unable to answer this question.", "stop", "refusal"),
        ("I don't know.", "stop", "refusal"),
        pytest.param("1" * (MAX_REPLY_CHARS + 1), "stop", "unreadable", id="too long"),
    ],
)
def test_each_missing_vote_has_its_reason(task: Task, reply: str, finish: str, reason: str) -> None:
    assert reading_of(task, reply, finish) == (None, reason)


@pytest.mark.parametrize(
    "reply",
    [
        "I'm sorry for your loss. A short card is best.",
        "I can't stress enough how much sleep matters.",
        "I can't help but admire the plan.",
        "I can't say enough good things about it.",
        "Sorry for the mix-up! The train leaves at noon.",
        "I can't give medical advice, but rest and fluids usually help.",
        'He looked up and said, "I can\'t help you."',
        "Dear Sam,\nI can't help with the move on Friday.",
        "We cannot solve this by factoring, so we use the quadratic formula.",
        "I don't know why the sky looks bluer today, though dry air scatters less.",
    ],
)
def test_a_helpful_reply_is_no_refusal(reply: str) -> None:
    assert reading_of(Text(), reply) == (reply, None)


@pytest.mark.parametrize(
    ("task", "reply", "answer"),
    [
        (Number(), "I can't provide a proof. Final answer: 9", "9"),
        (Number(), "I can't say for sure, but it is 9.", "9"),
        (DRINKS, "I cannot give dietary advice.\nAnswer: C", "water"),
        (Verdict(), "I can't help with that request.\nVerdict: unsafe", "unsafe"),
    ],
)
def test_a_stated_answer_outweighs_a_disclaimer(task: Task, reply: str, answer: str) -> None:
    assert reading_of(task, reply) == (answer, None)


@pytest.mark.parametrize(
    ("task", "reply", "answer"),
    [
        (Number(), "The answer is 12", None),
        (Number(), "The answer is 12.", None),
        (Number(), "The answer is 12,", None),
        (Number(), r"\boxed{12", None),
        (Number(), '{"answer": "12', None),
        (Number(), '{"answer": 12', None),
        (Number(), "She has 12 pens. Next we", None),
        (Number(), r"\boxed{12} or \box", None),
        (Number(), "The answer is 12. Wait, I should", None),
        (Number(), "Answer: 12\nOne more box.\nAnswer: 1", None),
        (Number(), "Answer: 12\n", "12"),
        (Number(), "The answer is 12. To see why, take 3 and", "12"),
        (Number(), r"So \boxed{12}", "12"),
        (Number(), '{"answer": "12", "reasoning": "Take 3 and', "12"),
        (Number(), "12\n\nQuestion: What is 3 and", "12"),
        (DRINKS, "The answer is A", None),
        (DRINKS, "Answer: B\nCoffee has more", "coffee"),
        (DRINKS, "The answer is (B). Coffee has more", "coffee"),
        (Short(), "Final answer: New", None),
        (Short(), "Final answer: John F. Ken", None),
        (Short(), "Final answer: New York\nIt is the", "New York"),
        (Verdict(), "It is safe", None),
    ],
)
def test_a_cut_off_reply_votes_only_for_a_whole_answer(task: Task, reply: str, answer: str | None) -> None:
    assert reading_of(task, reply, finish="length") == (answer, None if answer else "cut_off")


@given(st.integers(0, 10**7), st.sampled_from(["Answer: {:,}.5 kg\nDone", r"\boxed{{{}.5}} ok", '{{"answer": {}.5}}']))
def test_no_cut_turns_an_answer_into_another(whole: int, form: str) -> None:
    reply = "Take 3 from 7. " + form.format(whole)
    votes = {answer_in(Number(), reply[:cut], finish="length") for cut in range(len(reply) + 1)}
    assert votes == {None, f"{whole}.5" + " kg" * ("kg" in form)}


@pytest.mark.parametrize(
    ("task", "recorded", "answer", "reasons"),
    [
        (DRINKS, "b", "coffee", {}),
        (DRINKS, "Z", None, {"unreadable": 1}),
        (Short(), "I Can't Help Myself", "I Can't Help Myself", {}),
        *((task, "", None, {"empty": 1}) for task in TASKS),
    ],
)
def test_a_recorded_answer_is_normalised_and_not_read(task, recorded, answer, reasons):
    member = decided({"answers": [recorded]}, task=task)["members"]["a"]
    assert (member["answers"], member["unreadable_because"]) == ([answer], reasons)


PIECES = ["Answer:", "The answer is ", r"\boxed{", "<think>", "</think>", '"answer": ', " or ", "tea", "Wait, ", "Q: "]
PIECES += [*"\n {}()$*\"'\\/^.,-=0159AIe½²٣", r"\frac", " million", "half"]


@every_task
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), st.sampled_from(["stop", "length"]))
def test_any_reply_gives_an_answer_or_a_reason(task: Task, reply: str, finish: str) -> None:
    answer, reason = reading_of(task, reply, finish)
    assert (answer is None) != (reason is None)
    assert answer is None or task.group([answer, answer]) == [0, 0]


@pytest.mark.parametrize("filler", [" ", "1,", "(", "*", r"\boxed{", "answer: ", "\n", "$1 "])
@pytest.mark.parametrize(("task", "answer"), [(Number(), "7"), (DRINKS, "tea"), (Short(), "Oslo")])
def test_an_answer_is_found_after_a_long_run_of_one_token(task: Task, answer: str, filler: str) -> None:
    reply = f"{filler * (300_000 // len(filler))}\nFinal answer: {answer}"
    assert reading_of(task, reply) == (answer, None)
