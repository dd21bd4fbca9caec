"""A saved ChatCoRE: a folder with core.json, which holds its settings and its report."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from topla_lc._util import replacing
from topla_lc.errors import StorageError, UsageError, one_line
from topla_lc.local.core.settings import FusionSettings

FORMAT_VERSION = 1
MANIFEST = "core.json"
# Only the user's own code may let a model's repository run code.
STORED = FusionSettings.model_fields.keys() - {"trust_remote_code"}


def save(folder: Path, settings: Mapping[str, Any], report: Mapping[str, Any] | None) -> None:
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise UsageError(f"cannot save to {folder}: a fusion is a folder, and a file is in the way")
    text = json.dumps({"format_version": FORMAT_VERSION, "settings": settings, "report": report}, indent=2)
    try:
        with replacing(folder / MANIFEST, is_private=False) as temporary:
            temporary.write_text(text + "\n")
    except OSError as error:
        raise StorageError(f"cannot save to {folder}: {error.strerror}") from None


def load(folder: Path) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The settings and the report."""
    if not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} is not a saved ChatCoRE: it has no {MANIFEST}")
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8-sig"))
        if (version := manifest["format_version"]) <= FORMAT_VERSION:
            settings = {key: value for key, value in manifest["settings"].items() if key != "trust_remote_code"}
            FusionSettings(**settings)
            return settings, manifest["report"] and dict(manifest["report"].items())
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, UsageError) as error:
        cause = f"{MANIFEST} lacks {error}" if isinstance(error, KeyError) else one_line(error)
        raise UsageError(f"the saved fusion {folder} is damaged: {cause}") from None
    raise UsageError(
        f"{folder} has format version {version}, newer than this topla-lc reads ({FORMAT_VERSION}): upgrade it"
    )
