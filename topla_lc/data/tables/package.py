"""An xlsx file as a zip of XML parts. A part that is not edited is saved as it came, whatever it holds."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import NamedTuple, NoReturn
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, TreeBuilder, tostring
from xml.parsers.expat import ParserCreate
from zipfile import ZIP_DEFLATED, ZipFile

from topla_lc.data.text_files import MAX_UNPACKED_BYTES
from topla_lc.errors import UsageError

RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_TYPES = "[Content_Types].xml"
_CHUNK_BYTES = 1 << 16
_MOST_TAGS_HELD = 4_000_000
_DECLARATION = b'<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'


class Link(NamedTuple):
    id: str
    kind: str
    part: str


class Package:
    def __init__(self, content: bytes, name: str) -> None:
        self.content, self.name, self._zip = content, name, ZipFile(BytesIO(content))
        # A part is never read past the size that it declares.
        self.check_size(sum(entry.file_size for entry in self._zip.infolist()))
        self._entries = {entry.filename.replace("\\", "/").lower(): entry for entry in self._zip.infolist()}
        self._trees: dict[str, Element] = {}
        self._edited: dict[str, str] = {}
        self._streamed: dict[str, tuple[str, Sequence[bytes]]] = {}

    def check_size(self, size: int) -> None:
        if size > MAX_UNPACKED_BYTES:
            raise UsageError(
                f"{self.name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**6} MB; save the sheet as CSV"
            )

    def tree(self, part: str) -> Element:
        if part.lower() not in self._trees:
            next(self.stream(part, ""), None)  # Nothing is streamed, so this reads it all.
        return self._trees[part.lower()]

    def edit(self, part: str) -> Element:
        self._edited[part.lower()] = part
        return self.tree(part)

    def stream(self, part: str, parent: str) -> Iterator[Element]:
        """The children of `parent`, which are not held. Afterwards the part's `tree` is all the rest.

        Prefixes stay in the names, because Excel needs their declarations, which a parser with namespaces drops.
        """
        if part.lower() not in self._entries and part.lower() in self._trees:  # It is new.
            return
        builder, parser, held = TreeBuilder(), ParserCreate(), 0
        parser.buffer_text = True
        document = builder.start("document", {})
        parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, _refuse_entities
        with self._zip.open(self._entries[part.lower()]) as file:
            while True:
                parser.Parse(chunk := file.read(_CHUNK_BYTES), not chunk)
                if (held := held + chunk.count(b"<")) > _MOST_TAGS_HELD:
                    raise ValueError(f"{part} is past the limit of {_MOST_TAGS_HELD:,} tags")
                for root in document:
                    prefix = root.tag[: root.tag.find(":") + 1]
                    for items in (one for one in (root, *root) if one.tag == prefix + parent):
                        if whole := items[: -1 if chunk else None]:
                            del items[: len(whole)]
                            held = sum(1 for _ in root.iter())
                        yield from (_without(prefix, item) for item in whole)
                if not chunk:
                    break
        if prefix:
            root.set("xmlns", root.attrib[f"xmlns:{prefix[:-1]}"])
        self._trees[part.lower()] = _without(prefix, root)

    def refill(self, part: str, parent: str, children: Sequence[bytes]) -> None:
        """Puts these in the place of the children that were streamed."""
        self.edit(part)
        self._streamed[part.lower()] = parent, children

    def links(self, part: str, kind: str | None = None) -> list[Link]:
        """The parts that this one refers to. Those of the package itself are for the part ""."""
        rels, folder = _rels_of(part), posixpath.dirname(part)
        found = (
            Link(one.attrib["Id"], posixpath.basename(one.attrib["Type"]), _resolved(folder, one.attrib["Target"]))
            for one in (self.tree(rels) if rels.lower() in self._entries else ())
        )
        return [link for link in found if kind in (None, link.kind)]

    def add(self, owner: str, kind: str, root: Element) -> Link:
        """A new part, such as a worksheet."""
        names = (posixpath.join(posixpath.dirname(owner), f"{kind}s", f"{kind}{n}.xml") for n in count(1))
        part = next(name for name in names if name.lower() not in self._entries)
        self._trees[part.lower()], self._edited[part.lower()] = root, part
        taken = {link.id for link in self.links(owner)}
        link = Link(next(name for n in count(1) if (name := f"rId{n}") not in taken), kind, part)
        rels = self.edit(_rels_of(owner))
        SubElement(rels, "Relationship", Id=link.id, Type=f"{RELATIONSHIPS}/{kind}", Target=f"/{part}")
        self.set_type(part, f"application/vnd.openxmlformats-officedocument.spreadsheetml.{kind}+xml")
        return link

    def remove(self, owner: str, kind: str) -> None:
        """The owner's parts of this kind, with those that they refer to."""
        for link in self.links(owner, kind):
            for part in (link.part, _rels_of(link.part), *(one.part for one in self.links(link.part))):
                self._entries.pop(part.lower(), None)
                self.set_type(part, None)
            rels = self.edit(_rels_of(owner))
            rels[:] = [one for one in rels if one.get("Id") != link.id]

    def set_type(self, part: str, content_type: str | None) -> None:
        types = self.edit(_TYPES)
        types[:] = [one for one in types if one.get("PartName", "").lower() != f"/{part.lower()}"]
        if content_type:
            SubElement(types, "Override", PartName=f"/{part}", ContentType=content_type)

    def save(self, path: Path) -> None:
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            for key, name in (self._edited | {key: one.filename for key, one in self._entries.items()}).items():
                content = self._content(key)
                if key in self._streamed or key.endswith("sharedstrings.xml"):
                    # The same character to a spreadsheet, and in the spelling that pandas also knows.
                    content = re.sub(rb"_x000[Dd]_(?<!_x005F_x000[Dd]_)", b"&#13;", content)
                archive.writestr(name, content)

    def _content(self, key: str) -> bytes:
        if key not in self._edited:
            with self._zip.open(entry := self._entries[key]) as file:
                return file.read(entry.file_size)
        if key not in self._streamed:
            return _DECLARATION + as_xml(self._trees[key])
        parent, children = self._streamed[key]
        child_of(self._trees[key], parent).clear()
        before, after = as_xml(self._trees[key]).split(f"<{parent} />".encode())
        return b"".join([_DECLARATION, before, f"<{parent}>".encode(), *children, f"</{parent}>".encode(), after])


def as_xml(element: Element) -> bytes:
    return tostring(element, encoding="unicode").replace("\r", "&#13;").encode()


def child_of(parent: Element, tag: str, order: Sequence[str] = ()) -> Element:
    """A missing one is made. It goes where the format's `order` of the children wants it."""
    if (child := parent.find(tag)) is None:
        earlier = order[: order.index(tag)] if order else ()
        place = max((at for at, one in enumerate(parent, 1) if one.tag in earlier), default=0)
        parent.insert(place, child := Element(tag))
    return child


def _without(prefix: str, element: Element) -> Element:
    for one in element.iter() if prefix else ():
        one.tag = one.tag.removeprefix(prefix)
    return element


def _rels_of(part: str) -> str:
    return posixpath.join(posixpath.dirname(part), "_rels", f"{posixpath.basename(part)}.rels")


def _resolved(folder: str, target: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder, unquote(target))).lstrip("/")


def _refuse_entities(*_: object) -> NoReturn:
    raise ValueError("it declares a document type")
