"""A slip with one meaning keeps its vote, and a value that breaks its schema's keywords loses it."""

import json
from datetime import date

import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

from tests.chat.agents.doubles import calls, team
from tests.servers import Reply
from tests.support import decision
from tests.tasks.objects.voting import WAYS, shaped, winner
from topla_lc import ChatEnsemble, ToplaWarning

every_way = pytest.mark.parametrize("way", WAYS)
FILTER, OPEN = shaped(status="string", owner="string", name="string"), {"status": "open"}


class Order(BaseModel):
    status: str | None = None
    owner: str | None = None
    name: str | None = None


@every_way
@pytest.mark.parametrize("schema", [FILTER, Order])
@pytest.mark.parametrize(
    "wrapped",
    [
        *({key: OPEN} for key in ("properties", "arguments", "parameters", "Order", "order")),
        {"type": "object", "title": "Order", "properties": OPEN},
        {"name": "Order", "arguments": OPEN},
        {"name": "Order", "arguments": json.dumps(OPEN)},
        {"Order": {"properties": OPEN}},
        {"status": "open", "arguments": {}},
    ],
)
def test_a_wrapper_is_taken_off(way, schema, wrapped):
    assert winner(way, schema, {"status": "all"}, wrapped, OPEN) == (OPEN, pytest.approx(2 / 3))


@every_way
@pytest.mark.parametrize("schema", [FILTER, Order])
@pytest.mark.parametrize(
    "lost",
    [{"state": "open"}, {"except": OPEN}, {"arguments": {"state": "open"}}, {"status": "all", "arguments": OPEN}],
)
def test_a_reply_of_which_nothing_is_left_casts_no_vote(way, schema, lost):
    assert winner(way, schema, lost, lost, {"owner": "ann"}) == ({"owner": "ann"}, pytest.approx(1 / 3))


def test_an_inner_filter_is_unwrapped_too_and_never_emptied():
    schema = shaped(where=FILTER, limit="integer")
    assert winner("call", schema, {"where": {"properties": OPEN}})[0] == {"where": OPEN}
    assert winner("call", schema, {"where": {"state": "open"}, "limit": 1})[0] is None
    assert winner("call", schema, {"where": {}})[0] == {"where": {}}


@every_way
@pytest.mark.parametrize("schema", [shaped(properties=FILTER, status="string"), {"type": "object"}])
def test_a_field_that_is_named_like_a_wrapper_stays(way, schema):
    assert winner(way, schema, {"properties": OPEN})[0] == {"properties": OPEN}


def test_an_argument_that_only_a_condition_names_is_kept():
    schema = shaped(["id"], kind="string") | {"if": {"required": ["kind"]}, "then": shaped(size="integer")}
    assert winner("call", schema, {"id": 1, "kind": "a", "size": 2, "x": 0})[0] == {"id": 1, "kind": "a", "size": 2}


def text(**keywords):
    return {"type": "string", **keywords}


BY_LETTERS = {"type": "object", "patternProperties": {r"^\p{Lu}": {"type": "integer"}}}
# A field's schema, a value that fits it, and one that does not.
KEYWORDS = [
    ({"type": "number", "multipleOf": 0.01}, 4.35, 4.355),
    ({"type": "number", "multipleOf": 0.05}, 1.15, 1.17),
    ({"type": "number", "multipleOf": 1e-8}, 3e-8, 3e-9),
    ({"type": "integer", "nullable": True}, None, "x"),
    (text(enum=["a"], nullable=True), None, "b"),
    ({"allOf": [shaped(a="integer")], "nullable": True}, None, 3),
    ({"type": "array", "items": {"type": "boolean", "x-nullable": True}}, [None], [3]),
    ({"type": "integer", "nullable": False}, 0, None),
    ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
    *((text(format="date"), "2028-02-29", bad) for bad in ("next Monday", "2031-04-31", "2031-4-3", "86400", "")),
    *((text(format="date-time"), "2031-04-30T09:00:00", bad) for bad in ("noon", "2031", "2031-04-30")),
    (text(format="time"), "09:30:00+02:00", "25:00:00"),
    (text(format="duration"), "P1DT2H", "a while"),
    (text(format="uuid"), "12345678-abcd-4bcd-8bcd-1234567890ab", "1234"),
    (text(format="email"), "a.b+c@example.org", "none given"),
    (text(format="uri"), "https://example.org/a?b=c", "see above"),
    (text(format="ipv4"), "10.0.0.1", "10.0.0.256"),
    (text(format="ipv6"), "::1", "10.0.0.1"),
    (text(format="hostname"), "mail.example.org", "my server"),
    (text(format="shoe size"), "big", 3),
    (text(pattern=r"^\p{L}+$"), "Åse", "R2"),
    (text(pattern=r"^(?<year>\d{4})\u{2014}$"), "2031—", "2031-"),
    (BY_LETTERS, {"Å": 1, "b": "x"}, {"Å": "x"}),
    (BY_LETTERS | {"additionalProperties": False}, {"Å": 1}, {"å": 1}),
    (BY_LETTERS | {"unevaluatedProperties": False}, {"Å": 1}, {"å": 1}),
]


