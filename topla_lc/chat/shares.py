"""How common each topic is in a labelled table."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from topla_lc.chat.monitoring import FilePath
from topla_lc.data.conversation import folded
from topla_lc.data.tables.cells import number_in
from topla_lc.data.tables.conditions import meeting
from topla_lc.data.tables.files import open_table, write_table
from topla_lc.data.tables.frames import frame_sheet, is_frame
from topla_lc.data.tables.labelled import FAILED, STATUSES, LabelledRow, LabelledSheet
from topla_lc.data.tables.sheet import filled
from topla_lc.errors import ToplaWarning, UsageError, one_line
from topla_lc.report.findings import counted
from topla_lc.report.page import save_page
from topla_lc.report.shares.figures import Comment, figures_of, sample_of
from topla_lc.report.shares.writing import check_shares_page_path, check_summary_path, shares_page, summary_sheet
from topla_lc.tasks.labels.topics_file import read_topics
from topla_lc.tasks.labels.written import WrittenTopics


def shares(
    table: FilePath | Any,
    *,
    by: str | None = None,
    topics: FilePath | Sequence[str] | Mapping[str, str | None] | None = None,
    where: str | Sequence[str] = (),
    column: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    out: FilePath | None = None,
    report: FilePath | None = None,
) -> dict[str, Any]:
    """Each topic's share of the comments, corrected from the checked rows by prediction-powered inference.

    Example:
        shares("labelled.xlsx")["shares"]["Housing"]  # share, interval, uncorrected, precision and recall

    Args:
        table: What `topla label` wrote, as a file or a pandas DataFrame.
        by: A column. The result's `by` then has the same figures for each of its values.
        topics: Their names, or a file of them. By default, those that the table holds.
        where: Conditions on the rows to count, such as "town=Ely".
        column: The comments, for the page's examples. By default it is found.
        sheet: A workbook's sheet, if several are labelled.
        encoding: A text file's, if it is not UTF-8.
        out: A .csv, .tsv or .xlsx file to write the summary to.
        report: An .html file to write the page to.
    """
    source = None if is_frame(table) else Path(table)
    labelled = _labelled(table, sheet, encoding)
    rows = [row for row in labelled.rows if _counts(labelled, row)]
    if not rows:
        raise UsageError(f"{labelled.sheet.name} has no labelled rows")
    names = read_topics(Path(topics), encoding) if isinstance(topics, str | os.PathLike) else topics
    written = WrittenTopics(names, (row.cells.topics for row in rows))
    wanted = meeting(where, labelled.sheet, {row.index: filled(row.values) for row in rows})
    comments = list(_comments(labelled, [row for row in rows if row.index in wanted], written, column, by))

    result = _figures(comments, written, is_split=by is not None)
    summary = summary_sheet(result, by, labelled.sheet)
    if out:
        check_summary_path(summary, Path(out), source)
    if report:
        check_shares_page_path(Path(report))
        save_page(Path(report), shares_page(result, by, comments))
    if out:
        write_table(summary, Path(out))
    for warning in result["warnings"]:
        warnings.warn(warning, ToplaWarning, stacklevel=2)
    return result


def _labelled(table: Any, name: str | None, encoding: str | None) -> LabelledSheet:
    sheet = frame_sheet(table) if is_frame(table) else open_table(Path(table), ["topics", "checked"], name, encoding)
    if (labelled := LabelledSheet.found_in(replace(sheet, body=list(sheet.body)))) is None:
        raise UsageError(f"{sheet.name} lacks the column `topics` or `status`; give the table that `topla label` wrote")
    return labelled


def _counts(labelled: LabelledSheet, row: LabelledRow) -> bool:
    """Blank and skipped rows have no status."""
    status = row.cells.status
    if row.has_edited_topics:
        remedy = "run the same `topla label` again, which moves such edits to `checked` and makes no new calls"
        raise labelled.error(row, f"its topics were edited, and the correction needs the models' own; {remedy}")
    if status not in STATUSES and (status or row.is_edited):
        raise labelled.error(row, f"the status {status!r:.40} is not one that `topla label` wrote here")
    return bool(status)


def _comments(
    labelled: LabelledSheet, rows: Sequence[LabelledRow], written: WrittenTopics, column: str | None, by: str | None
) -> Iterator[Comment]:
    sheet = labelled.sheet
    texts = sheet.require(column) if column else labelled.comments_place()
    if texts is not None:
        labelled.check_whole(texts)
    groups, spellings = None if by is None else sheet.require(by), dict[str, str]()
    failures = sheet.worksheet.failures if sheet.worksheet else {}
    if any(is_formula and column - 1 == groups for (_, column), is_formula in failures.items()):
        raise UsageError(f"{sheet.name}: formulas under `{by}` have no result; open the workbook, and save it again")
    for row in rows:
        cells, correction = row.cells, labelled.correction_of(row)
        try:
            said = written.read("" if cells.status in FAILED else cells.topics)
            true = None if correction is None else written.read(correction)
        except UsageError as error:
            raise labelled.error(row, error) from None
        text, group = ("" if place is None else row.text(place) for place in (texts, groups))
        group = spellings.setdefault(folded(group), group or "(blank)")
        yield Comment(text, said, true, cells.status, number_in(cells.confidence) or 0.0, cells.to_check, group)


def _figures(comments: Sequence[Comment], written: WrittenTopics, is_split: bool) -> dict[str, Any]:
    sample = sample_of(comments, written.topics)
    result = figures_of(comments, range(len(comments)), sample, written.topics)
    result["shares"] = dict(sorted(result["shares"].items(), key=lambda item: -item[1]["share"]))
    result["statuses"] = statuses = dict(Counter(comment.status for comment in comments))
    result["warnings"] = notes = list(sample.warnings)
    if written.added:
        notes.append(f"only `checked` names {one_line(', '.join(written.added))}, and each is counted as a topic")
    if failed := sum(statuses.get(status, 0) for status in FAILED):
        notes.append(f"the models failed on {counted(failed, 'row')}; they stay in the total, with no topics")
    if is_split:
        groups = defaultdict[str, list[int]](list)
        for at, comment in enumerate(comments):
            groups[comment.group].append(at)
        ordered = sorted(groups, key=lambda group: (number_in(group) or 0, group))
        result["by"] = {group: figures_of(comments, groups[group], sample, [*result["shares"]]) for group in ordered}
        if sample.places and (bare := [group for group, part in result["by"].items() if not part["corrected"]]):
            notes.append(f"no row is checked in {one_line(', '.join(bare), 100)}, so the shares there are uncorrected")
    return result
