"""The names of the places in a JSON value."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from typing import Any

Path = tuple[str, ...]
"""The keys that lead to a value. All the items of a list share its path."""

_PLAIN_KEY = re.compile(r'[^.\[\]"?]+')
_INDEX = re.compile(r"\[(?:\d*|\*)\]")


def extended(name: str, step: str | int) -> str:
    """One step further, as in `lines[2].qty`. A key that could be misread is quoted, as in `rates["1.5"]`."""
    if isinstance(step, str) and _PLAIN_KEY.fullmatch(step):
        return f"{name}.{step}" if name else step
    return f"{name}[{json.dumps(step, ensure_ascii=False)}]"


def written(steps: Iterable[str | int]) -> str:
    return reduce(extended, steps, "")


def of_any_item(name: str) -> str:
    """`lines[].qty` for `lines[2].qty`."""
    return _INDEX.sub("[]", name)


def parsed_path(name: str) -> Path:
    """From `lines[].note` or `lines.note`."""
    return tuple(_INDEX.sub("", name).split("."))


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, path)
    else:
        yield path, value


def without(value: Any, paths: Collection[Path], path: Path = ()) -> Any:
    if isinstance(value, dict):
        return {key: without(inner, paths, (*path, key)) for key, inner in value.items() if (*path, key) not in paths}
    return [without(inner, paths, path) for inner in value] if isinstance(value, list) else value