@every_way
@pytest.mark.parametrize(("field", "good", "bad"), KEYWORDS)
def test_a_keyword_decides_which_values_vote(way, field, good, bad):
    replies = [{"x": bad}, {"x": bad}, {"x": good}]
    assert winner(way, shaped(["x"], x=field), *replies) == ({"x": good}, pytest.approx(1 / 3))


def test_the_keywords_hold_below_a_reference_to_the_root():
    schema = shaped(price={"type": "number", "multipleOf": 0.01}, part={"$ref": "#"})
    value = {"part": {"price": 19.99}}
    assert winner("call", schema | {"$schema": "http://json-schema.org/draft-07/schema#"}, value)[0] == value


NUMBERS = {"type": "array", "items": {"type": "integer"}}
LEFT_OUT = object()
# A field's schema, what a member wrote, and what it meant.
SLIPS = [
    (NUMBERS, "[1, 2]", [1, 2]),
    (NUMBERS, "['1', 2,]", [1, 2]),
    (shaped(a=NUMBERS), json.dumps({"a": "[3]"}), {"a": [3]}),
    ({"type": "array", "items": FILTER}, [json.dumps({"properties": OPEN})], [OPEN]),
    ({"anyOf": [NUMBERS, {"type": "null"}]}, "null", None),
    ({"type": "number", "nullable": True}, "NULL", None),
    ({"anyOf": [text(format="date"), {"type": "null"}]}, "null", None),
    ({"enum": ["low", None]}, "null", None),
    ({"anyOf": [text(enum=["auto"]), {"type": "integer"}]}, "4", 4),
    ({"type": "integer", "default": 5}, None, LEFT_OUT),
    ({"type": "integer", "default": 5}, "null", LEFT_OUT),
    (NUMBERS, None, LEFT_OUT),
    (text(format="date"), "", LEFT_OUT),
    (text(format="date", default="today"), "today", LEFT_OUT),
    (text(format="date"), "2031-04-30T00:00:00", "2031-04-30"),
    (text(format="date-time"), "2031-04-30 09:00", "2031-04-30T09:00:00"),
    # These are no slips.
    (["string", "null"], "null", "null"),
    (["string", "array"], "[1]", "[1]"),
    ({"anyOf": [NUMBERS, {}]}, "[1]", "[1]"),
    ({"type": ["integer", "null"], "default": 5}, None, None),
]


@every_way
@pytest.mark.parametrize(("field", "written", "meant"), SLIPS)
def test_a_slip_votes_for_what_it_means(way, field, written, meant):
    right = {"id": 1} if meant is LEFT_OUT else {"id": 1, "x": meant}
    replies = [{"id": 2, "x": written}, {"id": "1", "x": written}, right]
    assert winner(way, shaped(id="integer", x=field), *replies) == (right, pytest.approx(2 / 3))


@every_way
@pytest.mark.parametrize("written", ["[1, 2", "[1], [2]", "1, 2", "null", None])
def test_what_is_missing_is_not_made_up(way, written):
    assert winner(way, shaped(["x"], x=NUMBERS), {"x": written})[0] is None


@every_way
def test_a_class_reads_the_same_slips(way):
    class Order(BaseModel):
        ids: list[int]
        limit: int = 5
        due: date | None = date(2031, 1, 1)
        price: float = Field(0, multiple_of=0.01)

    written = {"ids": "[1]", "limit": None, "due": "null", "price": 19.99}
    assert winner(way, Order, written)[0] == {"ids": [1], "due": None, "price": 19.99}


