"""A table that `label` wrote, and that a person may have sorted, checked and added to since."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple, Self
from unicodedata import normalize

from topla_lc.data.conversation import folded
from topla_lc.data.tables.cells import number_in, unguarded
from topla_lc.data.tables.extra_rows import is_total
from topla_lc.data.tables.sheet import Sheet, filled
from topla_lc.data.tables.topic_list import TopicList
from topla_lc.errors import UsageError

DECIDED = ("answered", "none_of_the_above")
FAILED = ("incomplete", "error")
STATUSES = (*DECIDED, "undecided", *FAILED)
OK, NONE, STALE_OK = "ok", "none", "ok?"
OPEN = " [?]"
"""In `checked`, after a topic that is newer than the check."""
RANDOM, DOUBTFUL, FITTED_ON = "random", "doubtful", "fitted on"
_OK_MARK = re.compile(
    r"(ok|okay|o\.k|yes|y|x|1|true|correct|right|agreed?|ja|oui|s[ií]|wahr|vrai|[+✓✔☑✅√👍]\ufe0f?)[.!]*", re.IGNORECASE
)
_STAMP = re.compile(r"s(\w{8})-(\w{8})-(\w{6})-(\w{6})")
_TO_CHECK = re.compile(r"^to[ -]check", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)(?:_(\d{1,3}))?", re.DOTALL)
_SHORTEST_TELLING_COMMENT = 12
_ROWS_TO_FIND_COMMENTS = 200


class Cells(NamedTuple):
    """The text in a row's added columns."""

    topics: str = ""
    status: str = ""
    confidence: str = ""
    entropy: str = ""
    checked: str = ""
    to_check: str = ""
    stamp: str = ""


COLUMNS = Cells._fields


class Stamp(NamedTuple):
    """Hashes of what was written in a row. They find it again after a sort, and show which cells were edited."""

    comment: str
    source: str
    """Of the whole row in the source table."""
    topics: str
    rest: str

    @classmethod
    def of(cls, comment: str, source: str, cells: Cells) -> Self:
        rest = (cells.status, cells.confidence, cells.entropy, cells.to_check)
        return cls(comment, source, short_hash([cells.topics], 3), short_hash(rest, 3))

    def __str__(self) -> str:
        return "s" + "-".join(self)  # The letter keeps a spreadsheet from reading it as a number.


def short_hash(texts: Iterable[str], size: int = 4) -> str:
    """The same after a spreadsheet has saved the texts again."""
    plain = (" ".join(text.split()) if (n := number_in(text)) is None else repr(n) for text in map(unguarded, texts))
    return blake2b("\0".join(plain).encode(errors="replace"), digest_size=size).hexdigest()


@dataclass(slots=True)
class LabelledRow:
    index: int
    """In the sheet's `rows`."""
    values: list[Any]
    cells: Cells
    stamp: Stamp | None
    says_ok: bool

    def text(self, place: int | None) -> str:
        value = self.values[place] if place is not None and place < len(self.values) else None
        return "" if value is None else unguarded(str(value).strip())

    @property
    def has_edited_topics(self) -> bool:
        is_wiped = not self.cells.topics and not self.cells.status
        return self.stamp is not None and not is_wiped and self.stamp.topics != short_hash([self.cells.topics], 3)

    @property
    def is_edited(self) -> bool:
        return self.stamp is not None and self.stamp != Stamp.of(*self.stamp[:2], self.cells)

    @property
    def correction(self) -> str | None:
        """The topics that a person stands for, perhaps empty. STALE_OK if they accepted a row that had no result."""
        topics, status, checked = self.cells.topics, self.cells.status, self.cells.checked
        if checked and not self.says_ok:
            return checked
        if self.has_edited_topics or (checked and (topics or status in DECIDED)):
            return topics
        return STALE_OK if checked else None


