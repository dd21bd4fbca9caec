"""Turns the rows of a pandas DataFrame into the dicts that a JSON Lines file of records would hold."""

import sys
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from typing import Any

import numpy as np

from topla_lc.data.columns import Columns
from topla_lc.data.tables.extra_rows import rows_of_data
from topla_lc.data.tables.records import with_json_read
from topla_lc.data.tables.sheet import Sheet, filled
from topla_lc.data.values import is_blank
from topla_lc.errors import UsageError


def is_frame(source: object) -> bool:
    """pandas is no dependency. Whoever has a frame has imported it."""
    return isinstance(source, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def frame_rows(frame: Any, columns: Columns, with_blanks: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row with its index, for messages. A named index is a column too."""
    places = frame.index
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise UsageError(f"the data frame has the column `{twice}` twice; rename one")
    by_name = {str(name): _cells(column, columns.key_of(name)) for name, column in frame.items()}
    header = {at: name for at, name in enumerate(by_name) if not name.startswith("Unnamed: ")}
    rows = (((place, cells), filled(cells)) for place, *cells in zip(places, *by_name.values(), strict=True))
    for (place, cells), _ in rows_of_data(header, rows):
        row = {name: cell for name, cell in zip(by_name, cells, strict=True) if not is_blank(cell)}
        blanks = dict.fromkeys(by_name, "") if with_blanks else {}
        yield f"the data frame's row {place}", blanks | with_json_read(row, columns)


def frame_sheet(frame: Any) -> Sheet:
    rows = zip(*(map(_plain, column.array) for _, column in frame.items()), strict=True)
    return Sheet("the data frame", [], list(frame.columns), list(enumerate(map(list, rows))))


def _cells(column: Any, key: str | None) -> list[Any]:
    cells = list(map(_plain, column.array))
    if key not in ("id", "gold", "group"):
        return cells
    given = [cell for cell in cells if cell is not None]
    # One missing value turns a column of integers into floats.
    if all(isinstance(cell, float) and cell.is_integer() for cell in given):
        return [None if cell is None else int(cell) for cell in cells]
    if all(isinstance(cell, datetime) and cell.time() == time() for cell in given):
        return [cell and cell.date().isoformat() for cell in cells]
    return cells


def _plain(value: Any) -> Any:
    """With Python's numbers and lists in place of numpy's, and None for every kind of missing value."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if sys.modules["pandas"].isna(value) is True:
        return None
    if isinstance(value, np.floating):
        return float(str(value))  # A 32-bit 0.1 would become 0.10000000149.
    return value.item() if isinstance(value, np.generic) else value
