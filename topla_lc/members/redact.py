"""Keeps credentials out of messages. Some servers repeat a key in their errors."""

import json
import logging
import os
import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pydantic import SecretStr

from topla_lc.errors import one_line
from topla_lc.members.credentials import HIDDEN, storable

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_ID)?$", re.IGNORECASE)
# Shorter values, such as the "x" given to a local server, also occur inside ordinary words.
_DISTINCTIVE_LENGTH = 8


class Redactor:
    """Hides every credential that a call with these arguments could carry. `litellm` is the module, if it is used."""

    def __init__(self, arguments: Mapping[str, Any], litellm: Any = None) -> None:
        secrets: list[Any] = []
        storable(arguments, secrets)
        self._given = {*_texts(secrets), *_in_address(arguments.get("api_base") or "")}
        self._litellm = litellm
        if litellm is not None:
            logging.getLogger("LiteLLM").addFilter(_redact_record)

    @contextmanager
    def in_logs(self) -> Iterator[None]:
        """Also hide them in what LiteLLM logs for the calls made inside. Its debug lines hold whole responses."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def __call__(self, text: str) -> str:
        # LiteLLM reads keys from the environment and from its own globals on every call.
        settings = (*os.environ.items(), *getattr(self._litellm, "__dict__", {}).copy().items())
        ambient = {
            value
            for name, value in settings
            if isinstance(value, str) and len(value) >= _DISTINCTIVE_LENGTH and _SECRET_VARIABLE.search(name)
        }
        spellings = {spelling for secret in self._given | ambient for spelling in _spellings(secret.strip())}
        for secret in sorted(filter(None, spellings), key=len, reverse=True):
            if len(secret) >= _DISTINCTIVE_LENGTH:
                text = text.replace(secret, HIDDEN)
            else:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
        return text


def redacted(text: str, holder: object = None) -> str:
    """`text` without the keys in the environment and in `holder`'s own fields."""
    fields = getattr(holder, "__dict__", {})
    keys = {name: value.get_secret_value() for name, value in fields.items() if isinstance(value, SecretStr)}
    return Redactor({"keys": keys})(text)


def shown_error(error: BaseException, holder: object = None) -> str:
    """One line about an exception of a user's code, redacted in the same way."""
    return one_line(redacted(f"{type(error).__name__}: {error}", holder))


_active: ContextVar[Redactor | None] = ContextVar("topla_redactor", default=None)


def _redact_record(record: logging.LogRecord) -> bool:
    if redact := _active.get():
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # A faulty log line must not fail the call.
            message = str(record.msg)
        record.msg, record.args = redact(message), None
        if record.exc_info:
            record.exc_text, record.exc_info = redact(logging.Formatter().formatException(record.exc_info)), None
    return True


def _spellings(secret: str) -> tuple[str, ...]:
    return secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, safe="", errors="replace")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield (token := re.sub(r"(?i)^(bearer|basic|token) +", "", value))
        if value.lower().startswith("basic "):
            with suppress(ValueError):
                user, _, password = b64decode(token).decode().partition(":")
                yield password or user
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(inner)


def _in_address(address: str) -> Iterator[str]:
    parts = urlsplit(address)
    yield unquote(parts.password or parts.username or "")
    yield from (value for _, value in parse_qsl(parts.query) if len(value) >= _DISTINCTIVE_LENGTH)
