"""Tells whether a member still replies as the one that a file describes."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

from topla_lc._util import digest
from topla_lc.members.code_hash import lasting_mark, marks_match
from topla_lc.members.langchain import unbound
from topla_lc.members.spec import Member, is_stand_in

_SAMPLING = ("k", "temperature", "max_tokens", "system", "prompt")
_OF_A_CHAT_MODEL = ("model", "model_name", "model_id", "temperature", "top_p", "max_tokens")
_OF_THE_CONNECTION = (
    "api_",
    "aws_",
    "azure_",
    "vertex_",
    "device",
    "ssl_",
    "organization",
    "user",
    "metadata",
    "max_retries",
    "num_retries",
    "timeout",
)


def marks_of_objects(members: Mapping[str, Member]) -> dict[str, str]:
    """A file cannot describe a LangChain model, but a hash can show that it is another one."""
    objects = {name: one for name, one in members.items() if not isinstance(one.model, str) and not is_stand_in(one)}
    return {name: _mark_of(one.model) for name, one in objects.items()}


def _mark_of(runnable: Any) -> str:
    model, bound = unbound(runnable)
    if not isinstance(model, BaseChatModel):
        return lasting_mark(model)
    settings = [bound.get(key, getattr(model, key, None)) for key in _OF_A_CHAT_MODEL]
    return digest([one for one in settings if isinstance(one, str | int | float)])


def shaping(described: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a member's stored settings that shape its replies."""
    params = {key: one for key, one in described.get("params", {}).items() if not key.startswith(_OF_THE_CONNECTION)}
    own = {key: described.get(key) for key in ("model", *_SAMPLING)}
    own["probabilities"] = False if described.get("probabilities") is False else None
    return {key: value for key, value in (own | params).items() if value is not None}


def differences(saved: Mapping[str, Any], member: Member, marks: Mapping[str, str]) -> Iterator[str]:
    """The settings that shape its replies, and are not as they were saved."""
    was, now, name = shaping(saved), shaping(member.describe()), saved["name"]
    model, mark = now.pop("model", None), name in marks and marks_of_objects({name: member}).get(name)
    if saved["model"] not in (model, str(model).partition("/")[2]) or (mark and not marks_match(mark, marks[name])):
        yield "model"
    yield from (key for key in dict.fromkeys((*_SAMPLING, "probabilities", *now)) if now.get(key) != was.get(key))
