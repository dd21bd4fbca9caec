"""A report's conclusions in words, its losses included, and how figures and other people's text are written."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

LONGEST_NAME = 80
# Controls and lone surrogates cannot be shown, and a direction override would reverse the words around it.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def findings(report: Mapping[str, Any]) -> Iterator[str]:
    yield from report.get("notes", ())
    if not report["rows"]:
        return
    if "combiner" in report:
        yield f"Combiner: {report['combiner']}."
    yield from _comparisons(report)
    ensemble, sure = report["ensemble"], report["uncertainty"]
    if ensemble["most_rounds"] > 1:
        yield (
            f"It asks in {ensemble['rounds']:.2f} rounds on average and {ensemble['most_rounds']} at most; "
            "each round takes as long as its slowest call."
        )
    if without := report["without"]:
        worst = min(without, key=without.get)
        yield f"With one member down it scores at least {percent(without[worst])} (without {worst})."
    yield from _on_the_fuser(report)
    yield from _on_the_judge(report.get("judge", {}))
    miss = f"calibration error {sure['calibration_error']:.3f}"
    if "auroc" in sure:
        auroc = "undefined" if sure["auroc"] is None else f"{sure['auroc']:.3f}"
        yield f"Confidence: AUROC {auroc}, AURAC {sure['aurac']:.3f}, {miss}."
    else:
        yield f"Confidence: {miss} against F1."
    if bound := report.get("guarantee"):
        yield (
            f"At a confidence of {bound['min_confidence']:.3f} or more, its error rate on questions like these is at "
            f"most {bound['max_error']:.1%}, with {bound['confidence']:.0%} confidence."
        )
    if sure["answered"] < 1:
        how = (
            f" at an F1 of {percent(sure['f1'])}"
            if "f1" in sure
            else f", and {percent(sure['error'])}% of those wrongly"
        )
        how *= sure["answered"] > 0
        yield f"It answers {percent(sure['answered'])}% of the rows{how}. The table scores its top answer on all."
    if gaps := [f"{name} on {line['missing']}" for name, line in report["members"].items() if line["missing"]]:
        yield f"Rows with no output count as wrong: {', '.join(gaps)}."
    if report["not_asked"]:
        yield f"Not asked on these rows: {', '.join(report['not_asked'])}."


def measure_of(report: Mapping[str, Any]) -> tuple[str, str]:
    """The key by which its lines are compared, and that measure's name."""
    names = {"micro_f1": "micro F1", "f1": "F1", "accuracy": "accuracy"}
    return next((key, name) for key, name in names.items() if key in report["ensemble"])


def vote_title(report: Mapping[str, Any]) -> str:
    return "central reply" if "f1" in report["ensemble"] else "plain vote"


def _on_the_fuser(report: Mapping[str, Any]) -> Iterator[str]:
    if run := report.get("training"):
        yield (
            f"It was trained from {run['base_model']} on {run['rows']} rows for {run['steps']} of at most "
            f"{run['most_steps']} steps, and keeps the weights of step {run['best_step']}."
        )
    if (fuser := report.get("fuser")) and fuser["failed"]:
        yield f"The fuser failed on {fuser['failed']} rows, left to the members. The first: {fuser['first_error']}"


def _on_the_judge(judge: Mapping[str, Any]) -> Iterator[str]:
    if judge.get("calls"):
        cost = "" if judge["cost"] is None else f" (${judge['cost']:.3g})"
        yield f"The table leaves out the judge, which took {judge['calls']:.3g} calls a row{cost} for all its lines."
    if judge.get("failed"):
        yield f"The judge's verdicts are incomplete on {judge['failed']} rows. The first: {judge['first_error']}"


def _comparisons(report: Mapping[str, Any]) -> Iterator[str]:
    members, best = report["members"], report["best_member"]
    measure, title = measure_of(report)
    unit = "points" if measure == "accuracy" else f"points of {title}"
    top = max(members, key=lambda name: members[name][measure])
    rivals = {f"the {vote_title(report)}": report["vote"]}
    if best in members:
        rivals[f"the best member on the training rows ({best})"] = members[best]
    if best not in members or members[top][measure] > members[best][measure]:
        rivals[f"the best member on these rows ({top})"] = members[top]
    if alone := report.get("recalibrated"):
        rivals[f"the best member recalibrated alone ({alone['name']}, {percent(alone['accuracy'])})"] = alone
    for name, line in rivals.items():
        gain = round(100 * (report["ensemble"][measure] - line[measure]), 1)
        relation = f"is {gain} {unit} above" if gain > 0 else f"loses {-gain} {unit} to" if gain else "ties with"
        yield f"The ensemble {relation} {name}."


def as_written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def calls_written(calls: Sequence[Mapping[str, Any]]) -> str:
    """One to a line, as in `weather(city="Oslo")`."""
    arguments = (", ".join(f"{name}={as_written(value)}" for name, value in call["args"].items()) for call in calls)
    return "\n".join(f"{call['name']}({own})" for call, own in zip(calls, arguments, strict=True)) or "(no call)"


def showable(text: str) -> str:
    return _UNSHOWABLE.sub("\ufffd", text)


def shortened(text: str, limit: int = LONGEST_NAME) -> str:
    """Without its middle: names differ, and replies conclude, at the end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "$" + np.format_float_positional(cost, precision=3, fractional=False, trim="-")


def counted(count: float, noun: str) -> str:
    number = f"{count:,.2f}".rstrip("0").rstrip(".")
    return f"{number} {noun}{'' if number == '1' else 's'}"
