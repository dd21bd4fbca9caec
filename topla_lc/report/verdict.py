"""Whether the ensemble is worth it, in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt
from typing import Any

from topla_lc._util import Z_95
from topla_lc.report.findings import TO_SCORE_ALL, counted, dollars, percent, price_share, shortened
from topla_lc.report.study import Marks, Study
from topla_lc.report.terms import changing_best, could_cross_validate

_CHEAPER = 0.9


@dataclass(frozen=True)
class Comparison:
    """The ensemble against one other way to answer."""

    rival: str
    model: str | None
    line: Mapping[str, Any]
    gap: float
    noise: float

    @property
    def result(self) -> str:
        return "unclear" if abs(self.gap) <= self.noise else "win" if self.gap > 0 else "loss"

    @property
    def words(self) -> str:
        if self.result == "unclear":
            return "within the noise" if self.gap else "a tie"
        return "a clear win" if self.gap > 0 else "a clear loss"


@dataclass(frozen=True)
class Conclusion:
    result: str
    headline: str
    reasons: list[str]
    comparisons: list[Comparison]


def conclusion_of(study: Study) -> Conclusion:
    if study.teacher:
        return _on_agreement(study)
    comparisons = _comparisons(study)
    single, ensemble = comparisons[0], study.report["ensemble"]
    score = f"On {counted(study.report['rows'], 'unseen row')} its {study.measure_name} is "
    score += f"{percent(ensemble[study.measure])}%"
    if len(study.members) == 1:
        return Conclusion("unclear", "Only one model was scored, so there is no team to weigh.", [f"{score}."], [])
    result, headline = _on_saving(study, comparisons) or _headline(study, comparisons)
    if study.team == (single.model,) and not single.gap:
        reasons = [f"{score}, for {counted(ensemble['calls'], 'call')} a question."]
    else:
        rival = f"{percent(single.line[study.measure])}% for the {study.baseline_title}"
        reasons = [f"{score}, against {rival}.", _price(ensemble, single.line)]
    if single.result == "unclear" and single.gap:
        reasons.append(f"A gap under {percent(single.noise)} points may be chance; more labelled rows would tell.")
    if result == "unclear" and len(study.team) > 1 and could_cross_validate(study.report):
        reasons.append(TO_SCORE_ALL)
    if _is_one_model(study) and single.result == "win":
        reasons.append("It calls only one model, so the gain comes from what it learned from the labels.")
    if (alone := study.recalibrated) and alone["accuracy"] >= ensemble["accuracy"]:
        reasons.append(f"One model, recalibrated alone, scores {percent(alone['accuracy'])}%.")
    if study.is_free_text and "training" in study.fit_report:
        reasons.append("Much of a trained fuser's gain can be the gold answers' length and style.")
    reasons += [
        f"It loses {percent(-other.gap)} points to {other.rival}, which is more than noise."
        for other in comparisons[1:]
        if other.result == "loss"
    ]
    return Conclusion(result, headline, reasons, comparisons)


def _is_one_model(study: Study) -> bool:
    return len(study.team) == 1 and not study.has_fuser


def _on_agreement(study: Study) -> Conclusion:
    ensemble, teacher = study.report["ensemble"], study.members[study.baseline]
    headline = f"The ensemble's agreement with {shortened(study.baseline)} is {percent(ensemble[study.measure])}%"
    reasons = [
        f"That is on {counted(study.report['rows'], 'unseen row')}. They have no labels, so its accuracy is not known.",
        _price(ensemble, teacher),
    ]
    return Conclusion("unclear", f"{headline}, for {price_share(ensemble, teacher)[1]}.", reasons, [])


def _on_saving(study: Study, comparisons: list[Comparison]) -> tuple[str, str] | None:
    """A point of the frontier that is cheaper than the best model need not beat it."""
    single = comparisons[0]
    share, price = price_share(study.report["ensemble"], single.line)
    if "frontier" not in study.report or share > _CHEAPER:
        return None
    points, side = f"{percent(abs(single.gap))} points", "above" if single.gap > 0 else "below"
    standing = f"{points} {side}" if single.gap else "level with"
    doubt = " (within the noise)" * (single.result == "unclear")
    return single.result, f"The ensemble is {standing} the {study.baseline_title}{doubt}, for {price}."


def _comparisons(study: Study) -> list[Comparison]:
    """The model that one would use alone comes first."""

    def against(rival: str, model: str | None, line: Mapping[str, Any], marks: Marks) -> Comparison:
        gap = study.report["ensemble"][study.measure] - line[study.measure]
        if "rows" in line:  # The two lines are then of different rows.
            gap = study.ensemble.score - marks.score
        return Comparison(rival, model, line, gap, noise(study.ensemble, marks, study.report["rows"]))

    rivals = {study.baseline: "the training rows" if study.is_baseline_unbiased else "these rows"}
    rivals.setdefault(study.top, "these rows")
    found = [against(f"the best model on {on}", n, study.members[n], study.alone[n]) for n, on in rivals.items()]
    if best := changing_best(study.report):
        found[:1] = [against("each fit's best model on its training rows", *best, study.best_of_each_fold)]
        if study.top == study.baseline:
            found.append(
                against("the best model on these rows", study.top, study.members[study.top], study.alone[study.top])
            )
    if alone := study.recalibrated:
        ours, theirs = study.report["ensemble"]["accuracy"], alone["accuracy"]
        margin = unpaired_noise(ours, theirs, study.report["rows"])
        found.append(Comparison("one model recalibrated alone", alone["name"], alone, ours - theirs, margin))
    return [*found, against(f"the {study.vote_title} of {len(study.members)}", None, study.report["vote"], study.vote)]


def _headline(study: Study, comparisons: list[Comparison]) -> tuple[str, str]:
    single, points = comparisons[0], f"{percent(abs(comparisons[0].gap))} points"
    if single.result == "loss":
        return "loss", f"No: the ensemble loses {points} to the {study.baseline_title}."
    if _is_one_model(study) and single.result != "win":
        if any(other.result == "loss" for other in comparisons):
            return "loss", "The ensemble calls one model alone, and these rows show a better choice."
        return "unclear", "One model is enough: the ensemble calls it alone."
    singles = [other for other in comparisons if other.model is not None]
    least = min(other.gap for other in singles)
    if least <= 0 < single.gap:
        return "unclear", "Not proven: on these rows one model alone does at least as well."
    if single.result == "win":
        if close := [other.gap for other in singles if other.result == "unclear"]:
            lead = f"its lead of {percent(min(close))} points over one of them is within the noise"
            return "unclear", f"Probably: the ensemble is above every single model, but {lead}."
        return "win", f"Yes: the ensemble beats the best single model by {percent(least)} points."
    if not single.gap:
        return "unclear", f"Not proven: the ensemble ties with the {study.baseline_title}."
    side = "above" if single.gap > 0 else "below"
    return "unclear", f"Not proven: the ensemble is {points} {side} the {study.baseline_title}, within the noise."


def _price(ensemble: Mapping[str, Any], single: Mapping[str, Any]) -> str:
    calls = counted(ensemble["calls"], "call")
    if ensemble["cost"] is None or single["cost"] is None or not (ensemble["cost"] or single["cost"]):
        return f"A question takes {calls}, against {round(single['calls'], 2):g}."
    return f"A question takes {calls} and costs {dollars(ensemble['cost'])}, against {dollars(single['cost'])}."


def noise(first: Marks, second: Marks, rows: int) -> float:
    """Half of a 95% interval for the gap between two scores on `rows` rows, of which the marks may be a sample."""
    return _half_interval(float(((first.influence - second.influence) ** 2).mean()), rows)


def unpaired_noise(first: float, second: float, rows: int) -> float:
    """The same from two accuracies alone. It is wider, as it cannot tell that both fail on the same rows."""
    return _half_interval(first * (1 - first) + second * (1 - second), rows)


def _half_interval(spread: float, rows: int) -> float:
    # One made-up win and one made-up loss keep a handful of lucky rows from looking like proof.
    return Z_95 * sqrt(spread * rows + 2) / rows
