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
            basis = "corrected" if one["interval"] else "uncorrected"
            if part.get("too_small"):
                percents, basis = [None] * len(shares), "too few comments"
            rows.append([*[group] * bool(by), topic, *percents, part["rows"], part["checked"], basis])
    style = {"delimiter": like.delimiter, "newline": like.newline, "encoding": like.encoding}
    return replace(Sheet("the summary", [], [*[by] * bool(by), *_HEADER], list(enumerate(rows))), **style)  # type: ignore[arg-type]


def check_summary_path(summary: Sheet, out: Path, source: Path | None) -> None:
    check_destination(summary, out, filter(None, [source]))
    if out.exists() and out.stat().st_size:
        with suppress(UsageError):
            old = open_table(out, ["uncorrected %"], encoding=summary.encoding)
            header = list(filled(old.header).values())
            is_alone = old.worksheet is None or old.worksheet.is_alone
            if _HEADER in (header, header[1:]) and is_alone and not old.titles:
                return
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
