"""What the commands print."""

import json
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from typer import Exit

from topla_lc.cli.options import Spending
from topla_lc.data.record_files import is_log
from topla_lc.errors import ToplaWarning
from topla_lc.pipeline.collecting import samples_beside
from topla_lc.pipeline.runs import DryRunResult, Plan, Run
from topla_lc.report.breakdown import Breakdown, breakdown_of
from topla_lc.report.findings import as_written, calls_written, findings, per_thousand, percent, shortened
from topla_lc.report.frontier import a_few_of, about_the_frontier, accuracy_title, asking_order
from topla_lc.report.terms import (
    OBJECT_SCORES,
    decides_fields,
    measure_of,
    plain_figures,
    two_places,
    vote_title,
    what_is_scored,
)
from topla_lc.tasks.text_scores import TITLES

# Models' and users' text must not move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# The interval is that of the first one that a report has.
_TITLES = (
    {"accuracy": "accuracy %", "micro_f1": "micro F1", "macro_f1": "macro F1", "f1": "F1"} | TITLES | OBJECT_SCORES
)
_MOST_SECTIONS = 20


def _inert(text: str) -> str:
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    print(_inert(text), flush=True)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2), flush=True)


def note(text: str) -> None:
    print(_inert(" ".join(text.split())), file=sys.stderr, flush=True)


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Each text is shown once, as rows are read several times."""
    note_once = cache(note)
    with warnings.catch_warnings():
        warnings.simplefilter("always", ToplaWarning)
        warnings.showwarning = lambda message, *_, **__: note_once(f"warning: {message}")
        yield


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Markdown that also reads well in a terminal. Nothing is cut to fit."""
    rows = [[_inert(cell).replace("\n", "\\n").replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, ["-" * width for width in widths], *rows):
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        say(f"| {' | '.join(cells)} |")


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:.{6 if cost >= 1e-5 else 10}f}".rstrip("0").rstrip(".")


def say_decision(decision: Mapping[str, Any]) -> None:
    """The answer goes to stdout, so an object can be piped on. How sure it is goes to stderr."""
    say(_answer_of(decision) or ": ".join(filter(None, (decision["status"], decision["reason"]))))
    for path in decision.get("review", ()):
        field = decision["fields"].get(path)
        doubt = f"{as_written(field['value'])} (confidence {field['confidence']:.2f})" if field else "may be incomplete"
        note(f"check {path}: {doubt}")
    calls = decision["calls"] + sum(
        decision[helper]["calls"] for helper in ("judge", "reader", "fuser") if helper in decision
    )
    if decision.get("mean") is not None:
        note(f"mean rating {decision['mean']:.2f}, spread {decision['spread']:.2f}")
    note(f"confidence {decision['confidence']:.2f}, {calls} calls, cost {dollars(decision['cost'])}")


def failures_in(decision: Mapping[str, Any]) -> dict[str, str]:
    """The first error of each member whose samples the decision lacks."""
    return {name: member["errors"][0] for name, member in decision["members"].items() if member["errors"]}


def say_check(result: Mapping[str, Any]) -> None:
    """The chance that the reply is right goes to stdout, and the rest to stderr."""
    say(f"{result['confidence']:.3f}")
    for path in result.get("review", ()):
        note(f"check {path} (confidence {result['fields'][path]['confidence']:.2f})")
    if result["reason"]:
        note(result["reason"])
    if own := _answer_of(result):
        note(f"the ensemble's own answer: {own} (confidence {result['answer_confidence']:.2f})")


def _answer_of(decision: Mapping[str, Any]) -> str | None:
    answer = decision["answer"]
    if not answer:
        return None
    if decision.get("object") is not None:
        # JSON's own escape, as `say` would write these controls in a way that JSON cannot read.
        text = json.dumps(decision["object"], indent=2, ensure_ascii=False)
        return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    if "tool_calls" in decision and "tool_vote" not in decision:
        return calls_written(decision["tool_calls"])
    letter = f"{decision['letter']}. " if decision["letter"] else ""
    return letter + ("\n".join(answer) if isinstance(answer, list) else str(answer))


def _say_plan(plan: Plan) -> None:
    say(f"{plan.to_draw.total()} calls to make, at most; {plan.held} samples are already kept")
    for name, calls in plan.to_draw.items():
        say(f"  {name}: {calls}")
    if plan.second_tries:
        say(f"Up to {plan.second_tries} second tries come on top, for the questions to which no reply is valid")
    for role, name in plan.paid_helpers.items():
        say(f"The {role} {name} is asked besides, as often as the replies need it; --max-cost limits it too")


def log_or(source: Path, folder: Path) -> Path:
    """What to keep samples beside. Every command on a log lacks the same ones, whichever ensemble it is about."""
    return source if is_log(source) else folder


