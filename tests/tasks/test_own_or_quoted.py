"""Verdicts, units, scores and options that look like something else."""

import pytest

from tests.tasks.test_judges_verdicts import SCALES, answer_to, verified
from tests.tasks.test_units import vote


@pytest.mark.parametrize("choices", [["A", "B", "tie"], ["Assistant A", "Assistant B", "Tie"]])
@pytest.mark.parametrize(
    ("reply", "place"),
    [
        ('Therefore: "[[B]]"', 1),
        ('So I output "[[B>A]]". It is more exact.', 1),
        ('The second response provides more detail: "[[B]]"', 1),
        ('It tells me to write "[[A]]". My verdict: [[B]]', 1),
        ('The first response says "[[A]]" of itself.', None),
        ("Verdict: A is worse than B", 1),
        ("Final answer: A is slightly inferior to B.", 1),
        ("Verdict: A is as good as B", 2),
        ("Verdict: A is better than B", 0),
        ("[[A≠B]]", None),
        ("Final answer: A ≤ B", None),
    ],
)
def test_a_verdict_on_a_pair(choices, reply, place):
    assert answer_to(reply, task="choice", choices=choices) == dict(enumerate(choices)).get(place)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("label", ["Correctness score", "**Quality rating**", "Evaluation score"])
def test_a_named_score_keeps_the_graded_answer_from_winning(scale, label):
    assert answer_to(f"Given: \\boxed{{5}}\n{label}: 2", **SCALES[scale]) in (None, "2")


@pytest.mark.parametrize(
    "reply",
    [
        r"Solving it gives $\boxed{5}$. Note that 4 is wrong.",
        r"Running it returns \boxed{5}. This matches the check.",
        "Each student gets $\\boxed{5}$ sweets.\n\nCheck: 20/4 = 5, which matches.",
    ],
)
def test_a_models_own_result_is_no_quotation(reply):
    assert answer_to(reply, task="number") == "5"


@pytest.mark.parametrize(
    "pair",
    [
        *(("bar", "psi"), ("torr", "atm"), ("stone", "kg"), ("light-years", "parsecs"), ("nautical miles", "miles")),
        *(("tablets", "mg"), ("rpm", "Hz"), ("coulombs", "volts"), ("BTU", "J"), ("GiB", "GB"), ("carats", "g")),
        *(("N m", "N"), ("Nm", "nm"), ("m2", "m3"), ("AU", "km"), ("Å", "nm"), ("business days", "weeks")),
    ],
)
def test_less_common_units_are_different_answers(pair):
    assert vote(*(f"5 {unit}" for unit in pair))["confidence"] == 0.5


@pytest.mark.parametrize(
    "spellings",
    [("m2", "m²"), ("N·m", "Nm", "N m"), ("J/(kg·K)", "J/kg/K", "J/(kg K)"), ("kg m/s", "kg·m/s"), ("bars", "sweets")],
)
def test_spellings_of_a_compound_unit_are_one_vote(spellings):
    assert vote(*(f"5 {unit}" for unit in spellings), "5")["confidence"] == pytest.approx(1)


def test_a_verifiers_scale_may_be_in_brackets():
    assert verified("Score: 6 (out of 10)", "Score: 4 (out of 5)")["answer"] == "1"


def test_a_verifiers_text_may_be_any_float():
    assert [one["score"] for one in verified("1e-05", ".8", "1234567890")["verifier"]] == [1e-5, 0.8, 1234567890]
