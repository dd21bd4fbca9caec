"""A tool or a schema, prepared once: what members are told of it, and which of their values count."""

import json
import weakref
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from types import FunctionType
from typing import Any

from langchain_core.tools import BaseTool
from pydantic import BaseModel

from topla_lc.errors import UsageError, one_line
from topla_lc.tasks.objects.describing import described, to_send
from topla_lc.tasks.objects.mending import as_read, coerced, unread_keys, with_declared_keys, without_other_keys
from topla_lc.tasks.objects.reading import NoVote, checked
from topla_lc.tasks.objects.schemas import Checker, complaint, too_deep
from topla_lc.tasks.objects.shape import Shape


class Signature:
    """Made by `signature_of`."""

    def __init__(self, tool: Any, strict: bool | None) -> None:
        declared, self.model, self._by_langchain = described(tool)
        function = declared.get("function")
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise UsageError(
                f"only function tools can be voted on, not {tool!r:.60}: each provider would run it itself"
            )
        self.name: str = function["name"]
        self.function, self.schema = dict(function), function.get("parameters") or {}
        """As the user declared it, which is what a value must fit. A strict mode asks for more."""
        self.checker = Checker(self.schema, self.name)
        strict = None if isinstance(tool, dict) and "function" in tool else strict  # As in LangChain.
        self.strict = strict
        self.sent = declared | {"function": to_send(self.function, strict)}
        self.as_json = declared if strict is None else self.function
        """With the same `strict`, it makes this signature again, but for the class."""

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(self.schema)

    @cached_property
    def former_shape(self) -> Shape:
        """As earlier releases saw it."""
        return self.shape if self._by_langchain is None else Shape.of(self._by_langchain.get("parameters") or {})

    def object_in(self, given: dict[str, Any]) -> dict[str, Any]:
        """The value as the class, or else the schema, understands it. Raises NoVote."""
        value = self._mended(given)
        if self.model is None:
            self._check(value)
            self._check_keys(value, anywhere=False)
            return value
        built = self._built_or_refused(value)
        self._read_part(value, built)
        # The dump shows what validators made of it. It is of no use where reading it again gives something else.
        with suppress(Exception):
            if (tidy := self._dump(built)) == value or self.built(tidy) == built:
                return tidy
        return value

    def arguments_in(self, given: dict[str, Any]) -> dict[str, Any]:
        """In the member's own spelling, and without the keys that the tool would ignore. Raises NoVote."""
        value, built = self._mended(given), None
        if self.model is None:
            self._check(value)
        else:
            try:
                built = self._built_or_refused(value)
            except NoVote:
                self._check(value)
                raise
            # The class reads more spellings than its schema, but the schema may have rules that the class lacks.
            if problem := self.checker.problem_in(value):
                try:
                    self._check(tidy := self._dump(built))
                    value = tidy if self.built(tidy) == built else value
                except Exception:
                    raise NoVote("fails_schema", problem) from None
        return dict(as_read(self._read_part(value, built), self.shape))

    def excuses(self, gold: dict[str, Any]) -> bool:
        """Whether a recorded gold fails only by a null, or by a text that is not in its format."""
        return self.model is None and not self.checker.problem_in(gold, is_lax=True)

    def built(self, value: dict[str, Any]) -> Any:
        text = json.dumps(as_read(value, self.shape))  # As JSON, so that a strict model takes a date written as text.
        return self.model.model_validate_json(text) if issubclass(self.model, BaseModel) else self.model.parse_raw(text)

    def _mended(self, given: dict[str, Any]) -> dict[str, Any]:
        """A value that is valid as it stands is no slip."""
        try:
            value: dict[str, Any] = with_declared_keys(given, self.shape, self.name)
            if (mended := coerced(value, self.shape)) == value:
                return dict(mended)
            mended = checked(with_declared_keys(mended, self.shape, self.name))  # A text may have held an object.
        except (ValueError, RecursionError):
            raise NoVote("broken_json", "it is nested too deeply") from None
        if self.model is None:
            return mended if self.checker.problem_in(value) else value
        as_given = self._said_by(value)
        return mended if as_given is None or as_given == self._said_by(mended) else value

    def _read_part(self, value: dict[str, Any], built: Any) -> dict[str, Any]:
        """Without the keys that mean nothing. A class's validator may give them a meaning."""
        declared: dict[str, Any] = without_other_keys(value, self.shape)
        if declared == value or (built is not None and self._said_by(declared) != _fields_set_in(built)):
            return value
        self._check_keys(value, anywhere=True)
        return declared

    def _check_keys(self, value: dict[str, Any], anywhere: bool) -> None:
        """With all of its keys ignored, a filter would match everything."""
        if keys := unread_keys(value, self.shape, anywhere):
            raise NoVote("fails_schema", f"`{one_line(keys[0], 80)}` is not one of the fields")

    def _check(self, value: dict[str, Any]) -> None:
        if problem := self.checker.problem_in(value):
            raise NoVote("fails_schema", problem)

    def _built_or_refused(self, value: dict[str, Any]) -> Any:
        try:
            return self.built(value)
        except Exception as error:  # A validator may raise anything at a value that it did not expect.
            first: Any = error.errors()[0] if hasattr(error, "errors") else {"loc": (), "msg": error}
            raise NoVote("fails_schema", complaint(first["loc"], first["msg"])) from None

    def _said_by(self, value: dict[str, Any]) -> Any:
        """What the class reads in it, or None if that is not valid."""
        with suppress(NoVote):
            return _fields_set_in(self._built_or_refused(value))
        return None

    def _dump(self, built: Any) -> dict[str, Any]:
        if isinstance(built, BaseModel):
            text = built.model_dump_json(by_alias=True, exclude_unset=True, round_trip=True, warnings=False)
        else:
            text = built.json(by_alias=True, exclude_unset=True)
        return checked(with_declared_keys(json.loads(text), self.shape, self.name))


