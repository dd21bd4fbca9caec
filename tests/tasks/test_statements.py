"""Which of the things that a reply states is its answer, and which answers then vote together."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.runnables import RunnableLambda

from tests.support import decision
from tests.tasks.reading import Choice, Number, Short, answer_in, shown
from topla_lc import ChatEnsemble, UsageError

NUMBER = Number()
METALS = Choice(["tin", "zinc", "lead", "12"])
STARS = Choice(["1", "2", "3", "4", "5"])
SEATS = {"type": "object", "properties": {"seats": {"type": "integer"}}, "required": ["seats"]}


def team(*replies, **options):
    return ChatEnsemble(models=[RunnableLambda(lambda _, reply=reply: reply) for reply in replies], **options)


@pytest.mark.parametrize(
    ("task", "reply", "answer"),
    [
        (NUMBER, "Score: 8\nOverall, the essay has 2 weak spots.", "8"),
        (NUMBER, "It is clear. **Rating:** 8/10. It cites 3 sources.", "8"),
        (NUMBER, "Grade: 8 out of 10\nIt has 2 typos.", "8"),
        (NUMBER, "Score (1-10): 8\nIt has 2 typos.", "8"),
        (NUMBER, "My verdict is [[8]], as 2 steps are missing.", "8"),
        (NUMBER, "The answer is 12, as in the reference.\nScore: 8", "8"),
        (NUMBER, "Overall score: 8\nClarity score: 6\nScore: 5", "8"),
        (NUMBER, "Score: 8\nFinal answer: 9", "9"),
        (NUMBER, "Clarity\nScore: 6\nDepth\nScore: 9", None),
        (NUMBER, "Total score: 8/10\nIt has 2 typos.", "8"),
        (NUMBER, "Test score: 80\nWith the bonus, 80 + 5 = 85.", "85"),
        (NUMBER, "## Score\n8\n\nIt has 2 typos.", "8"),
        (NUMBER, "<score>8</score> It has 2 typos.", "8"),
        (NUMBER, '{"rating": 8, "typos": 2}', "8"),
        (NUMBER, "I give it an 8 out of 10. It has 2 typos.", "8"),
        (NUMBER, "It deserves a score of 8. It has 2 typos.", None),
        (NUMBER, 'The essay says "Final answer: 12".\nScore: 8', "8"),
        (NUMBER, "Therefore y = 9 when x = 2.", "9"),
        (NUMBER, "The slope is 9 at x = 2.", "9"),
        (NUMBER, "The minimum lies at x = 2.", "2"),
        (NUMBER, "No figures exist for 2031.", None),
        (NUMBER, "Final answer: A is 9. B is 5. So the gap is 4.", "4"),
        (NUMBER, '{"answer": "First 2 * 4 = 8. Then 8 + 1 = 9."}', "9"),
        (NUMBER, '{"answer": "a = 9, b = 5, so a - b = 4"}', None),
        (NUMBER, '{"answer": "3,12"}', "3,12"),
        (NUMBER, "Points: 8\nIt has 2 typos.", None),
        (NUMBER, "Result: 3/5\nThere are 2 cases.", "0.6"),
        (NUMBER, "Result: 12\nSo the two boxes hold 24.", "24"),
        (NUMBER, "Pens: 12\nHe buys 3, so he has 12 + 3 = 15.", "15"),
        (NUMBER, "Answer: 15\nIt follows from \\boxed{s = v t}.", "15"),
        (NUMBER, "The line is \\boxed{y = 2x + 1}.", "2x+1"),
        (NUMBER, "Answer: 15\nOne might object, and the answer is 3 steps away.", "15"),
        (NUMBER, "The speed is \\boxed{3}.\n\nAnswer: 15", "15"),
        (NUMBER, "Thus the product of the 3 roots is 30.", "30"),
        (NUMBER, "That is 7.46, which rounds down to 7.", "7"),
        (NUMBER, '{"answer": "Each has 2 + 3 = 5. So both have 10."}', "10"),
        (METALS, "By \\boxed{P = I V}, it melts.\nAnswer: B", "zinc"),
        (METALS, "Answer: B\nRecall \\boxed{A \\propto C}.", "zinc"),
        (METALS, "Answer: B\nRecall \\boxed{A C}.", "zinc"),
        (METALS, "So \\boxed{n = 12}.", "12"),
        (METALS, "So \\boxed{B = 2 C}.", None),
        (METALS, "Verdict: [[B]]\nA is too soft.", "zinc"),
        (STARS, "Rating: 3/5\nIt has 2 flaws.", "3"),
        (STARS, "I give it **3** out of 5 stars.", "3"),
        (STARS, "Final answer: 3 (out of 5)", "3"),
        (STARS, "On a scale of 1 to 5, I rate it 3.", "3"),
        (STARS, "3 stars out of 5", "3"),
        (METALS, "We get \\boxed{C(x)}. The answer is B.", "zinc"),
        (METALS, "So $\\boxed{C \\gg A}$.\n\n**B**", "zinc"),
        (NUMBER, "I give it 3 apples and keep 5. I have 5 left.", None),
        (NUMBER, "Result: 12\nNext he gives away 2, leaving 10.", None),
        (Short(), "Answer: The answer is Lima.", "Lima"),
        (STARS, "Final answer: 3/4", None),
        (STARS, "Rating: 3/10", None),
        (Short(), "Result: Lima\nCusco came second in the poll.", "Lima"),
        (Short(), "The answer is Lima.\nScore: 0.9", "Lima"),
    ],
)
def test_the_statement_that_counts(task, reply, answer):
    assert answer_in(task, reply) == answer


@pytest.mark.parametrize(
    ("longer", "plain"), [("x + 2y = 9", "9"), ("z^2 = 1/2", "0.5"), ("110_2", "110"), ("6,5", "6.5"), ("9k", "9000")]
)
def test_a_form_that_stands_for_a_number_votes_for_it(longer, plain):
    replies = (f"\\boxed{{{answer}}}" for answer in ("4", longer, plain))
    assert decision(team(*replies, task="number").invoke("?"))["answer"] == plain


def test_different_equations_are_not_joined_through_their_value():
    assert NUMBER.group(["x+y=9", "x-y=9", "9", "x+y=0", "0"]) == [0, 1, 2, 3, 4]
    assert NUMBER.group(["1,2", "2, 1"]) == [0, 0]
    outputs = {answer: {"answers": [answer]} for answer in ("x+y=9", "x-y=9", "8")}
    rows = [{"question": "?", "gold": 9, "outputs": outputs}]
    lines = ChatEnsemble.from_records(rows, task="number").evaluate(rows, progress=False)["members"]
    assert [lines[answer]["accuracy"] for answer in outputs] == [1, 1, 0]


@pytest.mark.parametrize(("gold", "value"), [("18.-", "18"), ("18,–", "18"), ("Rs. 18/-", "18"), ("3 Mio.", "3000000")])
def test_a_gold_price_is_its_amount(gold, value):
    assert shown(NUMBER, NUMBER.normalise(gold)) == value


@pytest.mark.parametrize("gold", ["18-", "18 –", "18+", "18/"])
def test_an_unfinished_gold_value_is_refused(gold):
    with pytest.raises(UsageError, match="is no answer to the number task"):
        team("18", task="number").evaluate([{"question": "?", "gold": gold}])


def object_in(reply, schema=None):
    llm = team(reply).with_structured_output(schema, method="json_mode", include_raw=True)
    return llm.invoke("?")["parsed"]


@pytest.mark.parametrize(
    ("reply", "seats"),
    [
        ('Use {"seats": <n>}.\n```json\n{"seats": 2}\n```', 2),
        ('```json\n{"seats": ...}\n```\nFilled in:\n```json\n{"seats": 2}\n```', 2),
        ('```json {"seats": 2}``` An empty one is {"seats": 0}.', 2),
        ('{"seats": 2}\nWith the baby it is {"seats": 3}.', 2),
        ('{"seats": 2}\nWait, I forgot the baby: {"seats": 3}', 3),
        ('Draft: {"seats": 2}\nFinal: {"seats": 3}', 3),
        ('From {"name": "Ann"} I get {"seats": 2}.', 2),
        ("{'seats': 2, 'aisle': True, 'note': \"it's // {\", 'meal': None}", 2),
        ('{\n  // two adults\n  "seats": 2, /* no { baby */\n}', 2),
        ('{"seats": 2}\n\nExample:\n```json\n{"seats": 0}\n```', 2),
        ('```json\n{"seats": 2}\n```\nAn empty order gives the output {"seats": 0}.', 2),
        ('Here: {"seats": 2}\nIf the baby counts:\n{"seats": 3}', None),
        ("{seats: 2, # two adults\n}", 2),
        ('Either {"seats": 2} or {"seats": 3}.', None),
        ('```json\n{"seats": "some"}\n```\nAn empty one is {"seats": 0}.', None),
        ('{"seats": 2}\n{"seats": 3', None),
        ("{'seats': 2", None),
        ('{"seats": 1 + 1}', None),
    ],
)
def test_the_object_that_counts(reply, seats):
    found = object_in(reply, SEATS)
    assert (found and found["seats"]) == seats


values = st.recursive(st.none() | st.booleans() | st.integers() | st.text("a'\"\\/{},*] \n"), st.lists, max_leaves=4)


@settings(derandomize=True, max_examples=60)
@given(st.dictionaries(st.sampled_from(["a", "True", "//"]), values, min_size=1))
def test_an_object_in_pythons_spelling_is_the_same_object(value):
    assert object_in(f"Here: {value!r}. Done.") == value


def test_replies_that_are_json_are_compared_as_values():
    swapped = '{"from": "Rome", "to": "Oslo", "seats": 2}'
    same = '{"from": "Oslo", "to": "Rome", "seats": 2}', '```json\n{"seats":2.0,"to":"Rome","from":"Oslo"}\n```'
    reply = team(swapped, *same, "From Rome to Oslo, 2 seats.").invoke("?")
    assert (reply.text, decision(reply)["confidence"]) == (same[0], 0.5)


def test_of_objects_that_all_differ_the_one_with_the_commonest_fields_wins():
    replies = [json.dumps({"spam": spam, "why": why}) for spam, why in [(False, "a b"), (True, "a b c"), (True, "d")]]
    reply = team(*replies).invoke("?")
    assert (reply.text, decision(reply)["confidence"]) == (replies[1], pytest.approx(1 / 3))
