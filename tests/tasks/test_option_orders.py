"""`permute` leaves the meaning of options that refer to other options."""

import re

import pytest

from tests.support import says
from topla_lc import ChatEnsemble


def orders_shown(choices):
    member = says("Final answer: A")
    ChatEnsemble(models=[member], task="choice", permute=True, k=len(choices)).invoke("Which?", choices=choices)
    return {tuple(re.findall(r"(?m)^[A-Z]\. (.*)", messages[-1].text)) for messages, *_ in member.prompts}


@pytest.mark.parametrize(
    "last",
    [
        "None of the above",
        "all of the above.",
        "All the above are correct",
        "None of these",
        "None of the mentioned",
        "None of the earlier ones",
        "None of the other options",
        "None of the answers is right",
        "Neither",
        "Both of them",
        "More than one of the above",
        "Ninguna de las anteriores",
        "以上都不是",
    ],
)
def test_an_option_about_the_others_keeps_its_place(last):
    assert orders_shown(["tin", "zinc", last]) == {("tin", "zinc", last), ("zinc", "tin", last)}


def test_no_option_moves_past_one_about_those_above():
    shown = orders_shown(["tin", "zinc", "Both of the above", "lead", "None of the above"])
    assert {order[2:] for order in shown} == {("Both of the above", "lead", "None of the above")}
    assert len(shown) == 2


@pytest.mark.parametrize(
    "last",
    [
        "Both A and B",
        "(a) and (c)",
        "Neither A nor B",
        "A & C only",
        "A, B and C are true",
        "Options 1 and 2",
        "The first two",
    ],
)
def test_nothing_moves_if_an_option_names_places(last):
    assert orders_shown(["tin", "zinc", "lead", last]) == {("tin", "zinc", "lead", last)}


@pytest.mark.parametrize(
    "choices",
    [
        ["Above 100 °C", "Below the skin", "Neither agree nor disagree"],
        ["Vitamins A and B", "I and II only", "None"],
        ["A", "B", "Assistant C"],
        ["Option A", "Option B"],
        ["All of the cells die", "Both parents carry it", "One of the other planets moved"],
    ],
)
def test_other_options_all_rotate(choices):
    assert orders_shown(choices) == {(*choices[turn:], *choices[:turn]) for turn in range(len(choices))}
