"""A value on which the members agree wins unchanged, whatever its schema."""

import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from typing import Annotated, Literal
from uuid import UUID

import pytest
from langchain_core.tools import StructuredTool
from pydantic import AliasChoices, BaseModel, Field, create_model

from tests.chat.agents.doubles import team
from tests.tasks.objects.voting import WAYS, winner

# Keys and texts that look like wrappers and slips, and are none.
KEYS = ["properties", "arguments", "Order", "name", "type", "title", "items", "required", "a.b", "år", "x y", "id"]
TEXTS = [
    "null",
    "4",
    "true",
    "[1]",
    '{"a": 1}',
    "",
    " Ab ",
    r"\frac{1}{2}",
    "a\nu\tb\fC",
    r"C:\new",
    "it's",
    "😀",
    "//",
]
NAMES = count()


class Tree(BaseModel):
    label: str
    below: list["Tree"] = []


def drawn_field(rng, depth):
    """A schema, a type that takes the same values, and a function that draws one."""

    def plain(kind, hint, draw, **keywords):
        return {"type": kind, **keywords}, hint, draw

    def moment():
        return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(10**8))

    leaves = [
        plain("string", str, lambda: rng.choice(TEXTS)),
        plain("integer", int, lambda: rng.choice([0, -3, 10**20])),
        plain("number", float, lambda: rng.choice([0.0, 2.5, -1e-9, 1e20])),
        plain("boolean", bool, lambda: rng.random() < 0.5),
        plain("number", Decimal, lambda: rng.randrange(10**6) / 100, multipleOf=0.01),
        plain(
            "string", Literal["mW", "MW", "null"], lambda: rng.choice(["mW", "MW", "null"]), enum=["mW", "MW", "null"]
        ),
        plain("string", date, lambda: moment().date().isoformat(), format="date"),
        plain("string", datetime, lambda: moment().isoformat(), format="date-time"),
        plain("string", UUID, lambda: str(UUID(int=rng.getrandbits(128))), format="uuid"),
        plain("string", Annotated[str, Field(pattern=r"^\p{L}+$")], lambda: "Tromsø", pattern=r"^\p{L}+$"),
        ({}, Tree, lambda: {"label": "a", "below": [{"label": rng.choice(TEXTS)}]}),
    ]
    if not depth or (kind := rng.randrange(9)) > 5:
        return rng.choice(leaves)
    if kind == 0:
        return drawn_object(rng, depth - 1, f"Part{next(NAMES)}")
    schema, hint, draw = drawn_field(rng, depth - 1)
    if kind == 1:
        return plain("array", list[hint], lambda: [draw() for _ in range(rng.randrange(4))], items=schema)
    if kind == 2:
        keys = rng.sample(KEYS, rng.randrange(3))
        return plain("object", dict[str, hint], lambda: {key: draw() for key in keys}, additionalProperties=schema)
    if kind == 3:
        nullable = rng.choice([schema | {"nullable": True}, {"anyOf": [schema, {"type": "null"}]}])
        return nullable, hint | None, lambda: rng.choice([None, draw()])
    other, other_hint, draw_other = drawn_field(rng, depth - 1)
    if kind == 4:
        return plain("array", tuple[hint, other_hint], lambda: [draw(), draw_other()], prefixItems=[schema, other])
    return {"anyOf": [schema, other]}, hint | other_hint, rng.choice([draw, draw_other])


def drawn_object(rng, depth, name):
    fields = {key: drawn_field(rng, depth) for key in rng.sample(KEYS, rng.randint(1, 4))}
    required = [key for key in fields if rng.random() < 0.5]
    declared = {}
    for at, (key, (_, hint, _)) in enumerate(fields.items()):
        choices = {"validation_alias": AliasChoices(key, f"other{at}"), "serialization_alias": f"out{at}"}
        declared[f"field{at}"] = hint, Field(... if key in required else None, **rng.choice([{"alias": key}, choices]))
    schema = {"type": "object", "properties": {key: one[0] for key, one in fields.items()}, "required": required}

    def draw():
        return {key: one[2]() for key, one in fields.items() if key in required or rng.random() < 0.7}

    return schema, create_model(name, **declared), draw


@pytest.mark.parametrize("seed", range(40))
def test_a_value_on_which_the_members_agree_wins_unchanged(seed):
    rng = random.Random(seed)
    schema, model, draw = drawn_object(rng, 3, "Order")
    value, strict = draw(), rng.choice([None, True])
    replies = [json.dumps(value), json.dumps(value, ensure_ascii=False, indent=1, sort_keys=True)]
    for way in WAYS:
        assert winner(way, schema, *replies, strict=strict) == (value, 1)
    for by_field in (False, True):
        parsed = team(*replies).with_structured_output(model, by_field=by_field, strict=strict).invoke("q")
        assert parsed == model.model_validate_json(replies[0])
    for tool in (model, StructuredTool(name="Order", description="Order.", args_schema=model)):
        assert winner("call", tool, *replies, strict=strict) == (value, 1)
