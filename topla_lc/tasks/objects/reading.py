"""Reads the JSON objects and calls that members write."""

import ast
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from topla_lc.data import Call
from topla_lc.errors import one_line
from topla_lc.tasks.objects.escapes import with_meant_escapes
from topla_lc.tasks.prose.reasoning import visible_text

_OBJECT_START = re.compile(r"""\{\s*(?:["'}]|//|/\*|[a-z_]\w++: )""")
_TOKEN = re.compile(
    r"""(?s:"(?:[^"\\]|\\.)*+"?)|'(?:[^'\\\n]|\\.)*+'|(?://|#).*|(?s:/\*.*?(?:\*/|$))|[{}]"""
    r"|\b(?:True|False|None)\b|\b[a-zA-Z_]\w*+(?=:)"
)
_LAST_COMMA = re.compile(r"""(?s)("(?:[^"\\]|\\.)*+"?)|(?<![\[{,\s])\s*+,\s*+(?=[\]}])""")
_FROM_PYTHON = {"True": "true", "False": "false", "None": "null"}
_MOST_BROKEN = 20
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
    """Providers write "no arguments" as nothing, as null and as {}, and some encode the arguments twice."""
    try:
        value = {} if text.strip() in ("", "null") else _decoded(text)
        return checked(_decoded(value) if isinstance(value, str) else value)
    except (ValueError, SyntaxError, RecursionError) as error:
        raise _broken(error) from None


def held_in(text: str) -> Any:
    """The whole list or object that a text is the JSON of, or None."""
    with suppress(ValueError, SyntaxError, RecursionError):
        return checked({"": _decoded(text)})[""] if text.lstrip().startswith(("[", "{")) else None
    return None


def parsed_calls(text: str) -> list[Call]:
    """A recorded list of calls, each with a `name` and `args`."""
    try:
        calls = [one.get("function", one) for one in json.loads(text)]
        arguments = [one.get("args", one.get("arguments")) for one in calls]
        written = [one if isinstance(one, str) else json.dumps(one) for one in arguments]
        return [Call(str(one["name"]), own) for one, own in zip(calls, written, strict=True)]
    except (ValueError, RecursionError, TypeError, LookupError, AttributeError):
        raise NoVote("broken_json", "it is not a list of calls, each with a `name` and `args`") from None


class Written(NamedTuple):
    """An object in a reply."""

    value: dict[str, Any] | NoVote
    is_set_apart: bool
    """Whether it is in a code fence or on lines of its own, and not within a sentence."""
    lead_in: str
    """The text since the object before it."""


def objects_in(reply: str) -> list[Written]:
    """The outermost objects in a reply, which may have prose or code fences around them."""
    # A reply that is all JSON may hold reasoning tags as data.
    text = reply if reply.lstrip().startswith("{") else visible_text(reply)
    objects, position, broken = [], 0, 0
    while start := _OBJECT_START.search(text, position):
        value, end = _object_at(text, start.start())
        lead_in = text[position : start.start()]
        opens = re.search(r"(?:^|\n|```\w*)[ \t]*\Z", lead_in[-80:]) and (not position or "\n" in lead_in)
        objects.append(Written(value, bool(opens and re.match(r"[ \t\r]*(?:\n|```|$)", text[end : end + 80])), lead_in))
        position = end
        if isinstance(value, NoVote) and (broken := broken + 1) > _MOST_BROKEN:
            raise value
    if not objects:
        raise NoVote("broken_json", "it holds no JSON object") if text.strip() else NoVote("empty")
    return objects


def _object_at(text: str, start: int) -> tuple[dict[str, Any] | NoVote, int]:
    try:
        _, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        end = _end_of_object(text, start)
    try:
        return checked(_decoded(text[start:end])), end
    except (ValueError, SyntaxError, RecursionError) as error:
        return _broken(error), end


def _end_of_object(text: str, start: int) -> int:
    """Where the braces close. If they never do, all the rest is the object's inside."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if not (depth := depth + {"{": 1, "}": -1}.get(token[0], 0)):
            return token.end()
    return len(text)


def _decoded(text: str) -> Any:
    """Quotes, backslashes, comments and commas are forgiven, but nothing that is missing is made up."""
    if "\\" not in text:
        with suppress(ValueError):
            return json.loads(text)
    return json.loads(_LAST_COMMA.sub(r"\1", _TOKEN.sub(_as_json, text)), strict=False)


def _as_json(token: re.Match[str]) -> str:
    if (piece := token[0]).startswith('"'):
        return with_meant_escapes(piece)
    if piece.startswith("'"):
        return json.dumps(ast.literal_eval(with_meant_escapes(piece)))
    if piece.isidentifier():
        return _FROM_PYTHON.get(piece, f'"{piece}"')
    return " " if piece.startswith(("//", "/*", "#")) else piece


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