class LabelledSheet:
    """`places` are those of the added columns. A table from the first release has only the first four."""

    def __init__(self, sheet: Sheet, places: dict[str, int], topics: Iterable[str] = ()) -> None:
        self.sheet, self.places = sheet, places
        self.kept = (sheet.path and TopicList.beside(sheet.path)) or TopicList()
        self.rows = [row for row in self._rows() if row.cells.status != str(sheet.header[places["status"]]).strip()]
        self.used = {
            name
            for cell in {row.cells.topics for row in self.rows if not row.has_edited_topics}
            for name in names_in(cell)
        }
        """The topics that the models gave."""
        known = set(map(folded, (*self.used, *self.kept.listed, *topics)))
        for row in self.rows:  # A topic that is spelled so is that topic.
            row.says_ok = bool(_OK_MARK.fullmatch(row.cells.checked)) and folded(row.cells.checked) not in known

    @classmethod
    def found_in(cls, sheet: Sheet, needs: Container[str] = (), topics: Iterable[str] = ()) -> Self | None:
        """None unless the table has `topics`, `status` and the columns it `needs`."""
        places = added_places(sheet)
        is_whole = all(name in places for name in COLUMNS if name in ("topics", "status") or name in needs)
        return cls(sheet, places, topics) if is_whole else None

    def pasted(self, comments: int) -> list[LabelledRow]:
        """The rows of data that someone added to the table. `comments` is that column's place."""
        rows = [row for row in self.rows if not row.stamp and not row.cells.status and row.text(comments)]
        if not rows or not any(row.stamp for row in self.rows):
            return []
        header = filled(self.sheet.header)
        data = {index for index, _, texts in self.sheet.entries() if not is_total(header, texts)}
        return [row for row in rows if row.index in data]

    def _rows(self) -> Iterator[LabelledRow]:
        places = [self.places.get(name) for name in COLUMNS]
        for index, (_, values) in enumerate(self.sheet.body, len(self.sheet.titles) + 1):
            if texts := filled(values):
                cells = Cells(*("" if place is None else unguarded(texts.get(place, "")) for place in places))
                stamp = _STAMP.fullmatch(cells.stamp)
                # Some programs save an accent apart from its letter, which is no correction.
                if stamp and stamp[3] == short_hash([composed := normalize("NFC", cells.topics)], 3):
                    cells = cells._replace(topics=composed)
                yield LabelledRow(index, values, cells, Stamp(*stamp.groups()) if stamp else None, False)

    def error(self, row: LabelledRow, problem: object) -> UsageError:
        return UsageError(f"{self.sheet.name}, row {row.index + 1}: {problem}")

    def check_of(self, row: LabelledRow) -> "Check | None":
        if (correction := row.correction) == STALE_OK:
            raise self.error(row, "`ok` was written when the row had no result to accept; write its topics, or `none`")
        removed = {name: now for name, now in self.kept.earlier.items() if not now}
        return None if correction is None else Check.read(correction, self.kept.listed, removed)

    def comments_place(self) -> int | None:
        """The column that the stamps were made from, or failing that the one with the most text."""
        rows = [row for row in self.rows if row.cells.status][:_ROWS_TO_FIND_COMMENTS]

        def evidence(place: int) -> tuple[int, int]:
            texts = [(row.text(place), row.stamp) for row in rows]
            matches = sum(bool(stamp and stamp.comment == short_hash([text])) for text, stamp in texts)
            return matches, sum(len(text) for text, _ in texts)

        return max(filled(self.sheet.header).keys() - self.places.values(), key=evidence, default=None)

    def check_whole(self, comments: int) -> None:
        """Refuses a sheet in which only some of the columns were sorted. `comments` is that column's place."""
        known = {row.stamp.comment for row in self.rows if row.stamp}
        for row in self.rows:
            if row.stamp and len(text := row.text(comments)) >= _SHORTEST_TELLING_COMMENT:
                own = short_hash([text])
                if own != row.stamp.comment and own in known:
                    raise self.error(
                        row, "the labels belong to another row's comment; undo the sort of only some columns"
                    )


class Check(NamedTuple):
    """What a person said of a row. It speaks only of the topics that were listed then."""

    topics: tuple[str, ...]
    open: tuple[str, ...]
    """Those that were added later."""

    @classmethod
    def read(cls, cell: str, listed: Iterable[str], renamed: Mapping[str, str]) -> Self:
        """With the `renamed` topics under their present names, and without those that have none."""
        now = {folded(name): name for name in listed} | {folded(name): new for name, new in renamed.items()}
        said: dict[bool, dict[str, None]] = {False: {}, True: {}}
        for part in names_in(cell):
            names = [name := part.removesuffix(OPEN)]
            if folded(name) not in now and all(folded(one) in now for one in name.split(",")):
                names = name.split(",")
            said[name != part] |= dict.fromkeys(filter(None, (now.get(folded(one), one) for one in names)))
        return cls(tuple(said[False]), tuple(name for name in said[True] if name not in said[False]))

    def __str__(self) -> str:
        return "; ".join([*self.topics, *(name + OPEN for name in self.open)])


def names_in(cell: str) -> list[str]:
    return [" ".join(name.split()) for name in cell.split(";") if name.strip()]


def added_places(sheet: Sheet) -> dict[str, int]:
    """The added columns that the header seems to have. `status_2` wins over `status`, which was the source's own."""
    names = {
        place: _NUMBERED.fullmatch(_TO_CHECK.sub("to_check", text)) for place, text in filled(sheet.header).items()
    }
    found = sorted((int(m[2] or 1), m[1].islower(), -place, m[1].lower()) for place, m in names.items() if m)
    return {name: -place for *_, place, name in found if name in COLUMNS}
