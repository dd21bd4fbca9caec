import json
from datetime import date
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, RootModel, model_validator

from tests.chat.agents.doubles import team
from tests.servers import Reply
from tests.support import decision, says
from topla_lc import ChatEnsemble, UndecidedError, UsageError


class Trip(BaseModel):
    """A booking."""

    city: str
    start: int
    end: int
    note: str | None = None

    @model_validator(mode="after")
    def ends_after_it_starts(self):
        assert self.start <= self.end
        return self


class TripDict(TypedDict):
    city: str
    start: int
    end: int
    note: Annotated[str | None, None, "Anything else."]


UNTITLED = {key: value for key, value in Trip.model_json_schema().items() if key != "title"}


def trip(city="Oslo", start=1, end=5, **more):
    return {"city": city, "start": start, "end": end, **more}


def extract(*values, schema=Trip, settings=None, **options):
    llm = team(*map(json.dumps, values), **settings or {})
    return llm.with_structured_output(schema, include_raw=True, **options).invoke("Book it.")


@pytest.mark.parametrize("method", ["function_calling", "json_schema", "json_mode"])
@pytest.mark.parametrize("schema", [Trip, TripDict, Trip.model_json_schema(), UNTITLED])
def test_each_kind_of_schema_and_method(server, schema, method):
    values = {"a": trip("Rome"), "b": trip(note=None), "c": trip(end=5.0)}

    def reply(call):
        if tools := call.param("tools"):
            return Reply(calls=[(tools[0]["function"]["name"], values[call.model])])
        assert '"city"' in call.prompt
        return f"Here it is:\n```json\n{json.dumps(values[call.model])}\n```"

    server.reply = reply
    llm = ChatEnsemble(models=[server.member(name) for name in values], task="choice")
    result = llm.with_structured_output(schema, method=method, include_raw=True).invoke("Book it.")
    assert (result["parsed"], result["parsing_error"]) == (Trip(**trip()) if schema is Trip else values["b"], None)
    assert decision(result["raw"])["agreement"] == pytest.approx({"city": 2 / 3, "start": 1, "end": 1, "note": 1})
    sent = [bool(server.calls[0].param(name)) for name in ("tools", "response_format")]
    assert sent == [method == "function_calling", method == "json_schema"]


async def test_it_streams_and_runs_async():
    llm = team([("Trip", trip())]).with_structured_output(Trip)
    assert [await llm.ainvoke("q"), *llm.stream("q"), *[chunk async for chunk in llm.astream("q")]] == [
        Trip(**trip())
    ] * 3


@pytest.mark.filterwarnings("error::topla_lc.ToplaWarning")
def test_members_without_tools_are_asked_for_json(server):
    server.refuses, server.reply = ["tools"], json.dumps(trip())
    llm = ChatEnsemble(models=[says(f"<think>{json.dumps(trip('Rome'))}</think>{json.dumps(trip())}"), server.member()])
    result = llm.with_structured_output(Trip, include_raw=True).invoke("Book it.")
    assert (result["parsed"].city, decision(result["raw"])["confidence"]) == ("Oslo", 1)
    assert server.calls[-1].param("response_format")["json_schema"]["strict"] is False


@pytest.mark.parametrize("bad", [trip(start=9), {"city": "Rome"}, [1], "Rome"])
def test_an_invalid_majority_loses(bad):
    assert extract(bad, bad, trip())["parsed"] == Trip(**trip())


def test_the_inside_of_a_broken_object_is_not_read():
    result = team('{"a": {"b": 1}, ').with_structured_output(method="json_mode", include_raw=True).invoke("q")
    assert decision(result["raw"])["members"]["a"]["unreadable_because"] == {"broken_json": 1}


def test_a_number_that_pydantic_reads_from_text_votes_as_that_number():
    assert decision(extract(trip(end="5"), trip(end=5))["raw"])["confidence"] == 1
    assert decision(extract(trip("5.0"), trip("5"))["raw"])["confidence"] == 0.5


def test_a_repeated_schema_is_no_answer():
    optional = {"type": "object", "properties": {"city": {"type": "string"}}}
    assert extract(optional, optional, {"city": "Oslo"}, schema=optional)["parsed"] == {"city": "Oslo"}


def test_strict_models_and_reasoning_tags_as_data():
    class Entry(BaseModel):
        model_config = ConfigDict(strict=True)
        day: date
        text: str

    parsed = extract({"day": "2030-01-02", "text": "<think>a</think> b"}, schema=Entry, method="json_schema")["parsed"]
    assert parsed == Entry(day=date(2030, 1, 2), text="<think>a</think> b")


def test_with_no_valid_reply_there_is_no_value():
    with pytest.raises(UndecidedError):
        team("Sorry.").with_structured_output(Trip).invoke("q")
    result = extract(trip(), trip("Rome"), settings={"min_confidence": 0.6})
    assert result["parsed"] is None and isinstance(result["parsing_error"], UndecidedError)


EACH_WRONG_ONCE = trip("Rome"), trip(start=2), trip(end=6)


def test_by_default_the_result_is_one_members():
    assert extract(*EACH_WRONG_ONCE)["parsed"] in [Trip(**value) for value in EACH_WRONG_ONCE]


def test_by_field_joins_values_that_no_member_gave_together():
    result = extract(*EACH_WRONG_ONCE, by_field=True, settings={"min_confidence": 0.6})
    assert (result["parsed"], decision(result["raw"])["confidence"]) == (Trip(**trip()), pytest.approx(2 / 3))
    held = extract(*EACH_WRONG_ONCE, by_field=True, settings={"min_confidence": 0.7})
    assert (held["parsed"], decision(held["raw"])["reason"]) == (None, "for city, the confidence is 0.667, below 0.7")


def test_by_field_falls_back_where_the_joined_values_are_not_valid():
    values = trip(start=7, end=8), trip(start=7, end=9), trip(start=1, end=3), trip(start=2, end=3)
    assert extract(*values, by_field=True)["parsed"] in [Trip(**value) for value in values]


@pytest.mark.parametrize("by_field", [False, True])
def test_free_text_fields_do_not_count_as_disagreement(by_field):
    values = [trip(note=note) for note in ("late", "arrives late by train", "by train")]
    result = extract(*values, by_field=by_field, free_text=["note"], settings={"min_confidence": 1})
    assert result["parsed"].note == "arrives late by train"


def test_response_format_gives_json_text():
    wanted = {"type": "json_schema", "json_schema": {"name": "trip", "schema": UNTITLED}}
    assert json.loads(team("{}", f"So: {json.dumps(trip())}").invoke("q", response_format=wanted).content) == trip()


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        (Trip, {"method": "xml"}, "unknown method 'xml'"),
        (None, {}, "needs a schema"),
        ({"type": "array"}, {}, "must describe an object"),
        (RootModel[list[int]], {}, "must describe an object"),
        (Trip, {"free_text": "note"}, "must be a list"),
        (Trip, {"top_q": 1}, "top_q"),
    ],
)
def test_a_mistake_gets_one_line(schema, options, message):
    with pytest.raises(UsageError, match=message):
        team("4").with_structured_output(schema, **options)
