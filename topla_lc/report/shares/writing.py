"""The shares as a summary sheet and as a web page."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from heapq import nlargest
from pathlib import Path
from typing import Any

from topla_lc.data.tables.files import check_destination, open_table
from topla_lc.data.tables.sheet import Sheet, filled
from topla_lc.errors import UsageError
from topla_lc.report.page import check_page_path, filled_template
from topla_lc.report.shares.figures import Comment

_FIGURES = ["topic", "share %", "low %", "high %", "uncorrected %", "precision %", "recall %", "comments", "checked"]
_HEADER = [*_FIGURES, "basis"]
_BASES = _CORRECTED, _UNCORRECTED, _TOO_SMALL = "corrected", "uncorrected", "too few comments"
_TITLE = "Shares of topics"
_EXAMPLES = 3


def summary_sheet(result: Mapping[str, Any], by: str | None, like: Sheet) -> Sheet:
    """In the delimiter and encoding of the table that it sums up."""
    rows = []
    for group, part in [("(all)", result), *result.get("by", {}).items()]:
        for topic, one in part["shares"].items():
            shares = [
                one["share"],
                *(one["interval"] or (None, None)),
                one["uncorrected"],
                one["precision"],
                one["recall"],
            ]
            percents = [None if share is None else round(100 * share, 1) for share in shares]
            basis = _CORRECTED if one["interval"] else _UNCORRECTED
            if part.get("too_small"):
                percents, basis = [None] * len(shares), _TOO_SMALL
            rows.append([*[group] * bool(by), topic, *percents, part["rows"], part["checked"], basis])
    style = {"delimiter": like.delimiter, "newline": like.newline, "encoding": like.encoding}
    return replace(Sheet("the summary", [], [*[by] * bool(by), *_HEADER], list(enumerate(rows))), **style)  # type: ignore[arg-type]


def summary_at(summary: Sheet, out: Path, source: Path | None) -> Sheet:
    """It goes into an earlier summary's workbook, to which someone may have added a chart or another sheet."""
    check_destination(summary, out, filter(None, [source]))
    if not out.exists() or not out.stat().st_size:
        return summary
    with suppress(UsageError):
        old = open_table(out, ["uncorrected %"], encoding=summary.encoding)
        header, rows = list(filled(old.header).values()), filter(None, (filled(cells) for _, cells in old.body))
        is_ours = all(max(row) == len(header) - 1 and row[max(row)] in _BASES for row in rows)
        if _HEADER in (header, header[1:]) and is_ours and not old.titles:
            return replace(summary, worksheet=old.worksheet, keeps_formulas=True)
    raise UsageError(f"{out} holds something that shares did not write; name another file, or delete it")


def check_shares_page_path(path: Path) -> None:
    if check_page_path(path).exists() and (old := path.read_bytes()) and f"<title>{_TITLE}<".encode() not in old:
        raise UsageError(f"{path} holds something that shares did not write; name another file, or delete it")


def shares_page(result: Mapping[str, Any], by: str | None, comments: Sequence[Comment]) -> str:
    parts = [result, *(part for part in result.get("by", {}).values() if not part["too_small"])]
    ends = [
        max(one["share"], one["uncorrected"], *one["interval"] or ())
        for part in parts
        for one in part["shares"].values()
    ]
    examples = {topic: _examples(topic, comments) for topic in result["shares"]}
    return filled_template(
        "shares.html", title=_TITLE, result=result, by=by, scale=max(ends, default=0) or 1, examples=examples
    )


def _examples(topic: str, comments: Sequence[Comment]) -> list[Comment]:
    """Those that a person confirmed come first, and then the models' surest."""
    fitting = {one.text: one for one in comments if one.text and topic in (one.said if one.true is None else one.true)}
    return nlargest(_EXAMPLES, fitting.values(), key=lambda one: (one.true is not None, one.confidence))
