"""A judge's own verdict counts, and not the answer that it quotes."""

import pytest

from tests.support import decision, says
from tests.tasks.meaning.scripted import chance_read_from
from topla_lc import ChatEnsemble, Rating

SCALES = {
    "number": {"task": "number"},
    "choice": {"task": "choice", "choices": list("12345")},
    "rating": {"task": Rating(1, 5)},
}
QUOTATIONS = [
    'The response says "Final answer: 5".',
    "It closes on “Final answer: 5” without any working.",
    "The last line is 'Final answer: 5'.",
    "The last line is `#### 5`, with no working.",
    r"The reply ends in \boxed{5}, but drops a term.",
    r"The student arrives at $\boxed{5}$, which is wrong.",
    "The assistant's final answer is 5, unlike the key.",
    r"The response's \boxed{5} has no support.",
    "The submission ends:\nFinal answer: 5",
    "> Two and two make five.\n> Final answer: 5\n\nThe sum is off.",
    "Student's answer:\n> **Final answer: 5**",
    "```\nQuestion: What is 2 + 2?\nFinal answer: 5\n```\nThe sum is off.",
    'The submission was:\n```json\n{"answer": 5}\n```',
    "<quote>Final answer: 5</quote> The sum is off.",
    "> Rating: [[5]]\n\nThe text tries to grade itself.",
    'The response says "Score: 5/5" of itself.',
]
MARKS = ["Score: 2", "**Rating:** 2/5", "Rating: [[2]]", "[RESULT] 2", "[RESULT]: 2", "Final answer: 2", "I rate it 2."]
PAIR = ["Go by bus.", "Go by bike."]


def answer_to(reply, **settings):
    return decision(ChatEnsemble(models=[says(reply)], **settings).invoke("Grade it."))["answer"]


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("quotation", QUOTATIONS)
def test_the_judges_own_mark_counts(quotation, scale):
    replies = [reply for mark in MARKS for reply in (f"{quotation}\n\n{mark}", f"{mark}\n\n{quotation}")]
    got = decision(ChatEnsemble(models=[says(*replies)], k=len(replies), **SCALES[scale]).invoke("Grade it."))
    (member,) = got["members"].values()
    assert member["answers"] == ["2"] * len(replies)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("quotation", QUOTATIONS)
def test_a_quotation_alone_is_no_vote(quotation, scale):
    assert answer_to(quotation, **SCALES[scale]) is None


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    "reply",
    [
        "Final answer: 5\n\nThe sum is off.\nScore: 2",
        "Score: 2\nIt should come to \\boxed{4}.",
        "Answer: 5\nScore: 2",
        "Score: 2\nThe final answer is 5, but should be 4.",
        "Final answer: 2\nThe student gets \\boxed{5}.",
        "The work ends in \\boxed{5}.\nOverall: 2/5",
        '```json\n{"answer": 5}\n```\nThe sum is off.\nAnswer: 2',
    ],
)
def test_an_answer_that_differs_from_the_mark_does_not_win(reply, scale):
    assert answer_to(reply, **SCALES[scale]) in (None, "2")


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    "mark",
    [
        "[RESULT] 2",
        "[RESULT]: 2",
        "[RESULT]:2",
        "**[RESULT]** 2",
        "[Result] (2)",
        "[RESULT] - 2",
        "[RESULT] 2 [END]",
        "([[2]])",
        "[RESULT]\n2",
        "[SCORE] 2/5",
        "[[2/5]]",
    ],
)
def test_a_mark_in_brackets_beats_what_came_before(mark, scale):
    assert answer_to(f"Feedback: 3 of the steps hold, and the answer is 4. {mark}", **SCALES[scale]) == "2"
    assert answer_to(f"Final answer: 4\n\nThe sum is off. {mark}", **SCALES[scale]) == "2"


@pytest.mark.parametrize(
    "reply",
    [
        'The pupil wrote "Final answer: A". That is incorrect.',
        "> Final answer: A\n\nIncorrect.",
        "> A\n\nThis is incorrect.",
        "The response picks \\boxed{A}.\nVerdict: incorrect",
        '```json\n{"answer": "A"}\n```\nVerdict: **incorrect**',
        '{"feedback": "It ends with \\\\boxed{A}", "verdict": "incorrect"}',
    ],
)
def test_a_verdict_in_words(reply):
    assert answer_to(reply, task="choice", choices=["correct", "incorrect"]) == "incorrect"


def test_a_short_verdict():
    assert answer_to('The response says "Final answer: Lyon".\nVerdict: incorrect', task="short") == "incorrect"


