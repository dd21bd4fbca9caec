"""Reads members from a TOML file."""

import tomllib
from pathlib import Path

from topla_lc.errors import UsageError
from topla_lc.members.spec import Member


def read_pool(path: Path) -> list[Member]:
    """Each [[members]] table is one Member's settings. Settings above the first table hold for all."""
    try:
        shared = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from None
    tables = shared.pop("members", None)
    if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path} needs a [[members]] table for each model")
    members = []
    for number, table in enumerate(tables, 1):
        try:
            members.append(Member.from_settings(shared | table))
        except UsageError as error:
            raise UsageError(f"{path}, member {number}: {error}") from None
    return members
