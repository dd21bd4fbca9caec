"""Values vote as their schema reads them."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model, field_validator

from tests.chat.agents.doubles import calls, team
from tests.support import decision
from topla_lc import UndecidedError


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


def voted(schema, *values, **options):
    llm = team(*map(json.dumps, values)).with_structured_output(schema, include_raw=True, **options)
    result = llm.invoke("q")
    return result["parsed"], decision(result["raw"])


def called(schema, *arguments, **settings):
    tool = {"name": "f", "parameters": schema.model_json_schema()}
    return team(*([("f", one)] for one in arguments), **settings).bind_tools([tool]).invoke("q")


ID = "12345678-abcd-4bcd-8bcd-1234567890ab"
SAME = [
    (int, "4", 4.0, 5),
    (float, " 2.50", 2.5, 25),
    (bool, "True", True, False),
    (Colour, "RED", "red", "blue"),
    (Literal[1, 2], "1", 1, 2),
    (set[str], ["a", "b"], ["b", "a"], ["a"]),
    (datetime, "2030-01-02T12:00:00Z", "2030-01-02 13:00+01:00", "2030-01-02T12:00:00+01:00"),
    (date, "2030-01-02", "2030-01-02T00:00:00", "2030-02-01"),
    (timedelta, "PT90M", "PT1H30M", "PT1H"),
    (Decimal, "1.50", 1.5, "1.05"),
    (Decimal, "100", "100.00", "10"),
    (Decimal, "12345678901234567890.10", "12345678901234567890.1", "12345678901234567890.2"),
    (UUID, ID, ID.upper(), ID.replace("1", "2")),
    (list[int] | None, ["1", 2], [1, 2.0], [1, 3]),
]


@pytest.mark.parametrize(("kind", "one", "same", "other"), SAME)
def test_spellings_of_one_value_outvote_another_value(kind, one, same, other):
    model = create_model("Holder", x=(kind, ...))
    values = [{"x": value} for value in (other, one, same)]
    for schema in (model, model.model_json_schema()):
        for by_field in (False, True):
            parsed, result = voted(schema, *values, by_field=by_field)
            assert model.model_validate(parsed) == model(x=same)
            assert result["confidence"] == pytest.approx(2 / 3)
    reply = called(model, *values)
    assert (model(**calls(reply)[0][1]), decision(reply)["confidence"]) == (model(x=same), pytest.approx(2 / 3))


class Note(BaseModel):
    text: str


def test_case_and_spacing_count_in_arguments_but_not_in_objects():
    values = {"text": "other"}, {"text": "ACME  Ltd "}, {"text": "Acme Ltd"}, {"text": "Acme Ltd"}
    parsed, result = voted(Note, *values)
    assert (parsed.text, result["confidence"]) == ("Acme Ltd", 0.75)
    assert decision(called(Note, *values))["confidence"] == 0.5


def test_options_that_differ_only_in_case_stay_apart():
    unit = create_model("Unit", x=(Literal["mW", "MW"], ...))
    _, result = voted(unit, {"x": "mW"}, {"x": "MW"}, {"x": "mw"})
    assert (len(result["distribution"]), result["members"]["c"]["unreadable"]) == (2, 1)


def test_a_code_with_leading_zeros_is_no_number():
    assert len(voted(Note, {"text": "007"}, {"text": "7"})[1]["distribution"]) == 2


def test_keys_that_the_class_ignores_do_not_split_the_vote():
    _, result = voted(Note, {"text": "a", "why": "1"}, {"text": "a", "why": "2"})
    assert (result["confidence"], result["object"]) == (1, {"text": "a"})


def test_what_a_validator_makes_of_a_value_is_compared():
    class Phone(BaseModel):
        number: str = Field(alias="Number")

        @field_validator("number")
        def digits(cls, text):
            return "".join(filter(str.isdigit, text))

    parsed, result = voted(Phone, {"Number": "999"}, {"Number": "12-3"}, {"Number": "(1) 23"})
    assert (parsed.number, result["confidence"]) == ("123", pytest.approx(2 / 3))


@pytest.mark.parametrize("by_field", [False, True])
def test_a_validator_runs_once_on_the_result_and_a_secret_survives(by_field):
    class Price(BaseModel):
        cents: int
        code: SecretStr

        @field_validator("cents")
        def from_euros(cls, euros):
            return 100 * euros

    parsed, _ = voted(Price, *[{"cents": 3, "code": "x"}] * 2, by_field=by_field)
    assert (parsed.cents, parsed.code.get_secret_value()) == (300, "x")


def test_invalid_samples_count_against_the_confidence():
    count = create_model("Count", n=(int, ...))
    values = {"n": 4}, {"n": "many"}, {}
    reply = called(count, *values, min_confidence=0.9)
    assert (reply.tool_calls, decision(reply)["confidence"]) == ([], pytest.approx(1 / 3))
    for by_field in (False, True):
        result = voted(count, *values, by_field=by_field)[1]
        assert [result["confidence"], result["fields"]["n"]["confidence"]] == pytest.approx([1 / 3, 1 / 3])


@pytest.mark.parametrize("as_class", [False, True])
def test_with_no_valid_sample_the_error_names_the_field(as_class):
    order = create_model("Order", lines=(list[create_model("Line", qty=(int, ...))], ...))
    llm = team(json.dumps({"lines": [{"qty": 1}, {"qty": "many"}]}))
    with pytest.raises(UndecidedError, match=r"lines\[1\]\.qty"):
        llm.with_structured_output(order if as_class else order.model_json_schema(), review=True).invoke("q")
