"""Reads tables from xlsx workbooks.

openpyxl's own reader is not used. It makes an object for every cell of a merged range, however large, and it cannot
tell the escape `_x000D_` from text that was typed so.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from openpyxl.styles import numbers  # type: ignore[import-untyped]
from openpyxl.utils import column_index_from_string  # type: ignore[import-untyped]
from openpyxl.utils import datetime as dates

from topla_lc.data.tables.cells import unescaped
from topla_lc.data.tables.package import Package
from topla_lc.data.tables.sheet import (
    HEADER_WITHIN,
    Row,
    Sheet,
    Worksheet,
    filled,
    find_header,
    held,
    missing_column,
    places_of,
)
from topla_lc.errors import ToplaError, UsageError, one_line

MOST_ROWS, MOST_COLUMNS = 1_048_576, 16_384
_EASTERN_DATES = (*range(27, 37), *range(50, 59))


class Tab(NamedTuple):
    title: str
    part: str
    is_visible: bool


class Book:
    def __init__(self, package: Package) -> None:
        self.package, self.part = package, package.links("", "officeDocument")[0].part
        root, parts = package.tree(self.part), {link.id: link.part for link in package.links(self.part, "worksheet")}
        self.tabs = [
            Tab(unescaped(one.attrib["name"]), parts[link], one.get("state", "visible") == "visible")
            for one in root.iterfind("sheets/sheet")
            for key, link in one.items()
            if key.endswith(":id") and link in parts
        ]
        is_1904 = any(one.get("date1904") in ("1", "true") for one in root.iterfind("workbookPr"))
        self.epoch: datetime = dates.MAC_EPOCH if is_1904 else dates.WINDOWS_EPOCH
        self.formats: list[str] = []
        """The number format of each style."""
        for styles in (package.tree(link.part) for link in package.links(self.part, "styles")):
            codes = numbers.BUILTIN_FORMATS | dict.fromkeys(_EASTERN_DATES, "m/d/yy")
            codes |= {int(one.attrib["numFmtId"]): one.get("formatCode") for one in styles.iterfind("numFmts/numFmt")}
            self.formats = [codes.get(int(xf.get("numFmtId", 0))) or "" for xf in styles.iterfind("cellXfs/xf")]

    @cached_property
    def _strings(self) -> list[str]:
        links = self.package.links(self.part, "sharedStrings")
        return [_text_in(item) for link in links for item in self.package.stream(link.part, "sst")]

    def xml_rows(self, part: str) -> Iterator[tuple[int, Element]]:
        last = 0
        for row in self.package.stream(part, "sheetData"):
            if not last < (last := int(float(row.get("r") or last + 1))) <= MOST_ROWS:
                raise ValueError(f"row {last} is out of order, or past the limit of {MOST_ROWS:,}")
            yield last, row

    def rows(self, sheet: Worksheet) -> Iterator[Row]:
        """Down to the last value, whatever size the sheet declares. It notes the cells' formats and failures."""
        last = size = 0
        for number, row in self.xml_rows(sheet.part):
            values: list[Any] = []
            for column, cell in cells_in(row).items():
                if len(cell) and (value := self.value_of(cell)) is not None:
                    values += [None] * (column - len(values))
                    values[column - 1] = value
                    if not isinstance(value, str):
                        sheet.formats[number, column] = self.format_of(cell)
                        continue
                    size += len(value)  # One shared string may fill every cell.
                    if cell.get("t") == "e" or lacks_result(cell):
                        sheet.failures[number, column] = cell.find("f") is not None
            self.package.check_size(size)
            if values:
                yield from ((blank, []) for blank in range(last + 1, number))
                yield (last := number), values

    def format_of(self, cell: Element) -> str:
        style = int(cell.get("s") or 0)
        return self.formats[style] if style < len(self.formats) else ""

    def value_of(self, cell: Element) -> Any:
        """A formula gives its saved result or else its text, as a comment typed as "=..." is saved as a formula."""
        kind, text = cell.get("t", "n"), cell.findtext("v")
        if lacks_result(cell):
            return f"={cell.findtext('f')}"
        if (inline := cell.find("is")) is not None:
            return _text_in(inline) or None
        if not text:
            return None
        if kind == "s":
            return self._strings[int(text)] or None
        if kind != "n":
            return (
                text in ("1", "true") if kind == "b" else dates.from_ISO8601(text) if kind == "d" else unescaped(text)
            )
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        if not is_date_format(code := self.format_of(cell)):
            return number
        try:
            return dates.from_excel(number, self.epoch, timedelta=numbers.is_timedelta_format(code))
        except (OverflowError, ValueError):  # No day has this number.
            return number


