"""Writes labels into a copy of a table, or into the copy of an earlier run, in which a person's work is kept."""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from topla_lc.data.conversation import folded
from topla_lc.data.tables.cells import typed
from topla_lc.data.tables.files import is_workbook, open_table
from topla_lc.data.tables.labelled import (
    COLUMNS,
    DOUBTFUL,
    FAILED,
    FITTED_ON,
    NONE,
    OK,
    RANDOM,
    STALE_OK,
    STATUSES,
    Cells,
    LabelledRow,
    LabelledSheet,
    Stamp,
    short_hash,
)
from topla_lc.data.tables.sheet import Sheet, filled
from topla_lc.errors import UsageError

DOUBTFUL_BELOW = 0.6


class Result(NamedTuple):
    """What the models made of a comment. The default is for one that was not asked."""

    topics: str = ""
    status: str = ""
    confidence: float | None = None
    entropy: float | None = None
    was_fitted_on: bool = False

    @property
    def is_doubtful(self) -> bool:
        return self.status == "undecided" or (self.confidence is not None and self.confidence < DOUBTFUL_BELOW)


@dataclass(slots=True)
class _Pair:
    """A row of the source, and its row in the copy. Either may be missing."""

    index: int | None
    keys: tuple[str, str]
    """Hashes of the comment and of the whole row."""
    copy: LabelledRow | None = None


