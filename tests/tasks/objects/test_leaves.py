"""Objects are voted on, and graded, leaf by leaf."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, model_validator

from tests.chat.agents.doubles import team
from tests.support import decision
from tests.tasks.recorded import scored
from topla_lc import ChatEnsemble, UndecidedError, UsageError


class Line(BaseModel):
    sku: str
    qty: int
    note: str | None = None


class Address(BaseModel):
    city: str
    street: str


class Invoice(BaseModel):
    number: str = "1"
    lines: list[Line]
    ship_to: Address | None = None
    tags: list[str] = []
    size: tuple[int, int] | None = None


def lines(*items, **more):
    return {"lines": [dict(zip(("sku", "qty", "note"), item, strict=False)) for item in items], **more}


def reviewed(*values, schema=Invoice, settings=None, **options):
    llm = team(*map(json.dumps, values), **settings or {})
    return llm.with_structured_output(schema, review=True, **options).invoke("q")


def confidences(result):
    return {path: round(field["confidence"], 3) for path, field in result["fields"].items()}


A, B, C, D = ("a", 1), ("b", 2), ("c", 3), ("d", 4)


@pytest.mark.parametrize("by_field", [False, True])
def test_the_same_lines_in_another_order_agree(by_field):
    llm = team(*(json.dumps(lines(*order)) for order in ([C, B, A], [A, B, C], [A, B, C])))
    result = llm.with_structured_output(Invoice, include_raw=True, by_field=by_field).invoke("q")
    assert result["parsed"] == Invoice(**lines(A, B, C))
    assert (decision(result["raw"])["confidence"], decision(result["raw"])["agreement"]["lines"]) == (1, 1)


def test_each_leaf_of_each_line_has_its_own_vote():
    result = reviewed(lines(("a", 9), B, C), lines(C, A, ("b", 8)), lines(A, B, ("x", 3)))
    assert result["parsed"] == Invoice(**lines(A, B, C))
    expected = {"lines[0].qty": 0.667, "lines[1].qty": 0.667, "lines[2].sku": 0.667}
    assert confidences(result) == {f"lines[{n}].{key}": 1 for n in range(3) for key in ("sku", "qty")} | expected
    assert result["review"] == []


def test_an_invented_item_is_dropped_and_a_missed_one_keeps_its_place():
    result = reviewed(lines(A, C), lines(A, B, C, D), lines(A, B, C), settings={"min_confidence": 0.9})
    assert result["parsed"] == Invoice(**lines(A, B, C))
    assert (confidences(result)["lines[1].sku"], result["review"]) == (0.667, ["lines", "lines[1].sku", "lines[1].qty"])


def test_repeated_items_are_kept():
    assert reviewed(lines(A, A, B), lines(A, B), lines(B, A, A))["parsed"] == Invoice(**lines(A, A, B))


def test_a_list_that_loses_all_its_items_is_a_field():
    result = reviewed(lines(A), lines(), lines())
    assert (result["parsed"].lines, confidences(result)) == ([], {"lines": 0.667})


def test_a_key_tells_which_item_is_which():
    values = lines(("a", 1), ("b", 5)), lines(("a", 1), ("c", 5)), lines(("a", 1), ("d", 5))
    assert len(reviewed(*values)["parsed"].lines) == 2
    assert reviewed(*values, list_keys={"lines": "sku"})["parsed"] == Invoice(**lines(A))
    swapped = reviewed(
        lines(("a", 1, "x"), ("b", 2, "y")), lines(("b", 1, "x"), ("a", 2, "y")), list_keys={"lines": "sku"}
    )
    assert [confidences(swapped)[f"lines[0].{key}"] for key in ("sku", "qty")] == [1, 0.5]


def test_tuples_and_ordered_lists_go_by_position():
    values = [lines(tags=["x", "y"], size=[1, 2]), lines(tags=["y", "x"], size=[2, 1])]
    assert reviewed(*values)["review"] == ["size[0]", "size[1]"]
    assert reviewed(*values, ordered=["tags"])["review"] == ["tags[0]", "tags[1]", "size[0]", "size[1]"]


def test_an_object_or_null_is_voted_on_before_its_fields():
    oslo, rome = ({"city": city, "street": "Main"} for city in ("Oslo", "Rome"))
    result = reviewed(lines(ship_to=None), lines(ship_to=oslo), lines(ship_to=rome))
    assert (result["parsed"].ship_to.city, result["review"]) == ("Oslo", ["ship_to.city"])
    assert confidences(result) == {"lines": 1, "ship_to.city": 0.333, "ship_to.street": 0.667}
    result = reviewed(lines(ship_to=oslo), lines(), lines(ship_to=None), lines(ship_to=None))
    assert result["fields"]["ship_to"] == {"value": None, "confidence": 0.75, "status": "answered"}


@pytest.mark.parametrize("path", ["lines[].note", "lines.note", "lines[*].note"])
@pytest.mark.parametrize("by_field", [False, True])
def test_free_text_takes_nested_paths(path, by_field):
    values = [lines((*A, note)) for note in ("late", "late by train", "by train")]
    result = reviewed(*values, free_text=[path], by_field=by_field, settings={"min_confidence": 1})
    assert (result["parsed"].lines[0].note, result["review"]) == ("late by train", [])


@pytest.mark.parametrize("options", [{"free_text": ["lines.nope"]}, {"list_keys": {"lines": "id"}}, {"ordered": ["x"]}])
def test_an_unknown_path_is_refused(options):
    with pytest.raises(UsageError, match="must name fields of Invoice"):
        team("4").with_structured_output(Invoice, **options)


def test_one_doubtful_field_does_not_lose_the_document():
    values, settings = [lines(("a", qty)) for qty in (1, 1, 2)], {"min_confidence": 0.9, "raise_undecided": True}
    result = reviewed(*values, settings=settings)
    assert (result.keys(), result["parsed"]) == ({"parsed", "fields", "review"}, Invoice(**lines(A)))
    assert (result["review"], result["fields"]["lines[0].qty"]["status"]) == (["lines[0].qty"], "undecided")
    with pytest.raises(UndecidedError, match=r"for lines\[0\].qty") as raised:
        team(*map(json.dumps, values), **settings).with_structured_output(Invoice, by_field=True).invoke("q")
    assert raised.value.decision["object"] == lines(A)


@pytest.mark.parametrize("by_field", [False, True])
def test_below_the_quorum_everything_is_reviewed(by_field):
    assert reviewed(lines(A), "no", settings={"quorum": 2}, by_field=by_field)["review"] == [
        "lines[0].sku",
        "lines[0].qty",
    ]


def test_a_join_that_fails_a_validator_gives_way_to_the_best_valid_object():
    class Sum(BaseModel):
        a: int
        b: int
        total: int

        @model_validator(mode="after")
        def adds_up(self):
            assert self.a + self.b == self.total
            return self

    rows = (7, 7, 14), (1, 3, 4), (1, 2, 3), (5, 2, 7), (0, 4, 4), (1, 9, 10)
    result = reviewed(*(dict(zip(("a", "b", "total"), row, strict=True)) for row in rows), schema=Sum)
    assert (result["parsed"], confidences(result)) == (Sum(a=1, b=3, total=4), {"a": 0.5, "b": 0.167, "total": 0.333})


def test_odd_keys_get_paths_of_their_own():
    value = {"a.b": 1, "a": {"b": 2}, "": 3, "x?": [[4]]}
    paths = reviewed(value, value, schema={"type": "object"})["fields"]
    assert list(paths) == ['["a.b"]', "a.b", '[""]', '["x?"][0][0]']


ANY = {"type": "object"}


def marks(value, gold):
    return scored([value], [gold], row={"schema": ANY}, task="object")


def test_grades_worked_out_by_hand():
    gold = lines(A, B, C, number="7")
    report = marks(lines(("c", 3), ("a", 5), ("y", 8), ("z", 9), number="7", extra=1), gold)
    # Right: number, c, 3 and a, of 7. Invented: two lines of two leaves, and `extra`.
    scores = [report["ensemble"][key] for key in ("recall", "accuracy", "invented_items", "missing_items")]
    assert scores == [4 / 7, 4 / 12, 2, 1]
    right = {path: field["accuracy"] * field["count"] for path, field in report["fields"].items()}
    assert right == pytest.approx({"lines[].sku": 2, "lines[].qty": 1, "number": 1, "extra": 0})
    assert marks(None, gold)["ensemble"]["recall"] == 0


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.text("ab ", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=10,
)
_OBJECTS = st.dictionaries(st.sampled_from("xyz"), _VALUES)


def judged(values, by_field=True):
    llm = team(*map(json.dumps, values)).with_structured_output(ANY, include_raw=True, by_field=by_field)
    return decision(llm.invoke("q")["raw"])


def leaves(value, path=""):
    """By path. An empty list or object is a leaf too."""
    if isinstance(value, dict) and (value or not path):
        below = {f"{path}.{key}".removeprefix("."): inner for key, inner in value.items()}
    elif isinstance(value, list) and value:
        below = {f"{path}[{index}]": inner for index, inner in enumerate(value)}
    else:
        return {path: value}
    return {name: leaf for place, inner in below.items() for name, leaf in leaves(inner, place).items()}


@given(_OBJECTS, st.lists(_OBJECTS, max_size=2), st.integers(0, 99))
def test_an_object_that_most_members_give_wins_whole(value, others, seed):
    values = [value] * 3 + others
    random.Random(seed).shuffle(values)
    assert marks(judged(values)["object"], value)["ensemble"]["exact"] == 1


@given(st.lists(_OBJECTS, min_size=1, max_size=4), st.booleans())
def test_the_fields_are_the_leaves_of_the_object(values, by_field):
    result = judged(values, by_field)
    assert {path: field["value"] for path, field in result["fields"].items()} == leaves(result["object"])
    assert all(0 < field["confidence"] <= 1 for field in result["fields"].values())


@given(_OBJECTS, _OBJECTS)
def test_a_grade_is_a_share_and_full_for_the_gold(value, gold):
    outputs = {"other": {"answers": [value]}, "same": {"answers": [gold]}}
    rows = [{"question": "q", "gold": gold, "outputs": outputs}]
    scores = ChatEnsemble.from_records(rows).evaluate(rows, schema=ANY, progress=False)["members"]
    assert 0 <= scores["other"]["accuracy"] <= scores["other"]["recall"] <= 1 == scores["same"]["accuracy"]
