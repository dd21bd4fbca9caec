"""A table, whichever format it came in, and the rules that find its header and its rows of data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from topla_lc.data.tables.extra_rows import is_repeat, rows_of_data
from topla_lc.errors import UsageError, one_line

MAX_CELLS = 25_000_000
HEADER_WITHIN = 50
_TITLE_ROWS = 5
ANY_COLUMN = ""
"""In place of a column's name: the first row is the header."""

Row = tuple[int, list[Any]]
"""A row's number, which in a text file is the line on which it starts, and its cells."""


@dataclass
class Worksheet:
    """The sheet of a workbook that a table came from. Cells are named by row and column, counted from 1."""

    content: bytes
    """The whole file, into which the table is written again."""
    part: str
    rows: Sequence[Sequence[Any]] = ()
    """As they were read, to tell what has changed."""
    formats: dict[tuple[int, int], str] = field(default_factory=dict)
    """The number format of each cell that is not text."""
    failures: dict[tuple[int, int], bool] = field(default_factory=dict)
    """The cells that hold an error or were never calculated, and whether each is a formula."""


@dataclass
class Sheet:
    name: str
    titles: list[list[Any]]
    """The rows above the header."""
    header: list[Any]
    body: Iterable[Row]
    """The rows below the header, blank ones too. It can be read only once, unless it comes from `read_table`."""
    delimiter: str = ","
    newline: str = "\r\n"
    encoding: str = "utf-8-sig"
    """Without the byte order mark, Excel takes UTF-8 for a local code page."""
    path: Path | None = None
    worksheet: Worksheet | None = None
    has_numbers_as_text: bool = True
    """Whether text such as 1.50 stands for a number, unless the table came from a workbook."""
    keeps_formulas: bool = False
    """Whether a workbook's formulas are written as such. The rows hold their values."""
    read_columns: Sequence[int | None] = ()
    """The places of the columns whose formulas keep their saved results, as the next run needs those."""
    drop_downs: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """For a workbook: the values to offer in a column, by its place."""
    hidden: Sequence[int] = ()
    """For a workbook: the places of columns that are not for people."""

    @property
    def rows(self) -> list[list[Any]]:
        return [*self.titles, self.header, *(cells for _, cells in self.body)]

    def entries(self) -> Iterator[tuple[int, Row, dict[int, str]]]:
        """Each row of data: its index in `rows`, the row, and the text of its filled cells by column."""
        rows = (((index, row), filled(row[1])) for index, row in enumerate(self.body, len(self.titles) + 1))
        return ((*place, texts) for place, texts in rows_of_data(filled(self.header), rows))

    def texts(self, column: str) -> Iterator[tuple[int, str]]:
        """One column's text in each row of data, with the row's index."""
        place = self.place_of(column)
        return ((index, "" if place is None else texts.get(place, "")) for index, _, texts in self.entries())

    def place_of(self, column: str) -> int | None:
        places = places_of(column, self.header)
        places = [place for place in places if self.header[place] == column] or places
        if len(places) > 1:
            raise UsageError(f"{self.name}: the column `{column}` is there twice; rename one")
        return places[0] if places else None

    def require(self, column: str) -> int:
        if (place := self.place_of(column)) is None:
            raise missing_column(self.name, column, [", ".join(filled(self.header).values())])
        return place

    def free_names(self, names: Sequence[str]) -> list[str]:
        """The names, each with a number added if a column already has it."""
        return [
            next(one for n in count(1) if not places_of(one := name if n == 1 else f"{name}_{n}", self.header))
            for name in names
        ]

    def used_width(self) -> int:
        """From the header down. New columns would fill every row up to there."""
        below = self.rows[len(self.titles) :]
        width = max(len(self.header), *(max(filled(row), default=0) + 1 for row in below))
        _check_cells(width * sum(map(any, below)), self.name)
        return width

    def add_columns(self, names: Sequence[str]) -> None:
        """Adds empty ones to the right of every cell from the header down."""
        header, width = filled(self.header), self.used_width()
        for row in self.rows[len(self.titles) :]:
            if texts := filled(row):
                added = names if is_repeat(texts, header) else [None] * len(names)
                row[:] = [*row[:width], *[None] * (width - len(row)), *added]


def held(rows: Iterable[Row], name: str) -> list[Row]:
    kept, cells = [], 0
    for row in rows:
        _check_cells(cells := cells + (len(row[1]) or 1), name)
        kept.append(row)
    return kept


def _check_cells(cells: int, name: str) -> None:
    if cells > MAX_CELLS:
        raise UsageError(f"{name} spans more than the limit of {MAX_CELLS:,} cells; clear any far off, or split it")


def filled(cells: Sequence[Any]) -> dict[int, str]:
    return {place: text for place, cell in enumerate(cells) if cell is not None and (text := str(cell).strip())}


def places_of(column: str, cells: Sequence[object]) -> list[int]:
    """Where a row holds the column's name, whatever its case and spacing."""
    return [place for place, text in filled(cells).items() if text.casefold().split() == column.casefold().split()]


def find_header(column: str, rows: Sequence[Row]) -> int | None:
    """The index of the first row that names the column.

    A title may be that very word, so a row with several cells that follows closely is preferred to a lone cell.
    """
    found = [(index, number, cells) for index, (number, cells) in enumerate(rows) if _may_be_header(column, cells)]
    if column == ANY_COLUMN:  # A text file's line comes once for each delimiter.
        first = [(index, cells) for index, number, cells in found if number == found[0][1]]
        return max(first, key=lambda one: len(one[1]))[0] if first else None
    wide = [
        index for index, number, cells in found if number - found[0][1] <= _TITLE_ROWS and sum(map(bool, cells)) > 1
    ]
    return wide[0] if wide else found[0][0] if found else None


def _may_be_header(column: str, cells: Sequence[Any]) -> bool:
    """A row that holds JSON is data, even if its label is the word "question"."""
    texts = filled(cells).values()
    return bool(texts if column == ANY_COLUMN else places_of(column, cells)) and not any(t[:2] == "[{" for t in texts)


def missing_column(name: object, column: str, lines: Iterable[str]) -> UsageError:
    if opening := next(filter(str.strip, lines), None):
        return UsageError(f"{name} has no `{column}` column; it begins with {one_line(opening, 200)!r}")
    return UsageError(f"{name} is empty")
