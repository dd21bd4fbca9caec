"""Tells whether a member still replies as the one that a file describes."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

from topla_lc._util import digest
from topla_lc.members.spec import Member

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
    models = {name: one.model for name, one in members.items() if isinstance(one.model, BaseChatModel)}
    settings = {name: [getattr(model, key, None) for key in _OF_A_CHAT_MODEL] for name, model in models.items()}
    return {name: digest([one for one in own if isinstance(one, str | int | float)]) for name, own in settings.items()}


def differences(saved: Mapping[str, Any], member: Member, marks: Mapping[str, str]) -> Iterator[str]:
    """The settings that shape its replies, and are not as they were saved."""
    now, name = member.describe(), saved["name"]
    is_same_name = now["model"] == saved["model"] or str(now["model"]).partition("/")[2] == saved["model"]
    mark = marks_of_objects({name: member}).get(name)
    if not is_same_name or (mark and mark != marks.get(name, mark)):
        yield "model"
    yield from (key for key in _SAMPLING if now.get(key) != saved.get(key))
    if (now.get("probabilities") is False) != (saved.get("probabilities") is False):
        yield "probabilities"
    was, own = saved.get("params", {}), now.get("params", {})
    yield from (key for key in own if own[key] != was.get(key) and not key.startswith(_OF_THE_CONNECTION))
