"""Finds the credentials among a member's `params`, so that they are never stored or shown."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote_to_bytes, urlencode

HIDDEN = "[hidden]"

_LOGIN = re.compile(r"(?<=://)[^/?#\\]*@")
_RANDOM = re.compile(r"(?=[^_]*\d)[^_]{16}")

# A file must not hold a credential, nor be able to switch on a hub's remote code.
_SECRET_NAME = re.compile(
    r"(^|[_-])(keys?|apikey|token$|secret|password|credentials?|auth|authorization|headers|trust_remote_code)($|[_-])",
    re.IGNORECASE,
)
# In a schema, a name such as "key_points" is usually the user's own data. These names are not.
_SURELY_SECRET = re.compile(
    r"(^|[_-])((api|access|private)[_-]?key|token|secret|password|credentials?|auth|authorization)$", re.IGNORECASE
)
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_LITERALS = ("default", "const", "enum", "example", "examples")
_KEYWORD = re.compile(
    r"\$(ref|id|schema|comment|anchor)|type|title|description|format|pattern|required|nullable|deprecated|not|if|then"
    r"|else|items|contains|discriminator|(min|max|exclusive|additional|unevaluated|property|content|dependent)\w+"
    r"|(all|any|one|multiple)Of|(prefix|unique)Items|(read|write)Only"
)


def storable(params: Any, removed: list[Any] | None = None, within: str = "", is_data: bool = False) -> Any:
    """A copy of `params` without credentials, at any depth. The properties of a JSON Schema stay, whatever their names.

    Args:
        removed: Receives the values that are left out.
        within: The key under which `params` stands.
        is_data: Whether `params` is part of a literal value in a schema, such as one of its `examples`.
    """
    removed = [] if removed is None else removed
    if isinstance(params, list | tuple):
        return [storable(item, removed, "", is_data) for item in params]
    if not isinstance(params, Mapping):
        return params
    kept, has_literals = {}, "type" in params and _is_schema(params)
    for name, value in params.items():
        if (_SURELY_SECRET if is_data else _SECRET_NAME).search(str(name)) and not _is_reference(within, value):
            if within not in _NAMED_SCHEMAS or not _is_schema(value):
                removed.append(value)
                continue
            value = _without_values(name, value, removed)
        kept[name] = storable(value, removed, name, is_data or (has_literals and name in _LITERALS))
    return kept


def without_secret_names(params: Any) -> Any:
    """`params` without every entry that is named like a credential. The hashes of kept samples are made from this."""
    if isinstance(params, list | tuple):
        return [without_secret_names(item) for item in params]
    if not isinstance(params, Mapping):
        return params
    return {name: without_secret_names(value) for name, value in params.items() if not _SECRET_NAME.search(str(name))}


def _is_keyword(key: Any) -> bool:
    return key in _NAMED_SCHEMAS or key in _LITERALS or bool(_KEYWORD.fullmatch(str(key)))


def _is_schema(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return isinstance(value, bool)
    types = value.get("type", [])
    has_json_type = all(str(one).lower() in _TYPES for one in (types if isinstance(types, list | tuple) else [types]))
    return has_json_type and (not value or any(map(_is_keyword, value)))


def _is_reference(within: str, value: Any) -> bool:
    """Whether the value only points to other parts of a schema."""
    if within in ("dependentRequired", "dependencies"):
        return isinstance(value, list | tuple)
    return within == "mapping" and isinstance(value, str) and value.startswith("#/")


def _without_values(name: Any, schema: Any, removed: list[Any]) -> Any:
    """The schema of a property that is named like a credential, without the entries that could hold one."""
    if isinstance(schema, bool):
        return schema
    unsafe = ("default", "const", "example", "examples") if _SURELY_SECRET.search(str(name)) else ()
    left_out = [key for key, value in schema.items() if not _is_keyword(key) or (key in unsafe and value)]
    removed.extend(schema[key] for key in left_out)
    return {key: value for key, value in schema.items() if key not in left_out}


def shown_address(address: str) -> str:
    """Without its user and password, and any part of its query that could be a credential."""
    if "://" not in address:
        return address
    start, _, query = without_login(address)[0].partition("?")
    kept = urlencode([pair for pair in parse_qsl(query) if pair[0] == "api-version"])
    return f"{start}?{kept}" if kept else start


def shown_variable(name: str) -> str:
    """A value of `api_key_env` that does not look like a variable's name may be the key itself."""
    return name if name in os.environ or (name.isidentifier() and not _RANDOM.search(name)) else HIDDEN


def without_login(address: str) -> tuple[str, str | None]:
    """The address, and the `Authorization` header that its user and password stand for."""
    if not (found := _LOGIN.match(address, address.find("://") + 3)):
        return address, None
    user, _, password = found[0][:-1].partition(":")
    token = b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    return address[: found.start()] + address[found.end() :], f"Basic {token}"
