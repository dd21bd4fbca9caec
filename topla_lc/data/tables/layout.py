"""Writes a table into a workbook that is easy to work in: a frozen header, a filter, and drop-down lists."""

from collections.abc import Sequence
from functools import partial
from io import BytesIO
from itertools import count, zip_longest
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from openpyxl import Workbook  # type: ignore[import-untyped]
from openpyxl.utils import absolute_coordinate, get_column_letter, quote_sheetname  # type: ignore[import-untyped]
from openpyxl.worksheet.cell_range import CellRange  # type: ignore[import-untyped]
from openpyxl.xml.constants import XLSM, XLSX  # type: ignore[import-untyped]

from topla_lc.data.tables.cells import escaped, runs_as_formula, typed, unescaped
from topla_lc.data.tables.editing import Editor
from topla_lc.data.tables.labelled import COLUMNS
from topla_lc.data.tables.package import RELATIONSHIPS, Package, child_of
from topla_lc.data.tables.sheet import Sheet, filled
from topla_lc.data.tables.workbook import MOST_COLUMNS, MOST_ROWS, damage_reported
from topla_lc.errors import UsageError

LISTS_TAB = "topla lists"
_LONGEST_CELL = 32_767
_LONGEST_INLINE_LIST = 255
_MOST_FROZEN_ROWS = 8
_FILTERED = "_xlnm._FilterDatabase"
_IN_A_BOOK = ("sheets", "functionGroups", "externalReferences", "definedNames", "calcPr")
_IN_A_SHEET = (
    *("sheetPr", "dimension", "sheetViews", "sheetFormatPr", "cols", "sheetData", "sheetCalcPr", "sheetProtection"),
    *("protectedRanges", "scenarios", "autoFilter", "sortState", "dataConsolidate", "customSheetViews", "mergeCells"),
    *("phoneticPr", "conditionalFormatting", "dataValidations"),
)


def check_fits_workbook(sheet: Sheet) -> None:
    if len(sheet.rows) > MOST_ROWS or sheet.used_width() + len(COLUMNS) > MOST_COLUMNS:
        raise UsageError(f"{sheet.name} needs more rows or columns than a workbook holds; write a .csv file")
    for number, row in enumerate(sheet.rows, 1):
        if any(isinstance(cell, str) and len(cell) > _LONGEST_CELL for cell in row):
            raise UsageError(f"{sheet.name}, row {number}: a cell is longer than a workbook holds; write a .csv file")


def write_workbook(sheet: Sheet, path: Path, has_macros: bool) -> int:
    """A table that came from a workbook goes back into it. Returns the number of formulas that became values."""
    with damage_reported(sheet.name):
        book = Editor(package := Package(sheet.worksheet.content if sheet.worksheet else _blank(), sheet.name))
        part, top = sheet.worksheet.part if sheet.worksheet else book.tabs[0].part, len(sheet.titles) + 1
        area = CellRange(min_col=1, min_row=top, max_col=len(sheet.header), max_row=max(len(sheet.rows), top + 1))
        changes, tables = _changes(sheet), package.links(part, "table")
        tables = [table for table in tables if not area.isdisjoint(CellRange(package.tree(table.part).get("ref")))]
        if len(tables) == 1:  # Excel refuses ranges that overlap.
            _extend(package.edit(tables[0].part), area, sheet.header, changes.setdefault(top, {}))
        # LibreOffice would go on showing a formula's saved result, such as a count of the earlier topics.
        is_changed, change = any(changes.values()), partial(book.change, keeps_formulas=sheet.keeps_formulas)
        change(
            part, changes, is_outdated=lambda column: is_changed and column - 1 not in sheet.read_columns, header=top
        )
        for tab in book.tabs:
            if tab.part != part and is_changed:
                change(tab.part, {}, is_outdated=lambda _: True)
        if not tables:
            _filter(book, part, area, min(filled(sheet.header)) + 1)
        _lay_out(book, package.edit(part), sheet, area)
        if book.formulas_replaced:
            package.remove(book.part, "calcChain")
        if not has_macros:  # Excel refuses an .xlsx file that has them.
            package.remove(book.part, "vbaProject")
        package.set_type(book.part, XLSM if has_macros else XLSX)
        child_of(package.edit(book.part), "calcPr", _IN_A_BOOK).set("fullCalcOnLoad", "1")
        package.save(path)
    return book.formulas_replaced