is_date_format = lru_cache(maxsize=1024)(numbers.is_date_format)


def cells_in(row: Element) -> dict[int, Element]:
    """By column, counted from 1."""
    cells, column = {}, 0
    for cell in row.findall("c"):
        column = column_index_from_string(name.rstrip("0123456789")) if (name := cell.get("r")) else column + 1
        cells[column] = cell
    return cells


def lacks_result(cell: Element) -> bool:
    if cell.find("f") is None:
        return False
    return result == "#NAME?" if (result := cell.findtext("v")) else cell.get("t") not in ("str", "inlineStr")


def _text_in(item: Element) -> str:
    """Rich text is a list of runs. Their phonetic guides are no part of it."""
    return unescaped("".join([one.findtext("t") or "" for one in (item, *item.findall("r"))]))


@contextmanager
def damage_reported(name: object) -> Iterator[None]:
    try:
        yield
    except (ToplaError, OSError):
        raise
    except Exception as error:  # A damaged file fails in the zip, XML or number code, each with errors of its own.
        raise UsageError(f"{name} is not an xlsx workbook, or is locked or damaged: {one_line(error)}") from None


def open_workbook(path: Path, columns: Sequence[str], sheet_name: str | None) -> Sheet:
    try:
        with damage_reported(path):
            book = Book(Package(content := path.read_bytes(), str(path)))
            tab, header = _table_in(book, columns, sheet_name)
            name, worksheet = f"{path}, sheet {tab.title}", Worksheet(content, tab.part)
            rows = held(book.rows(worksheet), name)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or one_line(error)}") from None
    worksheet.rows = [tuple(cells) for _, cells in rows]
    titles = [cells for _, cells in rows[:header]]
    return Sheet(name, titles, rows[header][1], rows[header + 1 :], worksheet=worksheet)


def _table_in(book: Book, columns: Sequence[str], sheet_name: str | None) -> tuple[Tab, int]:
    """The one sheet that has the column, and its header's index. Hidden sheets count only if no visible one has it."""
    path, tabs = (
        book.package.name,
        [tab for tab in book.tabs if sheet_name is None or places_of(sheet_name, [tab.title])],
    )
    if not tabs:
        raise UsageError(f"{path} has no sheet {sheet_name!r}; its sheets are {', '.join(t.title for t in book.tabs)}")
    heads = {tab: list(islice(book.rows(Worksheet(b"", tab.part)), HEADER_WITHIN)) for tab in tabs}
    for column in columns:
        if headers := {tab: at for tab in tabs if (at := find_header(column, heads[tab])) is not None}:
            break
    else:
        rows = (row for tab in tabs for _, row in book.rows(Worksheet(b"", tab.part)))
        raise missing_column(path, columns[0], (", ".join(filled(row).values()) for row in rows))
    tab, *others = [tab for tab in headers if tab.is_visible] or headers
    if others:
        what = f"a `{column}` column" if column else "rows"
        raise UsageError(
            f"{path} has {what} in several sheets ({', '.join(one.title for one in (tab, *others))}); "
            "choose one with --sheet if the command has it, or hide the others"
        )
    return tab, headers[tab]
