"""What a JSON Schema, and the user's options, say about each place in a value."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

from topla_lc.errors import UsageError
from topla_lc.tasks.objects.paths import Path, extended, parsed_path

_DEEPEST_OUTLINE = 8
_LONGEST_OUTLINE = 5000
_MOST_FIELDS_LISTED = 20


@dataclass(frozen=True)
class Matching:
    """Which differences are no disagreement."""

    is_lenient: bool = False
    """Whether to overlook the case and spacing of text, and the order of a list of objects."""
    free_text: Sequence[Path] = ()
    ordered: Sequence[Path] = ()
    list_keys: Sequence[Path] = ()
    """The paths of the fields that name their lists' items."""


class Shape:
    """One place. The branches of a union are read together, and the places below it are worked out when needed."""

    def __init__(self, schemas: Sequence[Any], root: Any, matching: Matching, path: Path = ()) -> None:
        self._branches, self._root = _branches(schemas, root), root
        self.matching, self.path = matching, path
        self._below: dict[str | int | None, Shape] = {}
        self.types = frozenset(kind for given in self._said("type") for kind in _listed(given))
        self.choices = [*(one for enum in self._said("enum") for one in enum), *self._said("const")]
        self.formats, self.defaults = self._said("format"), self._said("default")
        self.fields = list(dict.fromkeys(key for table in self._said("properties") for key in table))
        self.is_free_text = path in matching.free_text
        self.is_set = any(self._said("uniqueItems"))
        self._places = [one for one in (*self._said("prefixItems"), *self._said("items")) if isinstance(one, list)]
        self.is_ordered = bool(self._places) or path in matching.ordered

    @classmethod
    def of(cls, schema: Mapping[str, Any], matching: Matching | None = None) -> Self:
        return cls([schema], schema, matching or Matching())

    def _said(self, keyword: str) -> list[Any]:
        return [branch[keyword] for branch in self._branches if keyword in branch]

    @cached_property
    def takes_other_keys(self) -> bool:
        """Whether keys besides its `fields` mean something."""
        return not self.fields or any(one is not False for one in self._said_of_other_keys())

    def _said_of_other_keys(self) -> list[Any]:
        by_pattern = (one for table in self._said("patternProperties") for one in table.values())
        return [*self._said("additionalProperties"), *by_pattern]

    def field(self, key: str) -> "Shape":
        if key in self._below:
            return self._below[key]
        step = key if key in self.fields else None
        if step not in self._below:
            declared = [table[key] for table in self._said("properties") if key in table]
            schemas = declared or self._said_of_other_keys()
            self._below[step] = Shape(schemas, self._root, self.matching, (*self.path, step or "*"))
        return self._below[step]

    def item(self, index: int = 0) -> "Shape":
        step = index if self._places and any(index < len(places) for places in self._places) else -1
        if step not in self._below:
            placed = [places[index] for places in self._places if index < len(places)]
            self._below[step] = Shape(placed or self._said("items"), self._root, self.matching, self.path)
        return self._below[step]

    def _inside_lists(self) -> "Shape":
        shape = self
        for _ in range(_DEEPEST_OUTLINE):
            shape = shape.item() if "array" in shape.types and not shape.fields else shape
        return shape

    def paths_of(self, names: Any, option: str, owner: str) -> list[Path]:
        """The places that a user names in `option`. Raises UsageError for one that the schema lacks."""
        if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
            raise UsageError(f"`{option}` must be a list of the fields of {owner}, not {names!r:.60}")
        names = sorted(names)
        paths = [(name,) if name in self.fields else parsed_path(name) for name in names]
        for name, path in zip(names, paths, strict=True):
            shape = self
            for key in path:
                if key not in (shape := shape._inside_lists()).fields:
                    known = ", ".join(shape.fields[:_MOST_FIELDS_LISTED])
                    raise UsageError(f"`{option}` must name fields of {owner} ({known}), not {name!r:.60}")
                shape = shape.field(key)
        return paths

    def outline(self, name: str = "") -> dict[str, str]:
        """Each leaf's path and what it takes. Titles, descriptions and the layout of the schema do not show."""
        return dict(islice(self._outline(name, ()), _LONGEST_OUTLINE))

    def _outline(self, name: str, above: tuple[Any, ...]) -> Iterator[tuple[str, str]]:
        own = tuple(map(id, self._branches))
        below = [(extended(name, key), self.field(key)) for key in self.fields]
        below += [(f"{name}[]", self.item())] if "array" in self.types else []
        if not below or own in above or len(above) >= _DEEPEST_OUTLINE:
            yield name, " ".join(sorted(map(str, self.choices)) or sorted(self.types - {"null"}))
        else:
            for inner_name, inner in below:
                yield from inner._outline(inner_name, (*above, own))


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _branches(schemas: Sequence[Any], root: Any) -> list[Mapping[str, Any]]:
    """The schemas, with those that they refer to or are made of."""
    found: dict[int, Mapping[str, Any]] = {}
    waiting = list(schemas)
    for schema in waiting:
        if isinstance(schema, Mapping) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [part for keyword in ("anyOf", "oneOf", "allOf") for part in schema.get(keyword, ())]
            if "$ref" in schema:
                waiting.append(_referred_to(schema["$ref"], root))
    return list(found.values())


def _referred_to(reference: str, root: Any) -> Any:
    """What a reference such as "#/$defs/Name" points at, or None."""
    target = root
    for step in reference.split("/")[1:]:
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
    return target
