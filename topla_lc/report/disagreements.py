"""How the members differ: who fails together, and as many rows that the ensemble loses as rows that it wins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from topla_lc._util import Bools
from topla_lc.data import standing
from topla_lc.fitting.outcomes import Outcome
from topla_lc.pipeline.case import Case
from topla_lc.report.findings import calls_written
from topla_lc.report.study import Study
from topla_lc.tasks import Grading, Mistake, count_votes

_CASES_OF_A_KIND = 3
MOST_MEMBERS = 12
_SHADES = 5


@dataclass
class Camp:
    """The members that gave one answer."""

    answer: str
    credit: float
    """1 if it is right, or its partial credit."""
    members: list[str] = field(default_factory=list)
    reply: tuple[str, str] | None = None
    """One member's name and its own words."""


@dataclass(frozen=True)
class Side:
    """One object, told by its mistakes."""

    model: str | None
    """None for the ensemble."""
    score: float
    mistakes: list[Mistake] | None
    """Those that the other side does not make come first. None if there is no object."""


@dataclass(frozen=True)
class Disagreement:
    id: str
    question: str | None
    turns: int
    """The length of the row's conversation, if it has one."""
    gold: str
    """Empty if the row has none."""
    answer: str
    outcome: Outcome
    camps: list[Camp]
    not_needed: list[str]
    """Members of the team that an adaptive ensemble stopped before."""
    sides: list[Side]
    """For objects, which are too long to show whole."""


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
    if study.teacher:
        return [_cases(study, "loss", "Ensemble differs from it", ~ensemble, members)] if not ensemble.all() else []
    if study.is_by_degree:
        gap = study.ensemble.earned - study.alone[study.baseline].earned
        better, worse = ("closer than", "further off than") if study.rows[0].gold else ("above", "below")
        kinds = (("win", better, gap > 1e-9), ("loss", worse, gap < -1e-9)) if (abs(gap) > 1e-9).any() else ()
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
    asked, record = [name for name in members if name not in not_needed], row.record
    camps, sides = ([], _sides(study, index)) if study.scores_fields else (_camps(study, index, asked), [])
    gold = " / ".join(_written(study, row, answer) for answer in row.gold)
    decided, turns = _written(study, row, outcome.verdict.answer), len(record.conversation)
    return Disagreement(str(record.id), record.question, turns, gold, decided, outcome, camps, not_needed, sides)


def _camps(study: Study, index: int, members: Sequence[str]) -> list[Camp]:
    """The largest first."""
    row, camps = study.rows[index], dict[str, Camp]()
    position = count_votes(row.task, standing(row.votes_of(study.members))).position
    for name in members:
        answer = study.own_answers[name][index]
        written = _written(study, row, answer)
        camp = camps.setdefault(written, Camp(written, float(study.alone[name].credit[index])))
        camp.members.append(name)
        if camp.reply is None and name in row.outputs and not row.task.is_free_text:
            camp.reply = _own_words(row, name, answer, position)
    return sorted(camps.values(), key=lambda camp: -len(camp.members))


def _sides(study: Study, index: int) -> list[Side]:
    row = study.rows[index]
    answers = {None: study.outcomes[index].verdict.answer, study.baseline: study.own_answers[study.baseline][index]}
    made = [Grading.of(row.task).mistakes_in(answer, row.gold) for answer in answers.values()]
    shared = set.intersection(*({one.path for one in own} for own in made))
    return [
        Side(model, row.grade(answer).earned, sorted(own, key=lambda one: one.path in shared) if answer else None)
        for (model, answer), own in zip(answers.items(), made, strict=True)
    ]


def _own_words(row: Case, name: str, answer: str | None, position: Mapping[str, int]) -> tuple[str, str] | None:
    """The member's name and its first reply that gives this answer."""
    for sample, given in zip(row.outputs[name].samples, row.votes[name].answers, strict=False):
        is_same = position.get(given or "", given) == position.get(answer or "", answer)
        if is_same and not sample.already_read and sample.text.strip():
            return name, sample.text.strip()
    return None


def _written(study: Study, row: Case, answer: str | None) -> str:
    if answer is None:
        return "(no answer)"
    if "tools" in study.report:
        return calls_written(row.task.value_of(answer))
    shown = row.task.show_answer(answer)
    if isinstance(shown, str) and answer.startswith(shown):  # With a number's unit.
        return answer
    return shown if isinstance(shown, str) else ", ".join(shown) or "(no label)"


@dataclass(frozen=True)
class Failures:
    unit: str
    """What fails: a row or a field."""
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
    alone = study.alone.items()
    right = {name: _right_fields(study, name) if study.scores_fields else one.right for name, one in alone}
    failed = np.array([~right[name] for name in names], dtype=np.float64)
    if not failed.size:
        return None
    both = (failed @ failed.T).tolist()
    also_wrong = [[n / row[a] if row[a] and a != b else None for b, n in enumerate(row)] for a, row in enumerate(both)]
    mistakes = [int(count) for count in failed.sum(axis=1)]
    all_wrong, unit = 1 - np.any(list(right.values()), axis=0).mean(), "gold field" if study.scores_fields else "row"
    return Failures(unit, names, also_wrong, mistakes, failed.mean(axis=1).tolist(), float(all_wrong))


def _right_fields(study: Study, name: str) -> Bools:
    """For each field of each row's first gold. Whole long objects are nearly always wrong, which would tell nothing."""
    marks: list[bool] = []
    for row, answer, fields in zip(study.rows, study.own_answers[name], study.gold_fields, strict=True):
        missed = {one.path for one in Grading.of(row.task).mistakes_in(answer, row.gold[:1])} if answer else set(fields)
        marks += (path not in missed for path in fields)
    return np.array(marks, dtype=bool)
