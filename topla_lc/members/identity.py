"""Tells whether two requests would be answered from the same distribution."""

from typing import Any

from langchain_core.language_models import BaseChatModel

from topla_lc._util.digests import digest, files_behind
from topla_lc.data.request import Request
from topla_lc.members.credentials import without_secret_names
from topla_lc.members.spec import Member

# The name is here so that two members on one model draw their own samples. K is not, so that raising it adds to them.
_SHAPES_REPLIES = ("name", "model", "temperature", "max_tokens", "seed", "api_base", "params")


def member_digest(member: Member) -> str:
    # Kept samples were hashed without any entry named like a credential, even a property of a schema.
    described = member.describe() | {"params": without_secret_names(member.params) or None}
    return digest({key: described.get(key) for key in _SHAPES_REPLIES}, _model_state(member))


def request_digest(request: Request) -> str:
    conversations = [request.messages, *request.variants[:1]]
    if request.one_pass:
        conversations += [request.one_pass.letter_messages, request.one_pass.option_messages]
    return digest(
        [[(turn.type, turn.content) for turn in turns] for turns in conversations], request.stop, request.schema
    )


def _model_state(member: Member) -> Any:
    """What the name leaves open: an object's own settings, or the files behind a path."""
    model = member.model
    if isinstance(model, BaseChatModel):
        plain = {key: value for key, value in vars(model).items() if isinstance(value, str | int | float)}
        return type(model).__qualname__, model._get_llm_string(), plain
    if not isinstance(model, str):
        return repr(model)
    if member.is_api:
        return None
    return files_behind(*(name.partition("#")[0] for name in model.partition(":")[2].split("+")))
