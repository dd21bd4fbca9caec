"""Puts the same replies to each of the ways to vote on a schema."""

import json

from tests.chat.agents.doubles import calls, team
from tests.support import decision

WAYS = ("object", "by field", "call")


def shaped(required=(), **fields):
    """A JSON Schema. A field is a type's name or a schema."""
    fields = {name: {"type": one} if isinstance(one, str | list) else one for name, one in fields.items()}
    return {"type": "object", "properties": fields, "required": list(required)}


def winner(way, schema, *replies, **options):
    """The value that wins, or None, and its confidence. A reply that is no text is written as JSON."""
    texts = [one if isinstance(one, str) else json.dumps(one) for one in replies]
    if way == "call":
        tool = {"name": "Order", "parameters": schema} if isinstance(schema, dict) else schema
        name = getattr(schema, "name", None) or getattr(schema, "__name__", "Order")
        reply = team(*([(name, text)] for text in texts)).bind_tools([tool], **options).invoke("q")
        return next((arguments for _, arguments in calls(reply)), None), decision(reply)["confidence"]
    schema = {"title": "Order", **schema} if isinstance(schema, dict) else schema
    llm = team(*texts).with_structured_output(schema, include_raw=True, by_field=way == "by field", **options)
    result = decision(llm.invoke("q")["raw"])
    return result["object"], result["confidence"]
