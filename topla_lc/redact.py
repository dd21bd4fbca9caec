"""Keeps credentials out of the errors of members that are not LiteLLM's."""

from types import SimpleNamespace

from pydantic import SecretStr

from topla_lc.members.api.secrets import Redactor


def redacted(text: str, holder: object = None) -> str:
    """`text` without the keys in the environment and in `holder`'s own fields."""
    fields = getattr(holder, "__dict__", {})
    keys = {name: value.get_secret_value() for name, value in fields.items() if isinstance(value, SecretStr)}
    return Redactor({"keys": keys}, SimpleNamespace())(text)
