from fractions import Fraction
from math import log

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.meaning.scripted import ScriptedJudge, judge_of
from topla_lc.meaning import ByMeaning
from topla_lc.tasks.meaning.wording import figures_in


def are_joined(a, b, question="What is it?", unlike_pairs=200):
    """By a judge that agrees to whatever it is asked."""
    judge = ScriptedJudge(lambda *_: 1.0)
    judge.unlike_pairs = unlike_pairs
    return ByMeaning(judge, question).group([a, b]) == [0, 0]


def entropy(a, b, question="What is it?"):
    """With a judge that joins nothing, only their wording can bring it below log 2."""
    return ByMeaning(judge_of(), question).entropy([a, b], [1, 1])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,500, 1.5 thousand or fifteen hundred", [1500]),
        ("Henry VIII, the 8th or eighth", [8]),
        ("1990-1994", [1990, 1994]),
        ("-40 or minus forty", [-40]),
        ("3/4 or .75", [Fraction(3, 4)]),
        ("7/4/1776", [7, 4, 1776]),
        ("I think Michael I. Jordan", []),
        ("Super Bowl XLIV", [44]),
    ],
)
def test_figures_are_read_by_value(text, values):
    assert figures_in(text) == set(values)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("in 1969", "in 1968"),
        ("four", "5"),
        ("-5 degrees", "5 degrees"),
        ("3.14", "31.4"),
        ("2 million", "2 billion"),
        ("Henry VII", "Henry VIII"),
        ("May 4, 1970", "May 5, 1970"),
        ("Paris", "It is not the city of Paris"),
        ("It can fly", "It can't fly"),
        ("It is", "It isn’t"),
        ("Yes", "No"),
    ],
)
def test_different_numbers_and_negations_clash(a, b):
    assert not are_joined(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("four", "4 legs"),
        ("1969", "July 20, 1969"),
        ("World War II", "the Second World War"),
        ("Paris", "Paris, not Lyon"),
        ("Peru", "Peru does not border it"),
        ("No", "No, it cannot"),
        ("No. 10 Downing Street", "10 Downing Street"),
    ],
)
def test_other_differences_are_left_to_the_judge(a, b):
    assert are_joined(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Paris", "The capital of France is Paris"),
        ("Shekel", "Sheckel"),
        ("USA", "the United States of America"),
        ("four", "4"),
        ("Pelé", "It was Pele"),
    ],
)
def test_rewordings_look_alike(a, b):
    assert are_joined(a, b, "What is the capital of France?", unlike_pairs=0)
    assert not are_joined(a, "Lyon", "What is the capital of France?", unlike_pairs=0)


def test_the_questions_own_words_make_no_likeness():
    found = entropy("The capital of France is Lyon", "The capital of France is Paris", "Capital of France?")
    assert found == pytest.approx(log(2))


@given(*[st.text() | st.text("0123456789/.,- IVXnot")] * 2)
def test_any_two_texts_compare_the_same_both_ways(a, b):
    assert 0 <= entropy(a, b) == entropy(b, a) <= log(2) + 1e-12
    assert are_joined(a, b) == are_joined(b, a)
    assert are_joined(a, a)