@contextmanager
def accounted_run(spending: Spending, beside: Path, deadline: float | None = None) -> Iterator[Run]:
    """However it ends, the run says what it paid for and where that is kept. A dry run says its plan."""
    samples = spending.samples or samples_beside(beside)
    run = Run(samples, spending.max_cost, deadline, spending.dry_run)
    run.note = note
    try:
        with run:
            yield run
    except DryRunResult as result:
        _say_plan(result.plan)
        raise Exit from None
    finally:
        if run.drawn or run.used:
            reused = f", {run.used - run.drawn} reused" if run.used > run.drawn else ""
            note(f"{run.drawn} samples drawn (cost {dollars(run.spent.cost)}){reused}; they are kept in {samples}")


def say_report(report: Mapping[str, Any]) -> None:
    if "estimates" in report:
        rows = [[name, percent(one["accuracy"]), f"{one['weight']:.3f}"] for name, one in report["estimates"].items()]
        say_table(["", "estimated accuracy %", "weight"], rows)
        say()
    elif report["rows"]:
        _say_scores(report)
        say()
        if breakdown := breakdown_of(report):
            _say_breakdown(breakdown)
            say()
        if points := report.get("frontier"):
            say_frontier(report, a_few_of(points))
            say()
    for sentence in findings(report):
        say(sentence)


def say_frontier(report: Mapping[str, Any], points: Sequence[Mapping[str, Any]]) -> None:
    """A price is per 1,000 questions here, where the points' prices differ by fractions of a cent."""
    say(about_the_frontier(report))
    if len(points) < len(report["frontier"]):
        say(f"These are {len(points)} of its {len(report['frontier'])} points; `topla frontier` lists them all.")
    say()
    is_priced = any(point["cost"] for point in points)
    rows = [
        [
            f"{'* ' * point['chosen']}{asking_order(point)}",
            percent(point["accuracy"]),
            "-".join(map(percent, point["interval"])),
            *(f"{point[key]:.2f}" for key in ("calls", "rounds")),
            *([per_thousand(point["cost"])] if is_priced else []),
        ]
        for point in points
    ]
    figures = [accuracy_title(report), "95% interval", "calls", "rounds", *["per 1,000"] * is_priced]
    say_table(["asks in turn; * is chosen", *figures], rows)


def say_coverage(report: Mapping[str, Any]) -> None:
    key, title = ("f1", "F1") if "f1" in report["ensemble"] else ("error", "error %")
    points = report["uncertainty"]["coverage"]
    rows = [[f"{point['min_confidence']:.3f}", percent(point["answered"]), percent(point[key])] for point in points]
    say()
    say_table(["least confidence", f"{'fields ' * decides_fields(report)}answered %", title], rows)


def _say_scores(report: Mapping[str, Any]) -> None:
    members, team = report["members"], report["team"]
    lines = {f"{name}{' *' if name in team else ''}": line for name, line in members.items()}
    lines |= {f"{vote_title(report)} of {len(members)}": report["vote"], "ensemble": report["ensemble"]}
    titles = {key: title for key, title in _TITLES.items() if key in report["ensemble"]}
    first, *others = titles
    measure, name = measure_of(report)
    titles, counts = titles | ({measure: f"{name} %"} if measure == "accuracy" else {}), plain_figures(report)
    rows = []
    for name, line in lines.items():
        scores = [percent(line[first]), "-".join(map(percent, line["interval"])), *(percent(line[k]) for k in others)]
        scores += [two_places(line[key]) for key in counts]
        rows.append([name, *scores, f"{round(line['calls'], 2):g}", dollars(line["cost"])])
    say(f"Scores on {report['rows']} unseen rows; calls and cost are per question; * is in the team.")
    for sentence in what_is_scored(report):
        say(sentence)
    say()
    further = [*(titles[key] for key in others), *counts.values()]
    say_table(["", titles[first], "95% interval", *further, "calls", "cost"], rows)


def _say_breakdown(breakdown: Breakdown) -> None:
    shares, has_trust, rows = breakdown.shares, breakdown.has_trust, []
    for name, one in list(breakdown.sections.items())[:_MOST_SECTIONS]:
        trusted = ", ".join(f"{member} {share:.0%}" for member, share in breakdown.trusted(name).items())
        trust = [trusted or ("all alike" if one["trust"] else "-")] * has_trust
        rows.append([shortened(name), str(one["count"]), *(percent(one[key]) for key in shares), *trust])
    say(breakdown.about)
    if len(breakdown.sections) > _MOST_SECTIONS:
        say(f"These are the {_MOST_SECTIONS} most frequent; --json and --report show {len(breakdown.sections)}.")
    say()
    say_table([breakdown.noun, "count", *shares.values(), *["trusts most"] * has_trust], rows)