class Merge:
    """Making one refuses an `out` that cannot be written without loss. Neither table changes before `merged`."""

    def __init__(self, source: Sheet, column: str, out: Path, sheet_name: str | None, encoding: str | None) -> None:
        source.used_width()
        self.names = Cells(*source.free_names(COLUMNS))
        self.tally: Counter[str] = Counter()
        self._source, self._out, self._comments = source, out, source.require(column)
        self._pairs = [
            _Pair(index, _keys(texts.get(self._comments, ""), list(texts.values())))
            for index, _, texts in source.entries()
        ]
        # The source may be a checked sheet itself, whose corrections then go along.
        inherited = LabelledSheet.found_in(source, needs=COLUMNS)
        self._inherited = {row.index: row for row in inherited.rows} if inherited else {}
        self._copy = self._earlier(sheet_name, encoding) if out.is_file() and out.stat().st_size else None

    def _earlier(self, sheet_name: str | None, encoding: str | None) -> LabelledSheet | None:
        """None if it holds nothing but other comments' labels, so that it is written anew."""
        foreign = f"{self._out} is not a table that label wrote from these comments"
        remedy = "name another file for --out, or delete it"
        try:
            tab = sheet_name if is_workbook(self._out) else None
            sheet = open_table(self._out, [self.names.stamp, self.names.entropy, self.names.topics], tab, encoding)
            sheet = replace(sheet, body=list(sheet.body))
            places = {key: at for key, name in self.names._asdict().items() if (at := sheet.place_of(name)) is not None}
            comments, *_ = map(sheet.require, (str(self._source.header[self._comments]), *self.names[:2]))
        except UsageError as error:
            raise UsageError(f"{foreign}, or can no longer be read ({error}); {remedy}") from None
        copy = LabelledSheet(sheet, places)
        copy.check_whole(comments)
        self._columns = _same_columns(self._source, sheet)
        gone = [row for row in self._match(copy, comments) if row.stamp or row.cells.status in STATUSES]
        is_stamped = any(row.stamp for row in copy.rows)
        if gone and is_stamped and not self._has_work(copy):
            self._pairs = [replace(pair, copy=None) for pair in self._pairs]
            return None
        shared = (pair.copy for pair in self._pairs if pair.copy)
        if not any(row.stamp or (row.cells.status in STATUSES and "entropy" in places) for row in shared):
            raise UsageError(f"{foreign}; {remedy}")
        self._pairs += [_Pair(None, row.stamp[:2] if row.stamp else _keys(row.text(comments), []), row) for row in gone]
        for row in copy.rows:
            _check_edits(copy, row)
        return copy

    def _match(self, copy: LabelledSheet, comments: int) -> list[LabelledRow]:
        """Pairs whole rows first, and then equal comments in their order. Returns the copy's other rows."""
        places = [place for place in self._columns if place is not None]
        left = [
            (row, row.stamp[:2] if row.stamp else _keys(row.text(comments), [*filter(None, map(row.text, places))]))
            for row in copy.rows
        ]
        for length in (2, 1):
            waiting = defaultdict[tuple[str, ...], deque[_Pair]](deque)
            for pair in self._pairs:
                if pair.copy is None:
                    waiting[pair.keys[:length]].append(pair)
            unmatched = []
            for row, keys in left:
                if queue := waiting.get(keys[:length]):
                    queue.popleft().copy = row
                else:
                    unmatched.append((row, keys))
            left = unmatched
        return [row for row, _ in left]

    def _has_work(self, copy: LabelledSheet) -> bool:
        """Whether anything in it may be a person's."""
        known = {*self._columns, *copy.places.values()}
        if copy.sheet.worksheet is not None or len(copy.sheet.titles) != len(self._source.titles):
            return True
        return any(row.cells.checked or row.is_edited or filled(row.values).keys() - known for row in copy.rows)

    def merged(self, results: Mapping[int, Result], topics: Sequence[str], sample: int) -> Sheet:
        """`results` are by the source row's index. At least `sample` of their rows are marked for checking."""
        if self._copy:
            self._check_unstamped(self._copy, results)
        drawn = self._drawn(results, sample)
        sheet, places, rows = self._grown(self._copy) if self._copy else self._fresh()
        for pair, values in zip(self._pairs, rows, strict=True):
            if pair.keys[0] == _NO_COMMENT:
                continue
            result = Result() if pair.index is None else results.get(pair.index, Result())
            mark = RANDOM if pair.index in drawn else DOUBTFUL * result.is_doubtful
            new = [
                *result[:4],
                self._checked(pair, result),
                ", ".join(filter(None, (mark, FITTED_ON * result.was_fitted_on))),
            ]
            cells = Cells(*("" if value is None else str(value) for value in new))
            for place, value in zip(places, [*new, str(Stamp.of(*pair.keys, cells))], strict=True):
                _set(values, place, None if value == "" else value)
            self.tally.update(random=pair.index in drawn, doubtful=mark == DOUBTFUL, checked=bool(cells.checked))
            self.tally.update(gone=pair.index is None, edited=bool(pair.copy and pair.copy.has_edited_topics))
        checked, stamp = (places[COLUMNS.index(name)] for name in ("checked", "stamp"))
        return replace(sheet, drop_downs={checked: [OK, NONE, *topics]}, hidden=[stamp])

    def _fresh(self) -> tuple[Sheet, Sequence[int], list[list[Any]]]:
        """The table to write, the places of the added columns, and the cells of each pair."""
        sheet = self._source
        sheet.add_columns(self.names, {})
        rows, width = sheet.rows, len(sheet.header)
        return sheet, range(width - len(COLUMNS), width), [rows[pair.index or 0] for pair in self._pairs]

    def _grown(self, copy: LabelledSheet) -> tuple[Sheet, Sequence[int], list[list[Any]]]:
        """The same for an earlier copy, which gains the source's new rows, columns and changes."""
        sheet, source = copy.sheet, self._source
        header = [*source.header, *self.names]
        places = [*self._columns, *map(copy.places.get, COLUMNS)]
        lacking = [at for at, place in enumerate(places) if place is None and str(header[at] or "").strip()]
        if lacking:
            sheet.add_columns([header[at] for at in lacking], {})
        for place, at in enumerate(lacking, len(sheet.header) - len(lacking)):
            places[at] = place
        as_cell: Callable[[Any], Any] = typed if sheet.worksheet and not source.worksheet else lambda value: value
        body, source_rows, rows = list(sheet.body), source.rows, []
        for pair in self._pairs:
            rows.append(values := pair.copy.values if pair.copy else [None] * len(sheet.header))
            if pair.copy is None:
                body.append((len(body), values))
            is_changed = pair.copy is None or (pair.copy.stamp is not None and pair.copy.stamp.source != pair.keys[1])
            if pair.index is not None:
                given = source_rows[pair.index]
                for at in range(len(source.header)) if is_changed else lacking:
                    if at < len(source.header) and (to := places[at]) is not None:
                        _set(values, to, as_cell(given[at]) if at < len(given) else None)
        return replace(sheet, body=body, keeps_formulas=True), [at or 0 for at in places[len(source.header) :]], rows

    def _check_unstamped(self, copy: LabelledSheet, results: Mapping[int, Result]) -> None:
        for pair in self._pairs:
            if (row := pair.copy) and not row.stamp and not row.cells.checked:
                was, now = row.cells.topics, "" if pair.index is None else results.get(pair.index, Result()).topics
                is_retried = row.cells.status in (*FAILED, "") and (not was or row.cells.status == "incomplete")
                if was != now and not is_retried:
                    raise copy.error(
                        row,
                        "the topics are not those of this run, and without a stamp nothing tells who changed them; "
                        f"copy your corrections to a column `{self.names.checked}`, or name another file for --out "
                        "and keep the samples with --samples",
                    )

    def _earlier_rows(self, pair: _Pair) -> Iterator[LabelledRow]:
        return filter(None, (pair.copy, None if pair.index is None else self._inherited.get(pair.index)))

    def _checked(self, pair: _Pair, result: Result) -> str:
        """`ok` accepted the topics that were there, so it is spelled out once they change."""
        for row in self._earlier_rows(pair):
            if (correction := row.correction) is not None:
                shown = STALE_OK if not result.topics and result.status != "none_of_the_above" else result.topics
                return row.cells.checked if row.says_ok and correction == shown else correction or NONE
        return ""

    def _drawn(self, results: Mapping[int, Result], size: int) -> set[int]:
        """A simple random sample. Marks stay, and rows that are new get the chance that the others had."""
        was_drawn = {
            pair.index: any(row.cells.to_check.startswith(RANDOM) for row in rows)
            for pair in self._pairs
            if pair.index in results and (rows := [row for row in self._earlier_rows(pair) if row.cells.status])
        }
        drawn = {index for index in results if was_drawn.get(index)}
        rate = len(drawn) / max(1, len(was_drawn))
        chance = random.Random(short_hash([str(len(drawn)), *(pair.keys[0] for pair in self._pairs)]))
        drawn |= {index for index in results if index not in was_drawn and chance.random() < rate}
        others = [index for index in results if index not in drawn]
        return drawn | set(chance.sample(others, max(0, min(size - len(drawn), len(others)))))