def _fields_set_in(value: Any) -> Any:
    """Without the defaults, which may differ every time, as an id or a time does."""
    if isinstance(value, BaseModel):
        return {name: _fields_set_in(one) for name, one in value if name in value.model_fields_set}
    if isinstance(value, dict):
        return {key: _fields_set_in(one) for key, one in value.items()}
    return list(map(_fields_set_in, value)) if isinstance(value, list | tuple) else value


class BoundTool(dict[str, Any]):
    """To LangChain it is the tool's description. It brings its signature to each call."""

    def __init__(self, tool: Any, strict: bool | None) -> None:
        self.signature: Signature = signature_of(tool, strict)
        super().__init__(self.signature.sent)

    def __deepcopy__(self, memo: Any) -> "BoundTool":
        return BoundTool(self, None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its class, which for a decorated function has no name to be found by."""
        return BoundTool, (self.signature.as_json, self.signature.strict)


def signature_of(tool: Any, strict: bool | None = None) -> Signature:
    """Raises UsageError for what no member could follow. It is kept, as an agent binds its tools at every step."""
    if isinstance(tool, BoundTool) and strict is None:
        return tool.signature
    if isinstance(tool, BaseModel) and not isinstance(tool, BaseTool):  # As MCP's client lists a tool.
        tool = tool.model_dump(by_alias=True, exclude_none=True)
    try:
        if not (kept := _kept_for(identity := _identity(tool), strict)):
            kept.append(Signature(json.loads(str(identity)) if isinstance(tool, Mapping) else tool, strict))
    except RecursionError:
        raise too_deep() from None
    except UsageError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, NameError, RuntimeError) as error:
        raise UsageError(f"cannot use {tool!r:.60} as a tool or a schema: {one_line(error, 200)}") from None
    return kept[0]


@lru_cache(maxsize=4096)
def _kept_for(identity: Hashable, strict: bool | None) -> list[Signature]:
    """Where its signature is kept. A cache that took the tool itself would keep that alive."""
    return []


def _identity(tool: Any) -> Hashable:
    """All that its signature is made of. Dicts and LangChain's tools may be changed in place."""
    if isinstance(tool, Mapping):
        return json.dumps(dict(tool), allow_nan=False)
    if isinstance(tool, BaseTool):
        schemas = map(_identity, (tool.tool_call_schema, tool.args_schema))
        return type(tool), tool.name, tool.description, (tool.metadata or {}).get("type") == "custom_tool", *schemas
    function = getattr(tool, "__func__", tool)
    if isinstance(function, FunctionType):  # Its closure is not kept alive.
        return weakref.ref(function), function is tool, function.__name__, function.__doc__
    return tool if isinstance(tool, type | None) else object()
