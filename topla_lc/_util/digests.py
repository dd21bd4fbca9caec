"""Short hashes of settings and of files."""

import hashlib
import json
from pathlib import Path
from typing import Any


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def files_behind(*names: str) -> list[tuple[str, int, int]]:
    """Changes when a file or folder of these names does. A hub's name has none."""
    paths = [Path(name).expanduser() for name in names]
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
