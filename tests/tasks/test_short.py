"""The short task."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.reading import Short

SHORT = Short()


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (" Lisbon\n", "Lisbon"),
        ("Lisbon is the capital of Portugal.", "Lisbon is the capital of Portugal"),
        ("The capital is **Lisbon**. It lies on the Tagus.", "Lisbon"),
        ("Lisbon\n\nIt has been the capital since 1255, and it lies on the Tagus.", "Lisbon"),
        ("Sure! Here is the capital:\n\nLisbon", "Lisbon"),
        ("Porto is second in size.\n**Final answer:** Lisbon.", "Lisbon"),
        ("The answer is Lisbon, which lies on the Tagus.", "Lisbon"),
        ("The answer is Lisbon. It lies on the Tagus.", "Lisbon"),
        ("Answer: Lisbon (Lisboa)", "Lisbon"),
        ('The answer is "Lisbon."', "Lisbon"),
        (r"$\boxed{\text{Lisbon}}$", "Lisbon"),
        ('{"answer": "S\\u00e3o Paulo", "note": "not Rio"}', "São Paulo"),
        ("The answer is Porto. Wait, no, it's Lisbon.", "Lisbon"),
        ("Lisbon\nQ: What is the capital of Peru?\nA: Lima", "Lisbon"),
        ("A: Lisbon", "Lisbon"),
        ("Final answer: J. R. R. Tolkien", "J. R. R. Tolkien"),
        ("Final answer: St. Louis, Missouri", "St. Louis, Missouri"),
        ("Final answer: Washington, D.C.", "Washington, D.C."),
        ("Final answer: Vitamin A. It helps sight.", "Vitamin A"),
        ("Final answer: Trick or Treat", "Trick or Treat"),
        ("Final answer: Panic! at the Disco", "Panic! at the Disco"),
        ("Final answer: M*A*S*H", "M*A*S*H"),
        ("Final answer: -3.5", "-3.5"),
        ("Final answer: C#", "C#"),
        ("Final answer: right", "right"),
        ("東京。", "東京"),
        ("Final answer: either Lisbon or Porto", None),
        ("Final answer: unknown", None),
        ("The answer is not Porto.", None),
        ("I'm not sure.", None),
        ("Let me think. Porto is large. Braga is old. Faro is warm.", None),
        ("- Lisbon\n- Porto\n- Braga", None),
        ("...", None),
    ],
)
def test_the_words_of_the_answer_are_read(reply: str, answer: str | None) -> None:
    assert SHORT.read(reply) == answer


@pytest.mark.parametrize(
    "spellings",
    [
        ["The Hague", "hague", "the  HAGUE."],
        ["Dvořák", "Dvorak"],
        ["Søren", "Soren"],
        ["J. K. Rowling", "JK Rowling", "J.K. Rowling"],
        ["U.S.A.", "USA"],
        ["Spider-Man", "spider man", "Spiderman"],
        ["Guns N’ Roses", "guns n roses"],
        ["Tom & Jerry", "Tom and Jerry"],
        ["1,000", "1000", "1000.0", "one thousand", "a thousand"],
        ["Apollo Eleven", "Apollo 11"],
        ["50%", "50 percent", "fifty per cent"],
        ["4th of July", "July 4", "the fourth of July"],
        ["0.5", ".50"],
        ["−5", "-5", "minus five"],
        ["H₂O", "H2O"],
        ["Москва", "МОСКВА!"],
        ["The The", "the the"],
    ],
    ids=lambda spellings: spellings[0],
)
def test_spellings_of_one_answer_are_one_vote(spellings: list[str]) -> None:
    assert SHORT.group(spellings) == [0] * len(spellings)


@pytest.mark.parametrize(
    "answers",
    [
        ["C", "C++", "C#"],
        ["5", "-5", "$5", "£5", "5%", "5th", ".5"],
        ["3.5", "35", "3/5", "3:5", "3-5", "3 5"],
        ["The The", "The", "A", "An"],
        ["Vitamin A", "Vitamin", "Vitamin D"],
        ["A minor", "minor"],
        ["A+", "A-", "A", "A*"],
        ["007", "7"],
        ["Python 3.10", "Python 3.1"],
        ["10²", "102"],
        ["東京", "京都", "北京"],
        ["かき", "かぎ"],
        ["мой", "мои"],
        ["कम", "काम"],
        ["?", "!", "🙂", "🙁"],
    ],
    ids=lambda answers: answers[0],
)
def test_different_answers_stay_apart(answers: list[str]) -> None:
    assert SHORT.group(answers) == list(range(len(answers)))


@given(st.from_regex(r"[b-z][a-z]{3,8}( [a-z]{4,8}){0,2}", fullmatch=True))
def test_case_spacing_and_an_article_never_matter(words: str) -> None:
    assert SHORT.key(f" The  {words.upper()}. ") == SHORT.key(words)


def test_the_instruction_asks_for_a_line_that_is_read() -> None:
    asked = SHORT.instruction().split('"')[1]
    assert SHORT.read(f"Porto is smaller.\n{asked.replace('<answer>', 'Lisbon')}") == "Lisbon"
