"""Writes labels into a copy of a table, or into the copy of an earlier run, in which a person's work is kept."""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from topla_lc.data.conversation import folded
from topla_lc.data.tables.cells import typed, unescaped
from topla_lc.data.tables.files import is_workbook, read_table
from topla_lc.data.tables.labelled import (
    COLUMNS,
    DOUBTFUL,
    FAILED,
    FITTED_ON,
    NONE,
    OK,
    OPEN,
    RANDOM,
    STALE_OK,
    STATUSES,
    Cells,
    Check,
    LabelledRow,
    LabelledSheet,
    Stamp,
    names_in,
    short_hash,
)
from topla_lc.data.tables.sheet import Sheet, filled
from topla_lc.data.tables.topic_list import TopicList
from topla_lc.data.text_files import codec_of
from topla_lc.errors import UsageError

DOUBTFUL_BELOW = 0.6
_PASTED = "00000000"
"""In a stamp, in place of the hash of a source's row."""
_NO_COMMENT = short_hash([""])
_OTHER_FILE = "name another file for --out"
_SAVED_BY_SPREADSHEETS = (None, "utf-16", "cp1252")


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
    is_data: bool = True


class Merge:
    """Making one refuses an `out` that cannot be written without loss. Neither table changes before `merged`."""

    def __init__(self, source: Sheet, column: str, out: Path, sheet_name: str | None, encoding: str | None) -> None:
        source.used_width()  # It refuses a table that is too sparse to add to.
        self.names = Cells(*source.free_names(COLUMNS))
        self.tally: Counter[str] = Counter()
        self.pasted: dict[int, tuple[LabelledRow, dict[int, str]]] = {}
        """The rows that only the copy has, each with its texts and an index as if they followed the source's."""
        self._source, self._out, self._comments = source, out, source.require(column)
        self._pairs = [_Pair(index, self._keys_of(texts)) for index, _, texts in source.entries()]
        # The source may be a checked sheet itself, whose corrections then go along.
        inherited = LabelledSheet.found_in(source, needs=COLUMNS)
        self._inherited = {row.index: row for row in inherited.rows} if inherited else {}
        self.used = {*inherited.used, *inherited.kept.listed} if inherited else set()
        """The topics that the models gave in earlier runs."""
        self._copy = self._earlier(sheet_name, encoding) if out.is_file() and out.stat().st_size else None

    def _keys_of(self, texts: Mapping[int, str]) -> tuple[str, str]:
        return short_hash([texts.get(self._comments, "")]), short_hash(texts.values())

    def _source_texts(self, row: LabelledRow) -> dict[int, str]:
        """The filled cells of a row of the copy, by their column in the source."""
        return {at: text for at, place in enumerate(self._columns) if (text := row.text(place))}

    def _earlier(self, sheet_name: str | None, encoding: str | None) -> LabelledSheet | None:
        """None if it holds nothing but other comments' labels, so that it is written anew."""
        copy, comments = self._read_copy(sheet_name, encoding)
        copy.check_whole(comments)
        self._columns, self.used = _same_columns(self._source, copy.sheet), copy.used
        others = self._match(copy, comments)
        gone = [row for row in others if row.stamp or row.cells.status in STATUSES]
        if gone and any(row.stamp for row in copy.rows) and not self._has_work(copy):
            self._pairs = [replace(pair, copy=None) for pair in self._pairs if pair.is_data]
            return None
        shared = (pair.copy for pair in self._pairs if pair.copy)
        if not any(row.stamp or (row.cells.status in STATUSES and "entropy" in copy.places) for row in shared):
            raise UsageError(f"{self._out} is not a table that label wrote from these comments; {_OTHER_FILE}")
        new, first = {row.index for row in copy.pasted(comments)}, len(self._source.rows)
        for row in others:
            if row.text(comments) and (row.index in new or (row.stamp and row.stamp.source == _PASTED)):
                self._pairs.append(_Pair(first + len(self.pasted), (short_hash([row.text(comments)]), _PASTED), row))
                self.pasted[first + len(self.pasted)] = row, self._source_texts(row)
            elif row.stamp or row.cells.status in STATUSES:
                keys = row.stamp[:2] if row.stamp else (short_hash([row.text(comments)]), short_hash([]))
                self._pairs.append(_Pair(None, keys, row))
        for row in copy.rows:
            _check_edits(copy, row)
        return copy

    def _read_copy(self, sheet_name: str | None, encoding: str | None) -> tuple[LabelledSheet, int]:
        """And its comments' place. A spreadsheet may have saved it in an encoding other than the source's.

        Any bytes pass for a code page, so the stamps must show that it is the right one.
        """
        tab, others = (sheet_name, ()) if is_workbook(self._out) else (None, _SAVED_BY_SPREADSHEETS)
        errors, as_named = [], None
        for tried in dict.fromkeys((encoding, *others)):
            try:
                sheet = read_table(self._out, [self.names.stamp, self.names.entropy, self.names.topics], tab, tried)
                found = {key: sheet.place_of(name) for key, name in self.names._asdict().items()}
                comments, *_ = map(sheet.require, (str(self._source.header[self._comments]), *self.names[:2]))
            except UsageError as error:
                errors.append(error)
                continue
            copy = LabelledSheet(sheet, {key: at for key, at in found.items() if at is not None})
            is_unicode = codec_of(tried).startswith("utf")
            if not is_unicode and tried != encoding:  # It may lack some of the source's characters.
                sheet.encoding = "utf-8-sig"
            if is_unicode or _fits_stamps(copy, comments):
                return copy, comments
            as_named = as_named or ((copy, comments) if tried == encoding else None)
        if as_named:
            return as_named
        raise UsageError(
            f"{self._out} is not a table that label wrote from these comments, or can no longer be read ({errors[0]}); "
            f"if it is yours to resume, save it as xlsx or CSV UTF-8 with its columns, or else {_OTHER_FILE}"
        )

    def _match(self, copy: LabelledSheet, comments: int) -> list[LabelledRow]:
        """Pairs whole rows first, and then equal comments in their order. Returns the copy's other rows."""
        data, source = {pair.index for pair in self._pairs}, self._source
        for index, (_, values) in enumerate(source.body, len(source.titles) + 1):
            if index not in data and (texts := filled(values)):  # Such as a total, which is not taken for a pasted row.
                self._pairs.append(_Pair(index, self._keys_of(texts), is_data=False))
        left = [(row, row.stamp[:2] if row.stamp else self._keys_of(self._source_texts(row))) for row in copy.rows]
        for length, by_text in ((2, False), (1, False), (1, True)):
            waiting = defaultdict[tuple[str, ...], deque[_Pair]](deque)
            for pair in self._pairs:
                if pair.copy is None:
                    waiting[pair.keys[:length]].append(pair)
            unmatched = []
            for row, keys in left:
                # The stamp is of the comment as it was, which both tables may since have mended.
                if queue := waiting.get((short_hash([unescaped(row.text(comments))]),) if by_text else keys[:length]):
                    queue.popleft().copy = row
                else:
                    unmatched.append((row, keys))
            left = unmatched
        self._pairs = [pair for pair in self._pairs if pair.is_data or (pair.copy and pair.copy.cells.status)]
        return [row for row, _ in left]

    def _has_work(self, copy: LabelledSheet) -> bool:
        """Whether anything in it may be a person's."""
        known = {*self._columns, *copy.places.values()}
        if copy.sheet.worksheet is not None or len(copy.sheet.titles) != len(self._source.titles):
            return True
        for row in copy.rows:
            if row.cells.checked or row.is_edited or filled(row.values).keys() - known:
                return True
            if row.stamp and row.stamp.source != short_hash(self._source_texts(row).values()):
                return True
        return bool(copy.pasted(self._columns[self._comments] or 0))

    def merged(
        self, results: Mapping[int, Result], topics: Sequence[str], sample: int, changed: TopicList | None = None
    ) -> Sheet:
        """`results` are by the source row's index. At least `sample` of their rows are marked for checking."""
        changed = changed or TopicList()
        given = {name for cell in {result.topics for result in results.values()} for name in names_in(cell)}
        added = [name for name in topics if name in changed.added or (name in changed.unused and name in given)]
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
                self._checked(pair, result, changed, added),
                ", ".join(filter(None, (mark, FITTED_ON * result.was_fitted_on))),
            ]
            cells = Cells(*("" if value is None else str(value) for value in new))
            for place, value in zip(places, [*new, str(Stamp.of(*pair.keys, cells))], strict=True):
                if place >= len(values) or value != str(values[place]):  # A ticked box stays one.
                    _set(values, place, None if value == "" else value)
            self.tally.update(random=pair.index in drawn, doubtful=mark == DOUBTFUL, checked=bool(cells.checked))
            self.tally.update(open=OPEN in cells.checked, pasted=pair.index in self.pasted)
            self.tally.update(gone=pair.index is None, edited=bool(pair.copy and pair.copy.has_edited_topics))
        checked, stamp = (places[COLUMNS.index(name)] for name in ("checked", "stamp"))
        return replace(sheet, drop_downs={checked: [OK, NONE, *topics]}, hidden=[stamp])

    def _fresh(self) -> tuple[Sheet, Sequence[int], list[list[Any]]]:
        """The table to write, the places of the added columns, and the cells of each pair."""
        sheet = self._source
        sheet.add_columns(self.names)
        rows, width = sheet.rows, len(sheet.header)
        return sheet, range(width - len(COLUMNS), width), [rows[pair.index or 0] for pair in self._pairs]

    def _grown(self, copy: LabelledSheet) -> tuple[Sheet, Sequence[int], list[list[Any]]]:
        """The same for an earlier copy, which gains the source's new rows, columns and changes."""
        sheet, source = copy.sheet, self._source
        header = [*source.header, *self.names]
        places = [*self._columns, *map(copy.places.get, COLUMNS)]
        lacking = [at for at, place in enumerate(places) if place is None and str(header[at] or "").strip()]
        if lacking:
            sheet.add_columns([header[at] for at in lacking])
        for place, at in enumerate(lacking, len(sheet.header) - len(lacking)):
            places[at] = place
        as_cell: Callable[[Any], Any] = typed if sheet.worksheet and not source.worksheet else lambda value: value
        body, source_rows, rows = list(sheet.body), source.rows, []
        for pair in self._pairs:
            rows.append(values := pair.copy.values if pair.copy else [None] * len(sheet.header))
            if pair.copy is None:
                body.append((len(body), values))
            if pair.index is not None and pair.index not in self.pasted:
                given = source_rows[pair.index]
                is_changed = pair.copy is None or (pair.copy.stamp and _differs(pair, pair.copy.stamp, given, lacking))
                for at in range(len(source.header)) if is_changed else lacking:
                    if at < len(source.header) and (to := places[at]) is not None:
                        _set(values, to, as_cell(given[at]) if at < len(given) else None)
        return (
            replace(sheet, body=body, keeps_formulas=True, read_columns=places),
            [at or 0 for at in places[len(source.header) :]],
            rows,
        )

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

    def _checked(self, pair: _Pair, result: Result, topics: TopicList, added: Sequence[str]) -> str:
        """`ok` accepted the topics that were there, so it is spelled out once they change."""
        for row in self._earlier_rows(pair):
            if (correction := row.correction) is None:
                continue
            has_result = bool(result.topics) or result.status == "none_of_the_above"
            if correction == STALE_OK:
                return row.cells.checked if row.says_ok and not has_result else STALE_OK
            # A removed topic stays where a person wrote it, in case it is listed again.
            was = Check.read(correction, topics.listed, {})
            check = Check.read(correction, topics.listed, {old: now or old for old, now in topics.earlier.items()})
            still_open = [
                *(name for name in check.open if name not in topics.earlier),
                *(added if row.stamp or row.cells.status else ()),
            ]
            check = check._replace(open=tuple(dict.fromkeys(name for name in still_open if name not in check.topics)))
            if row.says_ok and has_result and not check.open and {*check.topics} == {*names_in(result.topics)}:
                return row.cells.checked
            if check.open and NONE not in map(folded, topics.listed):  # Or answering would give "none; Tax".
                check = check._replace(topics=tuple(name for name in check.topics if folded(name) != NONE))
            return (correction if check == was else str(check)) or NONE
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


def _differs(pair: _Pair, stamp: Stamp, given: Sequence[Any], new_columns: Sequence[int]) -> bool:
    """Whether the source's row has changed, other than by gaining columns."""
    if stamp.source == pair.keys[1]:
        return False
    return stamp.source != short_hash([text for at, text in filled(given).items() if at not in new_columns])


def _fits_stamps(copy: LabelledSheet, comments: int) -> bool:
    """Whether most of its comments and topics beyond ASCII read as they were written."""
    fits = [
        short_hash([text], len(hashed) // 2) == hashed
        for row in copy.rows
        if row.stamp
        for text, hashed in ((row.text(comments), row.stamp.comment), (row.cells.topics, row.stamp.topics))
        if not text.isascii()
    ]
    return 2 * sum(fits) >= len(fits)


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
