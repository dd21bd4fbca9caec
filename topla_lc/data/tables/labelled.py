"""A table that `label` wrote, and that a person may have sorted, checked and added to since."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple, Self

from topla_lc.data.tables.cells import number_in, unguarded
from topla_lc.data.tables.sheet import Sheet, filled
from topla_lc.errors import UsageError

DECIDED = ("answered", "none_of_the_above")
FAILED = ("incomplete", "error")
STATUSES = (*DECIDED, "undecided", *FAILED)
OK, NONE, STALE_OK = "ok", "none", "ok?"
RANDOM, DOUBTFUL, FITTED_ON = "random", "doubtful", "fitted on"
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


def short_hash(texts: Sequence[str], size: int = 4) -> str:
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

    def text(self, place: int) -> str:
        return unguarded(str(value).strip()) if (value := _at(self.values, place)) is not None else ""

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

    def __init__(self, sheet: Sheet, places: dict[str, int]) -> None:
        self.sheet, self.places = sheet, places
        rows = [row for row in self._rows() if row.cells.status != str(sheet.header[places["status"]]).strip()]
        topics = {topic.strip() for cell in {row.cells.topics for row in rows} for topic in cell.split(";")}
        for row in rows:  # A topic that is spelled so is that topic.
            row.says_ok = row.cells.checked.casefold().rstrip(".") == OK and row.cells.checked not in topics
        self.rows = rows

    @classmethod
    def found_in(cls, sheet: Sheet, needs: Container[str] = ()) -> Self | None:
        """None unless the table has `topics`, `status` and the columns it `needs`."""
        places = added_places(sheet)
        is_whole = all(name in places for name in COLUMNS if name in ("topics", "status") or name in needs)
        return cls(sheet, places) if is_whole else None

    def _rows(self) -> Iterator[LabelledRow]:
        places = [self.places.get(name) for name in COLUMNS]
        for index, (_, values) in enumerate(self.sheet.body, len(self.sheet.titles) + 1):
            if texts := filled(values):
                cells = Cells(*("" if place is None else unguarded(texts.get(place, "")) for place in places))
                stamp = _STAMP.fullmatch(cells.stamp)
                yield LabelledRow(index, values, cells, Stamp(*stamp.groups()) if stamp else None, False)

    def error(self, row: LabelledRow, problem: object) -> UsageError:
        return UsageError(f"{self.sheet.name}, row {row.index + 1}: {problem}")

    def correction_of(self, row: LabelledRow) -> str | None:
        if (correction := row.correction) == STALE_OK:
            raise self.error(row, "`ok` was written when the row had no result to accept; write its topics, or `none`")
        return correction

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


def added_places(sheet: Sheet) -> dict[str, int]:
    """The added columns that the header seems to have. `status_2` wins over `status`, which was the source's own."""
    names = {
        place: _NUMBERED.fullmatch(_TO_CHECK.sub("to_check", text)) for place, text in filled(sheet.header).items()
    }
    found = sorted((int(m[2] or 1), m[1].islower(), -place, m[1].lower()) for place, m in names.items() if m)
    return {name: -place for *_, place, name in found if name in COLUMNS}


def _at(values: Sequence[Any], place: int) -> Any:
    return values[place] if place < len(values) else None