def _keys(comment: str, texts: Sequence[str]) -> tuple[str, str]:
    return short_hash([comment]), short_hash(texts)


_NO_COMMENT = short_hash([""])


def _same_columns(source: Sheet, copy: Sheet) -> list[int | None]:
    """The place in the copy of each of the source's columns. Those of one name go in their order."""
    places = defaultdict[str, deque[int]](deque)
    for place, name in enumerate(copy.header):
        places[short_hash([folded(str(name or ""))])].append(place)
    found = (places[short_hash([folded(str(name or ""))])] for name in source.header)
    return [queue.popleft() if queue else None for queue in found]


def _check_edits(copy: LabelledSheet, row: LabelledRow) -> None:
    """Edited topics are a correction. No other edit of the added cells has a place to go."""
    if row.has_edited_topics and short_hash([row.correction or ""]) != short_hash([row.cells.topics]):
        raise copy.error(row, "its `topics` were edited, and `checked` says otherwise; make the two the same")
    if row.is_edited and not row.has_edited_topics:
        raise copy.error(
            row,
            "its status, confidence, entropy or mark was edited, and would be overwritten; write corrections under "
            "`checked`, and undo the edit or clear the row's `stamp`",
        )


def _set(values: list[Any], place: int, value: Any) -> None:
    values += [None] * (place + 1 - len(values))
    values[place] = value
