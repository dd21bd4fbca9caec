"""A table of comments in memory, whichever format it came in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

from topla_lc.data.csv_rows import places_of
from topla_lc.errors import UsageError

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet  # type: ignore[import-untyped]


@dataclass(frozen=True)
class CsvStyle:
    delimiter: str = ","
    newline: str = "\r\n"
    encoding: str = "utf-8-sig"
    """Without the mark, Excel takes UTF-8 for a local code page."""


@dataclass
class Table:
    name: str
    rows: list[list[Any]]
    """All of them: titles, the header and blank rows too."""
    header_row: int
    style: CsvStyle = CsvStyle()
    sheet: "Worksheet | None" = None
    """Where the rows came from, in a workbook that is written out again with them."""
    formulas: int = 0
    """How many of the workbook's cells were formulas."""

    @property
    def header(self) -> list[Any]:
        return self.rows[self.header_row]

    def place_of(self, column: str) -> int | None:
        places = places_of(column, self.header)
        exact = [place for place in places if self.header[place] == column]
        if len(exact or places) > 1:
            raise UsageError(f"{self.name}: the column `{column}` is there twice; rename one")
        return next(iter(exact or places), None)

    def texts(self, column: str) -> Iterator[tuple[int, str]]:
        """The column's text by row. Blank rows, and the headers of files that were joined, are left out."""
        place, header = self.place_of(column), _filled(self.header)
        for number in range(self.header_row + 1, len(self.rows)):
            if (cells := _filled(self.rows[number])) and cells != header:
                yield number, "" if place is None else cells.get(place, "")

    def free_names(self, names: Sequence[str]) -> list[str]:
        """A name that a column already has gets a number."""
        return [
            next(one for n in count(1) if not places_of(one := name if n == 1 else f"{name}_{n}", self.header))
            for name in names
        ]

    def add_columns(self, names: Sequence[str], values: Mapping[int, Sequence[Any]]) -> None:
        """To the right of every cell from the header down. `values` are by row."""
        below = self.rows[self.header_row :]
        width = max(len(self.header), *(max(_filled(row), default=0) + 1 for row in below))
        header = _filled(self.header)
        for number, row in enumerate(below, self.header_row):
            if cells := _filled(row):
                added = names if cells == header else values.get(number, [None] * len(names))
                row[:] = [*row[:width], *[None] * (width - len(row)), *added]


def _filled(row: Sequence[Any]) -> dict[int, str]:
    return {place: text for place, cell in enumerate(row) if cell is not None and (text := str(cell).strip())}
