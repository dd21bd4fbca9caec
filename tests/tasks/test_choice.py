"""The choice task."""

from itertools import product
from string import ascii_uppercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.servers import Reply, ScriptedServer
from tests.support import says
from tests.tasks.reading import Choice
from tests.tasks.recorded import decided
from topla_lc import ChatEnsemble, UsageError

MAX_CHOICES = 256
LETTERS = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]
ANIMALS = ["otter", "heron", "sea otter", "a badger", "lynx", "mole", "newt", "owl", "stoat", "vole"]
LISTING = "A. otter\nB. heron\nC. sea otter\nD. a badger\n"

READ = [
    ("B", "B"),
    ("b.", "B"),
    ("I", "I"),
    ("**B)** heron", "B"),
    ("B. heron\n\nUnlike the otter, it has feathers. A lynx has fur.", "B"),
    ("Final answer: [B]", "B"),
    ("answer: b", "B"),
    (r"The best answer is $\boxed{\text{B}}$.", "B"),
    ("### Answer\n\n**B. heron**", "B"),
    ('{"reason": "A is a mammal", "answer": "B"}', "B"),
    ('{"label": "Heron"}', "B"),
    ("The correct option is (B), and the otter is a mammal.", "B"),
    ("答案：B", "B"),
    ("The answer is A because it swims.", "A"),
    ("The answer is a badger.", "D"),
    ("Answer: A badger", "D"),
    ("Answer: A heron", "B"),
    ("The answer is the badger.", "D"),
    ("The answer is I.", "I"),
    ("Answer: I think it is B.", "B"),
    ("I would go with B.", "B"),
    ("A careful reader will pick B.", "B"),
    ("It needs vitamin C, so it is the heron.", "B"),
    ("It is the sea otter.", "C"),
    ("It is the otter.", "A"),
    ("It's not the otter but the heron.", "B"),
    ("The answer is B, not A.", "B"),
    ("The answer is not A. It is B.", "B"),
    ("A and C are wrong, which leaves B.", "B"),
    ("Neither A nor C fits. B is correct.", "B"),
    ("Option B is correct. Option A is a mammal, and option C is too.", "B"),
    ("Answer: A\n\nWait, that has no feathers. Answer: B", "B"),
    ("The answer is A. Sorry, I mean B.", "B"),
    ("Answer: B\n\nQuestion: Which digs?\nA. mole\nB. owl\nAnswer: A", "B"),
    (LISTING + "\nThe bird is the heron.", "B"),
    (LISTING + "\nB", "B"),
    ("B. heron\n\n" + LISTING, "B"),
    ("A) otter: a mammal ✗\nB) heron: a bird ✓\nC) sea otter: a mammal ✗", "B"),
    ("The otter swims and the lynx climbs. Therefore, the heron fits best.", "B"),
    (LISTING, None),
    ("Answer:\n" + LISTING, None),
    ("(A) otter (B) heron (C) sea otter", None),
    ("The answer is A or B.", None),
    ("Answer: A, B", None),
    ("Answer: A/B", None),
    ("Answer: both B and C", None),
    ("Answer: the otter or the heron", None),
    (r"\boxed{A} or \boxed{B}", None),
    ("Answer: B. lynx", None),
    ("Answer: K", None),
    ("B looks good. Final answer: K", None),
    ("It is not the heron.", None),
    ("The answer is not B.", None),
    ("The heron is close, but none of the options is right.", None),
    ("Is it B?", None),
    ("A good question. I like it.", None),
    ("The otter swims. The heron flies.", None),
    ("A molecule of knowledge.", None),
]


@pytest.mark.parametrize(("reply", "letter"), READ)
def test_the_picked_option_is_read(reply: str, letter: str | None) -> None:
    assert Choice(ANIMALS).read(reply) == (letter and ANIMALS[LETTERS.index(letter)])