def _blank() -> bytes:
    Workbook().save(content := BytesIO())
    return content.getvalue()


def _changes(sheet: Sheet) -> dict[int, dict[int, Any]]:
    changes, before = {}, sheet.worksheet.rows if sheet.worksheet else ()
    is_untyped = sheet.has_numbers_as_text and not sheet.worksheet
    for number, (row, was) in enumerate(zip_longest(sheet.rows, before, fillvalue=()), 1):
        values = [typed(one) if isinstance(one, str) else one for one in row] if is_untyped else row
        if changed := {column: new for column, (new, old) in enumerate(zip_longest(values, was), 1) if new != old}:
            changes[number] = changed
    return changes


def _extend(table: Element, area: Any, header: Sequence[Any], new_header: dict[int, Any]) -> None:
    """Excel wants each column of a Table to have a name of its own, which is the text of its header."""
    own, columns = CellRange(table.get("ref")), child_of(table, "tableColumns")
    if own.min_row != area.min_row or table.get("tableType", "worksheet") != "worksheet":  # A query owns its columns.
        return
    taken = {unescaped(column.attrib["name"]).casefold() for column in columns}
    for number in range(own.max_col + 1, area.max_col + 1):
        stem = str(header[number - 1] or "Column")
        name = next(one for n in count(1) if (one := stem if n == 1 else f"{stem}_{n}").casefold() not in taken)
        taken.add(name.casefold())
        new_header[number], last = name, max(int(column.attrib["id"]) for column in columns)
        SubElement(columns, "tableColumn", id=str(last + 1), name=escaped(name).replace("\n", "_x000a_"))
    columns.set("count", str(len(columns)))
    totals = int(table.get("totalsRowCount", 0))
    own.expand(right=max(0, area.max_col - own.max_col), down=0 if totals else max(0, area.max_row - own.max_row))
    table.set("ref", own.coord)
    own.shrink(bottom=totals)
    for filtered in table.findall("autoFilter"):
        filtered.set("ref", own.coord)


def _filter(book: Editor, part: str, area: Any, first: int) -> None:
    filtered = child_of(book.package.edit(part), "autoFilter", _IN_A_SHEET)
    # A filter's conditions count columns from its first one, which must therefore stay.
    first = CellRange(filtered.get("ref")).min_col if filtered.get("ref") else first
    cells = f"{get_column_letter(first)}{area.min_row}:{get_column_letter(area.max_col)}{area.max_row}"
    filtered.set("ref", cells)
    root, title = book.package.edit(book.part), next(tab.title for tab in book.tabs if tab.part == part)
    place = str([unescaped(one.attrib["name"]) for one in root.iterfind("sheets/sheet")].index(title))
    names = child_of(root, "definedNames", _IN_A_BOOK)
    names[:] = [one for one in names if (one.get("name"), one.get("localSheetId")) != (_FILTERED, place)]
    name = SubElement(names, "definedName", name=_FILTERED, localSheetId=place, hidden="1")
    name.text = f"{quote_sheetname(title)}!{absolute_coordinate(cells)}"


