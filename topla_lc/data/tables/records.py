"""Turns the rows of a table into the dicts that a JSON Lines file of records would hold."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from topla_lc.data.record import KNOWN_KEYS
from topla_lc.data.tables.cells import shown_value
from topla_lc.data.tables.delimited import stray_cell
from topla_lc.data.tables.files import open_table
from topla_lc.data.tables.sheet import Sheet, filled
from topla_lc.errors import UsageError

_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_IN_BRACKETS = re.compile(r"\(\d+(\.\d+)?\)")
_DECIMAL_COMMA = re.compile(r"-?\d+([.\s]\d{3})*,\d+")
_NUMBER_OR_LIST = re.compile(r"-?\d+(\s\d{3})*,\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def table_rows(path: Path, with_gold: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row with its place in the file, for messages."""
    sheet = open_table(path, "question")
    names = _column_names(filled(sheet.header))
    places = {name: place for place, name in names.items()}
    if twice := [name for place, name in names.items() if name in KNOWN_KEYS and places[name] != place]:
        raise UsageError(f"{sheet.name}: the column `{twice[0]}` is there twice; rename one")
    is_text = sheet.worksheet is None
    for _, (number, cells), texts in sheet.entries():
        if _column_names(texts) == names:  # The header of a joined file may differ in case.
            continue
        where = f"{sheet.name}, {'line' if is_text else 'row'} {number}"
        # A column without a name may hold notes. In a row that is too long, it holds a shifted cell.
        if is_text and len(cells) > len(sheet.header) and texts.keys() - names.keys() - {0}:
            raise stray_cell(where, sheet.delimiter)
        row = {names[place]: text for place, text in texts.items() if place in names}
        if with_gold and "gold" in row:
            if not is_text:
                row["gold"] = _workbook_gold(sheet, sheet.worksheet.cell(number, places["gold"] + 1), where)
            if "choices" not in row:
                row["gold"] = _written_gold(row["gold"], sheet.delimiter, where)
        yield where, _with_lists(row)


def _column_names(texts: dict[int, str]) -> dict[int, str]:
    return {place: text.lower() if text.lower() in KNOWN_KEYS else text for place, text in texts.items()}


def _workbook_gold(sheet: Sheet, cell: Any, where: str) -> str:
    if cell.data_type == "e" or cell in sheet.failed_formulas:
        raise UsageError(f"{where}: the gold answer {cell.value} is a spreadsheet error or a formula with no result")
    if (text := shown_value(cell.value, cell.number_format)) is None:
        raise UsageError(
            f"{where}: the gold answer is stored as the date or time {cell.value}, which is what spreadsheets make "
            "of 1/2 or 3:4; format the column as text and type the answer again"
        )
    if _NUMBER_OR_LIST.fullmatch(text) and not _THOUSANDS.fullmatch(text):
        readings = f"{text.replace(',', '.')} or {text.replace(',', ', ')}"
        raise UsageError(f"{where}: the gold answer {text} is stored as text and is ambiguous; write {readings}")
    return text


def _written_gold(text: str, delimiter: str, where: str) -> str:
    """Undoes or refuses the ways in which spreadsheets write numbers, which a task would read as other answers."""
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise UsageError(f"{where}: the gold answer is the spreadsheet error {text}")
    if _IN_BRACKETS.fullmatch(text):
        raise UsageError(f"{where}: the gold answer {text} is ambiguous; write {text[1:-1]} or -{text[1:-1]}")
    if delimiter == ";" and _DECIMAL_COMMA.fullmatch(text):
        if _THOUSANDS.fullmatch(text):
            readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
            raise UsageError(f"{where}: the gold answer {text} is ambiguous beside semicolons; write {readings}")
        return re.sub(r"[.\s]", "", text).replace(",", ".")
    return text


def _with_lists(row: dict[str, Any]) -> dict[str, Any]:
    """A cell holds a list as JSON; `choices` may also be parted by bars."""
    if "choices" in row:
        choices = _json(row["choices"])
        row["choices"] = choices if isinstance(choices, list) else row["choices"].split("|")
    gold = _json(row.get("gold", ""))
    # Only a list of strings: [1, 2] is an interval.
    if isinstance(gold, list) and all(isinstance(item, str) for item in gold):
        row["gold"] = gold
    if "outputs" in row:
        row["outputs"] = _json(row["outputs"]) or row["outputs"]
    return row


def _json(cell: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    return None
