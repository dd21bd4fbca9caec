"""Wrappers and backslashes that would otherwise change a value in silence."""

import pytest

from tests.tasks.objects.voting import WAYS, shaped, winner

FILTER = shaped(status="string", days="integer", title="string")


def test_arguments_under_an_unknown_key_are_not_dropped_from_a_call():
    half = {"filter": {"status": "open"}, "days": 3}
    assert winner("call", FILTER, half, half, {"status": "open", "days": 3})[0] == {"status": "open", "days": 3}


@pytest.mark.parametrize("note", [{"status": "sure"}, {"days": 2, "why": "old"}, {}])
def test_a_note_beside_the_arguments_is_still_dropped(note):
    assert winner("call", FILTER, {"status": "open", "note": note})[0] == {"status": "open"}


@pytest.mark.parametrize("way", WAYS)
def test_the_schemas_own_title_is_no_value(way):
    assert winner(way, FILTER, {"title": "Order", "properties": {"days": 3}})[0] == {"days": 3}
    assert winner(way, FILTER, {"title": "Rain", "properties": {"days": 3}})[0] == {"title": "Rain", "days": 3}


@pytest.mark.parametrize(
    "text",
    [
        *(r"x \neq y", r"a \to b", r"a \nleq b", r"\tan(x)", r"\tau = 3", r"\Delta\tau", r"\rightleftarrows"),
        *(r"\because", r"\boldsymbol x", r"\bf x", r"90\textdegree", r"\triangleq"),
        *(r"\bcat", r"\bthe cat\b", r"\b(a|b)", r"C:\temp", r"D:\new"),
    ],
)
def test_a_command_a_word_bound_or_a_folder_keeps_its_backslash(text):
    assert winner("object", shaped(x="string"), f'{{"x": "{text}"}}')[0] == {"x": text}


@pytest.mark.parametrize(
    "text", ["a = 1 \ne = 2", "x\neq = 1", "1\textra", "fr\tau revoir", "eat \tan egg", "C:\nYes", "a\b", "\fpage"]
)
def test_a_control_character_stays_one(text):
    assert winner("object", shaped(x="string"), {"x": text})[0] == {"x": text}