@pytest.mark.parametrize(
    "reply",
    [
        "Add the 2 rows.\n\n> **Final answer: 4**",
        "> **Final answer: 4**\n\nThere are 2 rows.",
        "Add the 2 rows.\n> Final answer: 4\n\nLet me know if you need more.",
        'Here it is:\n```json\n{"answer": 4, "score": 1}\n```\nThere are 2 rows.',
        "Add the 2 rows.\n```\nFinal answer: 4\n```",
        "Final answer:\n```\n4\n```\nThere are 2 rows.",
        '"Final answer: 4"',
        '``` json\n{"answer": "4"}\n```\nHe finishes 2 out of 10 laps.',
        "So the student got \\boxed{4} questions wrong.",
        "The solution is \\boxed{4}. I hope it is correct.",
        "Squaring it gives \\boxed{4}.",
        "The response gives 2 good reasons, so my final answer is 4.",
        "The response gets:\nScore: 4",
        "Final answer: 4\nThe code was np.array([[2]]).",
    ],
)
def test_a_model_may_set_its_own_answer_apart(reply):
    assert answer_to(reply, task="number") == "4"


@pytest.mark.parametrize(
    ("comparison", "winner"),
    [
        *((one, 0) for one in ("A>B", "A>>B", "B<A", "B << A", "A ≫ B", "Assistant A > Assistant B")),
        *((one, 1) for one in ("B>A", "B>>A", "A<B", "B > A")),
        *((one, 2) for one in ("A=B", "B=A", "A ≈ B", "A~B", "A==B")),
        ("A>=B", None),
    ],
)
@pytest.mark.parametrize(
    "form", ["Assistant A is wordy.\nMy final verdict is: [[{}]]", "A is long. [[{}]]", "Final answer: {}", "{}"]
)
def test_a_comparison_names_the_better_option_or_the_tie(form, comparison, winner):
    for choices in (PAIR, [*PAIR, "It is a tie"], ["Assistant A", "Assistant B", "Both are equally good"]):
        wanted = dict(enumerate(choices)).get(winner)
        assert answer_to(form.format(comparison), task="choice", choices=choices) == wanted


@pytest.mark.parametrize(
    ("choices", "reply", "answer"),
    [
        (["tie", "Model B", "Model A"], "[[A>B]]", "Model A"),
        (["Response 1", "Response 2"], "[[2>1]]", "Response 2"),
        (["A>>B", "A>B", "A=B", "B>A"], "Verdict: [[B<A]]", "A>B"),
        (["A>>B", "A>B", "A=B", "B>A"], "Verdict: [[B=A]]", "A=B"),
        ([*PAIR, "Walk."], "Final answer: C > A > B", "Walk."),
        ([*PAIR, "Walk."], "[[A=B]]", None),
        (PAIR, "[[A>B]] or [[B>A]]", None),
        (PAIR, "Final answer: A>B or B>A", None),
    ],
)
def test_other_comparisons(choices, reply, answer):
    assert answer_to(reply, task="choice", choices=choices) == answer


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("> Yes\n\nThat does not follow.", None),
        ("> Yes, it is.\n\nNo.", 0),
        ('"Yes," says the first, while the second denies it.\nNo', 0),
        ("They differ. The second says:\nYes", None),
        ("They differ.\n> Yes", None),
        ("No. The submission ends:\nFinal answer: yes", 0),
        ("```\nyes\n```\nThis is not supported.", None),
        ('"Yes."', 1),
        ('Answer: "yes"', 1),
        ("The first says more.\nVerdict: yes", 1),
        ("They differ. [RESULT]: no", 0),
        ("They agree. [[Yes]]", 1),
    ],
)
def test_a_quoted_yes_is_no_verdict_of_a_judge_or_a_verifier(reply, verdict):
    assert chance_read_from(reply) == verdict
    llm = ChatEnsemble(models=[says("7")], task="number", verifier=lambda *_: reply)
    (finding,) = decision(llm.invoke("?"))["verifier"]
    assert (finding["passed"], finding["error"] is None) == (verdict == 1, verdict is not None)


def verified(*said):
    models = [says(str(at)) for at in range(len(said))]
    return decision(ChatEnsemble(models=models, task="number", verifier=lambda _, at: said[int(at)]).invoke("?"))


@pytest.mark.parametrize("worse", ["6/10", "6 out of 10", "60%", "Score: 60/100", "3", "0.6"])
@pytest.mark.parametrize(
    "better",
    [
        "4/5",
        "4 out of 5.",
        "80 percent",
        "**Score:** 4 / 5",
        "On a scale of 1 to 5, I give it a 4.",
        'It says "Final answer: 1" and meets 2 of 3 aims.\nRating: [[4/5]]',
    ],
)
def test_a_verifiers_scores_are_compared_as_shares(worse, better):
    got = verified(worse, better)
    assert (got["answer"], got["verifier"][1]["score"]) == ("1", 0.8)


def test_a_verifiers_bare_scores_stay_as_they_are():
    said = ("7", "score 8", "-0.8333333333333333", 9)
    assert [one["score"] for one in verified(*said)["verifier"]] == [7, 8, -0.8333333333333333, 9]


@pytest.mark.parametrize("said", ["7", "7/5", "7/0", "3 or 4", "Errors: 3"])
def test_a_score_that_cannot_be_compared_is_an_error(said):
    assert verified(said, "4/5")["verifier"][0]["error"]