def _lay_out(book: Editor, root: Element, sheet: Sheet, area: Any) -> None:
    size, top = child_of(root, "dimension", _IN_A_SHEET), area.min_row
    size.set("ref", f"A1:{get_column_letter(max(map(len, sheet.rows)))}{len(sheet.rows)}")
    view = child_of(child_of(root, "sheetViews", _IN_A_SHEET), "sheetView")
    view.attrib.setdefault("workbookViewId", "0")
    if view.find("pane") is None and top <= _MOST_FROZEN_ROWS:
        pane = {"ySplit": str(top), "topLeftCell": f"A{top + 1}", "activePane": "bottomLeft", "state": "frozen"}
        view.insert(0, Element("pane", pane))
        view.attrib.pop("topLeftCell", None)  # Or the rows that were scrolled to are the frozen ones.
    for place, values in sheet.drop_downs.items():
        _offer(values, book, root, place + 1, area)
        column = _own_format(root, place + 1)
        # As text, or Excel takes a value like 1-2 for a date.
        column.set("style", book.style_like(column.get("style"), numFmtId="49", applyNumberFormat="1"))
        column.attrib |= {"width": str(max(float(column.get("width", 0)), 24)), "customWidth": "1"}
    for place in sheet.hidden:
        _own_format(root, place + 1).set("hidden", "1")


def _own_format(root: Element, number: int) -> Element:
    """One width and format may stand for a range of columns. It is split, as Excel refuses ranges that overlap."""
    formats = child_of(root, "cols", _IN_A_SHEET)
    spans = {(int(one.attrib["min"]), int(one.attrib["max"])): one.attrib for one in formats}
    first, last = next((span for span in spans if span[0] <= number <= span[1]), (number, number))
    shared = spans.pop((first, last), {"width": "13"})
    spans |= {
        span: shared for span in ((first, number - 1), (number, number), (number + 1, last)) if span[0] <= span[1]
    }
    formats[:] = [Element("col", spans[span], min=str(span[0]), max=str(span[1])) for span in sorted(spans)]
    return formats[sorted(spans).index((number, number))]


def _offer(values: Sequence[str], book: Editor, root: Element, column: int, area: Any) -> None:
    """Other text is allowed too, as a cell may list several values."""
    letter, source = get_column_letter(column), f'"{",".join(values)}"'
    if len(source) > _LONGEST_INLINE_LIST or any("," in one or '"' in one or runs_as_formula(one) for one in values):
        book.change(_lists_tab(book), {number: {column: value} for number, value in enumerate(values, 1)})
        source = f"'{LISTS_TAB}'!${letter}$1:${letter}${len(values)}"
    cells = CellRange(f"{letter}{area.min_row + 1}:{letter}{area.max_row}")
    _drop_rules(root, cells)
    rules = child_of(root, "dataValidations", _IN_A_SHEET)
    if not any(not cells.isdisjoint(one) for rule in rules for one in _ranges(rule)):
        rule = SubElement(rules, "dataValidation", type="list", allowBlank="1", sqref=cells.coord)
        SubElement(rule, "formula1").text = source
    rules.set("count", str(len(rules)))


def _drop_rules(parent: Element, cells: Any) -> None:
    """The earlier list of this column. Excel may have moved it into an extension, and refuses one that is empty."""
    for child in [one for one in parent if one.tag.endswith(("extLst", "ext", "dataValidations", "dataValidation"))]:
        if ranges := _ranges(child):
            is_spent = all(one.min_col == one.max_col == cells.min_col for one in ranges)
        else:
            _drop_rules(child, cells)
            is_spent = not len(child)
        if is_spent:
            parent.remove(child)
    if parent.tag.endswith("dataValidations"):
        parent.set("count", str(len(parent)))


def _ranges(rule: Element) -> list[Any]:
    names = rule.get("sqref") or " ".join(one.text or "" for one in rule if one.tag.endswith(":sqref"))
    return list(map(CellRange, names.split()))


def _lists_tab(book: Editor) -> str:
    if part := next((tab.part for tab in book.tabs if tab.title.casefold() == LISTS_TAB), None):
        return part
    link, part = book.new_part("worksheet", "<worksheet><sheetData /></worksheet>")
    sheets = child_of(book.package.edit(book.part), "sheets")
    number = max(int(one.attrib["sheetId"]) for one in sheets) + 1
    linked = {"xmlns:r": RELATIONSHIPS, "r:id": link}
    SubElement(sheets, "sheet", linked, name=LISTS_TAB, sheetId=str(number), state="hidden")
    return part
