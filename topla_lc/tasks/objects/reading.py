"""Reads the JSON objects that members write."""

import json
import re
from typing import Any

from topla_lc.tasks.objects.canonical import spelled
from topla_lc.tasks.replies import visible_text

_OBJECT_START = re.compile(r'\{\s*["}]')
# Deeper values would exhaust the stack of whatever walks them.
_DEEPEST = 64


class NoVote(Exception):
    """A reply casts no vote. The message is the reason, as the decision counts it."""


def parsed_arguments(text: str) -> dict[str, Any]:
    """Providers write "no arguments" as nothing, as null and as {}."""
    try:
        return _checked({} if text.strip() in ("", "null") else json.loads(text))
    except (ValueError, RecursionError):
        raise NoVote("broken_json") from None


def objects_in(reply: str) -> list[dict[str, Any]]:
    """The outermost objects in a reply, which may have prose or code fences around them."""
    # A reply that is all JSON may hold reasoning tags as data.
    text = reply if reply.lstrip().startswith("{") else visible_text(reply)
    objects, position = [], 0
    while start := _OBJECT_START.search(text, position):
        try:
            found, position = json.JSONDecoder().raw_decode(text, start.start())
            objects.append(_checked(found))
        except (ValueError, RecursionError):  # What follows could be the inside of the broken object.
            raise NoVote("broken_json") from None
    if not objects:
        raise NoVote("broken_json" if text.strip() else "empty")
    return objects


def _checked(value: Any) -> dict[str, Any]:
    level = [value]
    for _ in range(_DEEPEST):
        holders = [held for held in level if isinstance(held, dict | list)]
        level = [inner for held in holders for inner in (held.values() if isinstance(held, dict) else held)]
    if level or not isinstance(value, dict):
        raise ValueError("not an object of readable depth")
    spelled(value)
    return value
