"""How the members differ: who fails together, and as many rows that the ensemble loses as rows that it wins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from topla_lc._util import Bools
from topla_lc.fitting.examples import Example
from topla_lc.fitting.outcomes import Outcome
from topla_lc.report.study import Study

_CASES_OF_A_KIND = 3
MOST_MEMBERS = 12
_SHADES = 5


@dataclass
class Camp:
    """The members that gave one answer."""

    answer: str
    credit: float
    """1 if it is right, or for text its F1."""
    members: list[str] = field(default_factory=list)
    reply: tuple[str, str] | None = None
    """One member's name and its own words."""


@dataclass(frozen=True)
class Disagreement:
    id: str
    question: str | None
    gold: str
    answer: str
    outcome: Outcome
    camps: list[Camp]
    not_needed: list[str]
    """Members of the team that an adaptive ensemble stopped before."""


@dataclass(frozen=True)
class Disagreements:
    result: str
    title: str
    count: int
    shown: list[Disagreement]


def disagreements_of(study: Study) -> list[Disagreements]:
    """Empty if no row tells the ensemble from its members."""
    ensemble, single = study.ensemble.right, study.alone[study.baseline].right
    members = [name for name in study.ranked if name in study.team or name == study.baseline]
    if study.is_free_text:
        gap = study.ensemble.earned - study.alone[study.baseline].earned
        kinds = (("win", "closer than", gap > 0), ("loss", "further off than", gap < 0)) if gap.any() else ()
        return [
            _cases(study, result, f"Ensemble {how} the {study.baseline_title}", rows, members)
            for result, how, rows in kinds
        ]
    if (ensemble != single).any():
        return [
            _cases(study, "win", f"Ensemble right, {study.baseline_title} wrong", ensemble & ~single, members),
            _cases(study, "loss", f"Ensemble wrong, {study.baseline_title} right", ~ensemble & single, members),
        ]
    rights = np.array([marks.right for marks in study.alone.values()])
    is_split = rights.any(axis=0) & ~rights.all(axis=0)
    if not is_split.any():
        return []
    return [
        _cases(study, "win", "Ensemble right, some model wrong", ensemble & is_split, study.ranked),
        _cases(study, "loss", "Ensemble wrong, some model right", ~ensemble & is_split, study.ranked),
    ]


def _cases(study: Study, result: str, title: str, is_of_kind: Bools, members: Sequence[str]) -> Disagreements:
    shown = [_case(study, index, members) for index in np.flatnonzero(is_of_kind)[:_CASES_OF_A_KIND].tolist()]
    return Disagreements(result, title, int(is_of_kind.sum()), shown)


def _case(study: Study, index: int, members: Sequence[str]) -> Disagreement:
    row, outcome = study.rows[index], study.outcomes[index]
    not_needed = [name for name in members if outcome.asked.get(name) == 0 and name != study.baseline]
    (part, *_), camps = row.parts(list(study.members)), dict[str | None, Camp]()
    for name in members:
        if name in not_needed:
            continue
        answer = study.own_answers[name][index]
        camp = camps.setdefault(answer, Camp(_written(row, answer), float(study.alone[name].credit[index])))
        camp.members.append(name)
        if camp.reply is None and name in row.outputs and not study.is_free_text:
            camp.reply = _own_words(row, name, answer, part.ballot.position)
    ordered = sorted(camps.values(), key=lambda camp: -len(camp.members))
    gold = " / ".join(_written(row, answer) for answer in row.gold)
    decided = _written(row, outcome.verdict.answer)
    return Disagreement(str(row.record.id), row.record.question, gold, decided, outcome, ordered, not_needed)


def _own_words(row: Example, name: str, answer: str | None, position: Mapping[str, int]) -> tuple[str, str] | None:
    """The member's name and its first reply that gives this answer."""
    for sample, given in zip(row.outputs[name].samples, row.votes[name].answers, strict=False):
        is_same = position.get(given or "", given) == position.get(answer or "", answer)
        if is_same and not sample.already_read and sample.text.strip():
            return name, sample.text.strip()
    return None


def _written(row: Example, answer: str | None) -> str:
    if answer is None:
        return "(no answer)"
    shown = row.task.show_answer(answer)
    return shown if isinstance(shown, str) else ", ".join(shown) or "(no label)"


@dataclass(frozen=True)
class Failures:
    names: list[str]
    also_wrong: list[list[float | None]]
    """[a][b]: the share of the rows that a fails on which b fails too. None if a never fails, or is b."""
    mistakes: list[int]
    """How many rows each one fails."""
    wrong: list[float]
    """Each one's share of all rows, which its column would show if failures were independent."""
    all_wrong: float
    """The share of rows on which every member fails, shown or not."""

    def shade(self, share: float, column: int) -> int:
        """From 0, for no more than the column's usual error rate, to 4, for near always."""
        usual = self.wrong[column]
        return min(int(_SHADES * (share - usual) / (1 - usual)), _SHADES - 1) if share > usual else 0


def failures_of(study: Study) -> Failures | None:
    if len(study.members) < 2:
        return None
    shown = sorted(study.ranked, key=lambda name: name not in study.team)[:MOST_MEMBERS]
    names = [name for name in study.ranked if name in shown]
    failed = np.array([~study.alone[name].right for name in names], dtype=np.float64)
    both = (failed @ failed.T).tolist()
    also_wrong = [[n / row[a] if row[a] and a != b else None for b, n in enumerate(row)] for a, row in enumerate(both)]
    mistakes = [int(count) for count in failed.sum(axis=1)]
    some_right = np.any([marks.right for marks in study.alone.values()], axis=0)
    return Failures(names, also_wrong, mistakes, failed.mean(axis=1).tolist(), float(1 - some_right.mean()))
