"""Which of a row's columns have a meaning, whatever their names."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from topla_lc.data.conversation import folded, is_conversation
from topla_lc.data.values import from_cell, is_blank
from topla_lc.errors import UsageError

RESERVED_KEYS = ("id", "question", "choices", "gold", "outputs")
_JSON_KEYS = ("messages", "schema", "tools")
"""A column of one of these names is an ordinary one if it holds something else, such as text."""
BEFORE_PROMPT = "before_prompt"
"""In a record whose `messages` came from a prompt: a hash of the prompt's input, and the row's own `messages`."""
_LABELS = ("gold", "correct", "outputs")
_KNOWN_KEYS = (*RESERVED_KEYS, *_JSON_KEYS, "group", BEFORE_PROMPT)


@dataclass(frozen=True)
class Columns:
    """The user's names for the columns that stand in for `question` and `gold`."""

    question: str | None = None
    gold: str | None = None

    def __post_init__(self) -> None:
        for option, name in (("column", self.question), ("gold_column", self.gold)):
            if name is not None and (not isinstance(name, str) or not name.strip()):
                raise UsageError(f"`{option}` must be a column's name, not {name!r:.40}")
        if folded(self.question or "question") == folded(self.gold or "gold"):
            raise UsageError(f"the column `{self.question or self.gold}` cannot be both the question and the gold")

    def key_of(self, name: object) -> str | None:
        """The known key that a column stands for."""
        return _key_of(str(name), self.question, self.gold)

    def is_label(self, name: object) -> bool:
        return self.key_of(name) != "question" and (self.key_of(name) or folded(str(name))) in _LABELS

    def fields_of(self, row: Any) -> dict[str, Any]:
        """The row under the known keys. A column that another stands in for is left out."""
        if not isinstance(row, Mapping):
            raise UsageError(f"a row must be an object with a `question`, one to a line, not a {type(row).__name__}")
        fields: dict[str, Any] = {}
        for name, value in row.items():
            key = self.key_of(name)
            if key is None and folded(str(name)) in _KNOWN_KEYS:
                continue
            # The exact name wins over another spelling of it, which is then just an unknown key.
            exact = {"question": self.question, "gold": self.gold}.get(key or "") or key
            if key is None or (name != exact and exact in row):
                key = name
            elif key in _JSON_KEYS:
                key, value = (key, None) if is_blank(value) else _as_json_key(key, value) or (name, value)
            elif key == "question" and self.question:
                key, value = _as_json_key("messages", value) or (key, value)
            if key in fields and key in RESERVED_KEYS:
                raise UsageError(f"`{key}` is given twice")
            fields[name if key in fields else key] = value
        return fields


def _as_json_key(key: str, value: Any) -> tuple[str, Any] | None:
    value = from_cell(value) if isinstance(value, str) else value
    return (key, value) if has_meaning(key, value) else None


def has_meaning(key: str, value: Any) -> bool:
    if key == "messages":
        return is_conversation(value)
    if key == "tools":
        return isinstance(value, list | tuple) and not any(isinstance(tool, str) for tool in value)
    return isinstance(value, Mapping | type) if key == "schema" else key in _KNOWN_KEYS


def other_columns(fields: Mapping[str, Any]) -> tuple[str, ...]:
    """Those that are filled and mean nothing to the package."""
    return tuple(str(key) for key, value in fields.items() if not has_meaning(key, value) and not is_blank(value))


@lru_cache(maxsize=1024)
def _key_of(name: str, question: str | None, gold: str | None) -> str | None:
    name = folded(name)
    for key, own in (("question", question), ("gold", gold)):
        if own and name == folded(own):
            return key
    is_replaced = (question and name in ("question", "messages")) or (gold and name == "gold")
    return name if name in _KNOWN_KEYS and not is_replaced else None
