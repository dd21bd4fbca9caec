"""Changes cells in a workbook's XML. Every other cell keeps its formula, rich text and format."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from heapq import merge
from itertools import groupby
from operator import itemgetter
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring

from openpyxl.formula.translate import Translator  # type: ignore[import-untyped]
from openpyxl.utils import get_column_letter, range_boundaries  # type: ignore[import-untyped]
from openpyxl.utils.datetime import to_excel  # type: ignore[import-untyped]

from topla_lc.data.tables.cells import escaped, runs_as_formula
from topla_lc.data.tables.package import Package, as_xml, child_of
from topla_lc.data.tables.workbook import Book, cells_in, is_date_format, lacks_result

Changes = Mapping[int, Mapping[int, Any]]
"""New values by row and column, both counted from 1."""

_DATE_FORMATS = {datetime: "22", date: "14", time: "21", timedelta: "46"}
_PLAIN_STYLES = """<styleSheet><fonts><font /></fonts><fills><fill /><fill /></fills><borders><border /></borders>
<cellXfs><xf /></cellXfs></styleSheet>"""


class Editor(Book):
    def __init__(self, package: Package) -> None:
        super().__init__(package)
        self.formulas_replaced = 0
        self._variants: dict[tuple[str, ...], str] = {}

    def new_part(self, kind: str, xml: str) -> tuple[str, str]:
        """Returns the id of the workbook's link to it, and its name."""
        root = fromstring(xml)
        root.set("xmlns", self.package.tree(self.part).attrib["xmlns"])
        link = self.package.add(self.part, kind, root)
        return link.id, link.part

    def style_like(self, style: str | None, **changes: str) -> str:
        """The number of a style that differs from this one only in these attributes."""
        if (key := (style or "0", *changes, *changes.values())) not in self._variants:
            if not self.package.links(self.part, "styles"):
                self.new_part("styles", _PLAIN_STYLES)
            styles = child_of(self.package.edit(self.package.links(self.part, "styles")[0].part), "cellXfs")
            wanted = deepcopy(styles[int(key[0])]) if int(key[0]) < len(styles) else Element("xf")
            wanted.attrib |= changes
            if as_xml(wanted) not in (known := list(map(as_xml, styles))):
                styles.append(wanted)
                styles.set("count", str(len(styles)))
            self._variants[key] = str([*known, as_xml(wanted)].index(as_xml(wanted)))
        return self._variants[key]

    def change(
        self,
        part: str,
        changes: Changes,
        *,
        keeps_formulas: bool = True,
        is_outdated: Callable[[int], bool] = lambda _: False,
        header: int = 0,
    ) -> None:
        """Formulas in a column that `is_outdated` lose their results. New cells in `header` look like the others."""
        rows, has_formulas, orphans = [], False, dict[str | None, Any]()
        new_rows = ((number, Element("row")) for number in sorted(changes))
        for number, found in groupby(merge(self.xml_rows(part), new_rows, key=itemgetter(0)), itemgetter(0)):
            _, row = next(found)
            row.set("r", str(number))
            cells, values = cells_in(row), changes.get(number, {})
            for column in sorted(cells.keys() | values.keys()):
                if (cell := cells.get(column)) is None:
                    cells[column] = cell = Element("c")
                if "r" not in cell.attrib:
                    cell.set("r", f"{get_column_letter(column)}{number}")
                if (formula := cell.find("f")) is not None:
                    self._settle(cell, formula, keeps_formulas and column not in values, orphans)
                    has_formulas = True
                    if keeps_formulas and is_outdated(column):
                        cell[:] = [one for one in cell if one.tag not in ("v", "is")]
                        cell.attrib = {key: value for key, value in cell.items() if key not in ("t", "vm")}
                if column in values:
                    if number == header and not len(cell) and column - 1 in cells:
                        cell.set("s", cells[column - 1].get("s", "0"))
                    self._put(cell, values[column])
            if values:
                row[:] = [*map(cells.__getitem__, sorted(cells)), *(one for one in row if one.tag != "c")]
                row.attrib.pop("spans", None)
            rows.append(as_xml(row))
        if changes or header or has_formulas:
            self.package.refill(part, "sheetData", rows)
            _unmerge(self.package.tree(part), changes)

    def _settle(self, cell: Element, formula: Element, stays: bool, orphans: dict[str | None, Any]) -> None:
        """Cells may share a formula that only the first spells out. If that one goes, they each get their own."""
        if stays:
            if formula.get("si") in orphans:
                formula.text = orphans[formula.get("si")].translate_formula(cell.get("r"))[1:]
                formula.attrib.clear()
            return
        if formula.get("t") == "shared" and formula.text:
            orphans[formula.get("si")] = Translator(f"={formula.text}", cell.get("r"))
        self.formulas_replaced += 1
        if lacks_result(cell) or cell.get("t") == "str":
            self._put(cell, self.value_of(cell))
        else:
            cell.remove(formula)
            cell.attrib.pop("cm", None)

    def _put(self, cell: Element, value: Any) -> None:
        """Never as a formula."""
        cell.attrib, cell[:] = {key: cell.attrib[key] for key in ("r", "s") if key in cell.attrib}, []
        if isinstance(value, str):
            cell.set("t", "inlineStr")
            SubElement(SubElement(cell, "is"), "t", {"xml:space": "preserve"}).text = escaped(value)
            if runs_as_formula(value):  # The prefix keeps it text even after someone edits the cell.
                cell.set("s", self.style_like(cell.get("s"), quotePrefix="1"))
        elif isinstance(value, bool):
            cell.set("t", "b")
            SubElement(cell, "v").text = str(int(value))
        elif value is not None:
            if bool(code := _DATE_FORMATS.get(type(value))) != is_date_format(self.format_of(cell)):
                cell.set("s", self.style_like(cell.get("s"), numFmtId=code or "0", applyNumberFormat="1"))
            SubElement(cell, "v").text = str(to_excel(value, self.epoch) if code else value)


def _unmerge(root: Element, changes: Changes) -> None:
    """A merged range shows only its first cell."""

    def hides_a_change(merged: Element) -> bool:
        left, top, right, bottom = range_boundaries(merged.attrib["ref"])
        cells = ((number, column) for number in range(top, bottom + 1) for column in changes.get(number, ()))
        return any(left <= column <= right and (number, column) != (top, left) for number, column in cells)

    for ranges in root.findall("mergeCells"):
        ranges[:] = [merged for merged in ranges if not hides_a_change(merged)]
        ranges.set("count", str(len(ranges)))
        if not len(ranges):
            root.remove(ranges)
