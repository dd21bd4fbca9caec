"""Reads the JSON objects and calls that members write."""

import json
import re
from typing import Any

from topla_lc.data import Call
from topla_lc.errors import one_line
from topla_lc.tasks.prose.reasoning import visible_text

_OBJECT_START = re.compile(r'\{\s*["}]')
_ENCODER = json.JSONEncoder(sort_keys=True, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
# Deeper values would exhaust the stack of whatever walks them.
_DEEPEST = 64


class NoVote(Exception):
    """A reply casts no vote. `reason` is as the decision counts it, and `problem` is what its member could mend."""

    def __init__(self, reason: str, problem: str | None = None) -> None:
        super().__init__(problem or reason)
        self.reason, self.problem = reason, problem


def spelled(value: Any) -> str:
    """Raises ValueError for what JSON cannot hold, such as NaN."""
    return repr(value) if type(value) is int else _ENCODER.encode(value)


def parsed_arguments(text: str) -> dict[str, Any]:
    """Providers write "no arguments" as nothing, as null and as {}."""
    try:
        return checked({} if text.strip() in ("", "null") else json.loads(text))
    except (ValueError, RecursionError) as error:
        raise _broken(error) from None


def parsed_calls(text: str) -> list[Call]:
    """A recorded list of calls, each with a `name` and `args`."""
    try:
        calls = [one.get("function", one) for one in json.loads(text)]
        arguments = [one.get("args", one.get("arguments")) for one in calls]
        written = [one if isinstance(one, str) else json.dumps(one) for one in arguments]
        return [Call(str(one["name"]), own) for one, own in zip(calls, written, strict=True)]
    except (ValueError, RecursionError, TypeError, LookupError, AttributeError):
        raise NoVote("broken_json", "it is not a list of calls, each with a `name` and `args`") from None


def objects_in(reply: str) -> list[dict[str, Any]]:
    """The outermost objects in a reply, which may have prose or code fences around them."""
    # A reply that is all JSON may hold reasoning tags as data.
    text = reply if reply.lstrip().startswith("{") else visible_text(reply)
    objects, position = [], 0
    while start := _OBJECT_START.search(text, position):
        try:
            found, position = json.JSONDecoder().raw_decode(text, start.start())
            objects.append(checked(found))
        except (ValueError, RecursionError) as error:  # What follows could be the inside of the broken object.
            raise _broken(error) from None
    if not objects:
        raise NoVote("broken_json", "it holds no JSON object") if text.strip() else NoVote("empty")
    return objects


def _broken(error: Exception) -> NoVote:
    return NoVote("broken_json", f"it is not valid JSON: {one_line(error, 100)}")


def checked(value: Any) -> dict[str, Any]:
    level = [value]
    for _ in range(_DEEPEST):
        holders = [held for held in level if isinstance(held, dict | list)]
        level = [inner for held in holders for inner in (held.values() if isinstance(held, dict) else held)]
    if level or not isinstance(value, dict):
        raise ValueError("not an object of readable depth")
    spelled(value).encode()  # Half a surrogate pair cannot be sent on.
    return value