@every_way
def test_the_class_has_the_last_word(way):
    class Order(BaseModel):
        limit: int = 5
        tags: list[str] = []

        @field_validator("limit", mode="before")
        def null_is_none_at_all(cls, limit):
            assert limit != 13
            return limit or 0

        @model_validator(mode="before")
        def takes_one_tag(cls, given):
            return {"tags": [given["tag"]]} if "tag" in given else given

    assert Order(**winner(way, Order, {"limit": None})[0]).limit == 0
    assert Order(**winner(way, Order, {"tag": "a"})[0]).tags == ["a"]
    assert winner(way, Order, {"limit": 13}, {"limit": 13}, {"limit": 2})[0] == {"limit": 2}


def test_a_tool_keeps_the_rules_that_only_its_schema_has():
    class Order(BaseModel):
        size: str = Field(json_schema_extra={"enum": ["S", "M"]})

    assert winner("call", Order, {"size": "XL"}, {"size": "XL"}, {"size": "S"})[0] == {"size": "S"}


BACKSLASHES = [
    *(
        (one, one)
        for one in (
            r"\sqrt{2}",
            r"^\d+\.\w\b$",
            r"\bcat\b",
            r"\frac{1}{2}",
            r"\left(\theta \times \beta\right) \neq 0",
            r"\(x \to \infty\), \underline{y}",
            r"so $a \ne b$ and $\tau$",
            r"\text{kg}",
            r"C:\Users\nina\new files\todo.txt",
            r"C:\temp\notes.txt",
        )
    ),
    (r"It\'s \u00e9 \"so\"", 'It\'s é "so"'),
    (r"\\sqrt{2} + \frac{1}{2}", r"\sqrt{2} + \frac{1}{2}"),
    (r"First \sqrt{2}.\nthen\tmore\ne.g. 3", "First \\sqrt{2}.\nthen\tmore\ne.g. 3"),
    (r"p = '\d'\ni = 0\n\text = 1", "p = '\\d'\ni = 0\n\text = 1"),
    (r"$5\nto $6\fPage 2\r\nA:\nno", "$5\nto $6\fPage 2\r\nA:\nno"),
    (r"echo $a\ni=$?", "echo $a\ni=$?"),
]


@every_way
@pytest.mark.parametrize(("written", "meant"), BACKSLASHES)
def test_a_single_backslash_is_read_as_it_was_meant(way, written, meant):
    replies = [{"x": "other"}, f'{{"x": "{written}"}}', {"x": meant}]
    assert winner(way, shaped(x="string"), *replies) == ({"x": meant}, pytest.approx(2 / 3))


def test_a_backslash_with_two_meanings_casts_no_vote():
    assert winner("object", shaped(x="string"), r'{"x": "docs\data\notes"}')[0] is None


@pytest.mark.parametrize(
    ("reply", "made"),
    [
        (Reply(calls=[("f", r'{"x": "\d\frac{1}{2}"}')]), [("f", {"x": r"\d\frac{1}{2}"})]),
        (Reply(calls=[("f", json.dumps('{"x": "twice"}'))]), [("f", {"x": "twice"})]),
        (Reply(calls=[("f", "{'x': 'a',}")]), [("f", {"x": "a"})]),
        (Reply(calls=[("f", r'{"x": "\d"}')], finish="length"), []),
        (Reply(calls=[("f", r'{"x": "\d')]), []),
        (Reply(calls=[("f", '{"x": "' + r"\"" * 100_000)]), []),
        (Reply(calls=[("f", '{"x": "a"}{"x": "b"}')]), []),
    ],
)
def test_a_servers_arguments_are_mended_unless_they_were_cut_off(server, reply, made):
    server.reply = reply
    llm = ChatEnsemble(models=[server.member()]).bind_tools([{"name": "f", "parameters": shaped(x="string")}])
    assert calls(llm.invoke("q")) == made


def test_a_member_is_told_which_key_meant_nothing():
    reply = team([("close", {"state": "open"})]).bind_tools([{"name": "close", "parameters": FILTER}]).invoke("q")
    assert "`state` is not one of the fields" in decision(reply)["reason"]


@pytest.mark.parametrize("key", ["schema", "tools"])
def test_a_recording_whose_gold_is_not_in_its_format_still_opens(key):
    schema, gold = shaped(due=text(format="date")), {"due": "1 May"}
    if key == "tools":
        schema, gold = [{"name": "f", "parameters": schema}], [{"name": "f", "args": gold}]
    rows = [{"question": "q", key: schema, "gold": gold, "outputs": {"a": {"answers": [gold]}}}]
    with pytest.warns(ToplaWarning, match="not a valid date"):
        assert ChatEnsemble.from_records(rows).evaluate(rows, progress=False)["ensemble"]["accuracy"] == 0