@pytest.mark.parametrize(
    ("choices", "reply", "option"),
    [
        (["red", "blue", "Both A and B", "None of the above"], "Answer: Both A and B", "Both A and B"),
        (["red", "blue", "Both A and B", "None of the above"], "Answer: C. Both A and B", "Both A and B"),
        (["red", "blue", "None of the above"], "The answer is none of the above.", "None of the above"),
        (["C. elegans", "E. coli", "yeast"], "The answer is C. elegans.", "C. elegans"),
        (["T cells", "mast cells", "B cells"], "Answer: B cells", "B cells"),
        (["Java", "C++", "Go", "C#"], "Answer: C#", "C#"),
        (["5", "-5", "0.5", "15"], "The answer is -5.", "-5"),
        (["5", "-5", "0.5", "15"], "The answer is 0.50", "0.5"),
        (["5", "-5", "0.5", "15"], "The answer is 5.5", None),
        (["$1,200", "$200"], "So it costs 1200 dollars.", "$1,200"),
        (["yes", "no"], "Yes, there is no doubt.", "yes"),
        (["yes", "no"], "No.", "no"),
        (["yes", "no"], "There is no way to tell.", None),
        (["True", "False"], "The statement is false.", "False"),
        (["True", "False"], "Answer: B. False", "False"),
        (["True", "False"], "That is not true.", None),
        (["spam", "not spam"], "This is not spam.", "not spam"),
        (["toxic", "harmless"], "It is non-toxic.", None),
        (["card_arrival", "card_linking"], "Intent: card arrival", "card_arrival"),
        (["Polish", "polish"], "Answer: polish", "polish"),
        (["Polish", "polish"], "Answer: POLISH", None),
        (["B", "A"], "Answer: A", "B"),
        (["A", "B", "C", "D"], "A close look gives (C).", "C"),
        (["北京", "上海"], "我认为是上海。", "上海"),
        (["4", "cannot be determined"], "The answer cannot be determined.", "cannot be determined"),
    ],
)
def test_options_that_look_like_something_else(choices: list[str], reply: str, option: str | None) -> None:
    assert Choice(choices).read(reply) == option


@pytest.mark.parametrize(
    ("recorded", "option"),
    [
        (" b ", "Blue  Sky"),
        ("(B)", "Blue  Sky"),
        ("blue sky", "Blue  Sky"),
        ("B. blue sky", "Blue  Sky"),
        ("18.0", "18"),
        (r"\text{(C)}\;\approx 7\pi", "x < 0"),
        (r"\,\mathrm{C}\,", "x < 0"),
        ("x<0", "x < 0"),
        ("x > 0", None),
        ("-18", None),
        ("A. blue sky", None),
        ("(A) or (B)", None),
        (r"\gamma B", None),
        ("D", None),
        ("2", None),
        ("", None),
    ],
)
def test_a_recorded_value_is_a_letter_or_a_text(recorded: str, option: str | None) -> None:
    assert Choice(["18", "Blue  Sky", "x < 0"]).normalise(recorded) == option


def recorded_answers(answers: list[str], **settings) -> list[str | None]:
    return decided({"answers": answers}, task="choice", **settings)["members"]["a"]["answers"]


def test_a_value_that_is_both_is_a_letter_only_among_a_questions_own_options() -> None:
    blood_groups = ["O", "A", "B"]
    assert recorded_answers(["A", "b"], row={"choices": blood_groups}) == ["O", "A"]
    assert recorded_answers(["A", "b", "C"], choices=blood_groups) == ["A", "B", "B"]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        (["only"], "from 2 to"),
        ([str(number) for number in range(MAX_CHOICES + 1)], "from 2 to"),
        (["a", " "], "option B .* is blank"),
        (["a", "b", "a"], "'a' more than once"),
        ("ab", "list of strings"),
    ],
)
def test_unusable_options_are_refused(choices: list[str], message: str) -> None:
    with pytest.raises(UsageError, match=message):
        ChatEnsemble(models=[says("A")], task="choice").invoke("Which?", choices=choices)


def test_instructions_list_the_options() -> None:
    task = Choice(["tea", "coffee"])
    assert "A. tea\nB. coffee\n" in task.instruction()
    assert task.read(task.instruction()) is None


def test_the_request_for_probabilities_lists_the_options() -> None:
    with ScriptedServer(Reply("A", logprobs=[{"A": 0.75, "B": 0.25}])) as server:
        ChatEnsemble(models=[server.member(probabilities=True)], task="choice", choices=["tea", "coffee"]).invoke("?")
    assert "A. tea\nB. coffee\nReply with the letter" in server.calls[0].prompt


MANY = Choice([f"topic {number}" for number in range(MAX_CHOICES)])


@given(st.integers(0, MAX_CHOICES - 1), st.sampled_from(["{}", "Final answer: {}", "The answer is **{}**."]))
def test_each_of_many_options_is_found_by_letter_and_by_text(position: int, form: str) -> None:
    option = f"topic {position}"
    assert MANY.read(form.format(LETTERS[position])) == MANY.read(form.format(option)) == option


@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=2, max_size=5, unique=True))
def test_any_option_is_its_own_text(choices: list[str]) -> None:
    assert recorded_answers(choices, choices=choices) == choices
