from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topla_lc.tasks.meaning.wording import clash, figures_in, likeness, look_alike, wording_of


def both(a, b, question="What is it?"):
    return wording_of(a, question), wording_of(b, question)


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
    assert clash(*both(a, b))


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
    assert not clash(*both(a, b))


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
    assert look_alike(*both(a, b, "What is the capital of France?"))


def test_the_questions_own_words_make_no_likeness():
    assert likeness(*both("The capital of France is Lyon", "The capital of France is Paris", "Capital of France?")) == 0


@given(*[st.text() | st.text("0123456789/.,- IVXnot")] * 2)
def test_any_two_texts_compare_the_same_both_ways(a, b):
    first, second = both(a, b)
    assert 0 <= likeness(first, second) == likeness(second, first) <= 1
    assert clash(first, second) == clash(second, first)
    assert not clash(first, first)
