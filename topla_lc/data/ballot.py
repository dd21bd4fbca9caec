"""One question's votes as a matrix, candidate answers by members."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from topla_lc._util.arrays import Floats
from topla_lc.data.samples import Output, Sample
from topla_lc.errors import UsageError
from topla_lc.tasks import Choice, Short, Task, Text
from topla_lc.tasks.meaning.task import ByMeaning
from topla_lc.tasks.replies import read_sample


@dataclass(frozen=True, slots=True)
class Votes:
    """One member's answers to one question. It has none if the member was missing."""

    answers: tuple[str | None, ...] = ()
    """One for each sample; None is no vote."""
    probs: tuple[float, ...] | None = None
    no_votes: tuple[str, ...] = ()
    """Why, for each sample that cast no vote."""

    @property
    def voted(self) -> bool:
        return len(self.no_votes) < len(self.answers)

    def first(self, count: int) -> "Votes":
        if count >= len(self.answers):
            return self
        answers = self.answers[:count]
        return Votes(answers, None, self.no_votes[: answers.count(None)])


def read_votes(task: Task, output: Output | None) -> Votes:
    if output is None:
        return Votes()
    for sample in output.samples:
        if sample.probs is not None:
            return _probability_votes(task, sample.probs)
    readings = [read_sample(task, sample) for sample in output.samples]
    return Votes(
        tuple(reading.answer for reading in readings),
        no_votes=tuple(reading.no_vote for reading in readings if reading.no_vote),
    )


def team_votes(task: Task, outputs: Sequence[Output]) -> list[Votes]:
    votes = [read_votes(task, output) for output in outputs]
    if isinstance(task, Text) and not any(cast.voted for cast in votes):
        # With no whole reply, a cut one is what any chat model returns, marked by its finish reason.
        whole = [[Sample(s.text) if s.finish == "length" else s for s in output.samples] for output in outputs]
        return [read_votes(task, Output(samples)) for samples in whole]
    return votes


def _probability_votes(task: Task, probs: tuple[float, ...]) -> Votes:
    if not isinstance(task, Choice):
        raise UsageError(f"`probs` belong to the choice task, not to {task.name}")
    if len(probs) != len(task.choices):
        raise UsageError(f"there are {len(probs)} `probs` for {len(task.choices)} choices")
    total = sum(probs)
    if total == 0:
        return Votes((None,), no_votes=("empty",))
    return Votes((task.choices[probs.index(max(probs))],), tuple(p / total for p in probs))


@dataclass(frozen=True, slots=True)
class Ballot:
    candidates: tuple[str, ...]
    """For `choice` the options; else the distinct answers, most votes first."""
    shares: Floats
    """(candidates, members): count / K, the paper's equation 5. Unreadable replies leave a column short of 1."""
    picks: NDArray[np.intp]
    """(members,): each member's most frequent candidate, its earliest among equals; -1 if it cast no vote."""
    position: dict[str, int]
    """The candidate that each answer counts for."""
    named: frozenset[int]
    """The candidates that some sample gave, or that some member's probabilities put first."""

    def winner(self, scores: Floats) -> int:
        """The candidate with the highest score. A tie goes to the one picked by the earliest member."""
        listed = scores.tolist()
        top = max(listed) - 1e-12
        tied = [candidate for candidate, score in enumerate(listed) if score >= top]
        return int(next((pick for pick in self.picks.tolist() if pick in tied), tied[0]))

    def is_right(self, task: Task, gold: Sequence[str]) -> NDArray[np.bool_]:
        """(candidates,): whether each, as it would be shown, equals one of the accepted answers."""
        # A judge that also marked its own work would inflate the score.
        groups = (Short() if isinstance(task, ByMeaning) else task).group([*self.candidates, *gold])
        accepted = set(groups[len(self.candidates) :])
        return np.array([group in accepted for group in groups[: len(self.candidates)]], dtype=bool)


def count_votes(task: Task, team: Sequence[Votes], labels: tuple[str, ...] | None = None) -> Ballot:
    """The ballot of these members alone, so that nothing of a dropped member shows in it.

    `labels` are the options in the order that a combiner learned them, which a question need not keep.
    """
    if isinstance(task, Choice):
        candidates = labels or task.choices
        position = {option: index for index, option in enumerate(candidates)}
    else:
        candidates, position = _solution_set(task, team)
    shares = np.zeros((len(candidates), len(team)))
    picks = np.full(len(team), -1)
    named: set[int] = set()
    for member, votes in enumerate(team):
        counts: dict[int, int] = {}
        for answer in votes.answers:
            if answer is not None:
                counts[position[answer]] = counts.get(position[answer], 0) + 1
        for candidate, count in counts.items():
            shares[candidate, member] = count / len(votes.answers)
        if counts:
            named.update(counts)
            picks[member] = max(counts, key=counts.__getitem__)
        if votes.probs is not None and isinstance(task, Choice):
            shares[[position[option] for option in task.choices], member] = votes.probs
    return Ballot(candidates, shares, picks, position, frozenset(named))


def _solution_set(task: Task, team: Sequence[Votes]) -> tuple[tuple[str, ...], dict[str, int]]:
    """Equal answers become one candidate, under their most frequent spelling."""
    mass: dict[str, float] = {}
    for votes in team:
        for answer, count in Counter(votes.answers).items():
            if answer is not None:
                mass[answer] = mass.get(answer, 0.0) + count / len(votes.answers)
    spellings: dict[int, list[str]] = {}
    for answer, first in zip(mass, task.group(list(mass)), strict=True):
        spellings.setdefault(first, []).append(answer)
    groups = sorted(spellings.values(), key=lambda group: -round(sum(mass[answer] for answer in group), 9))
    candidates = tuple(max(group, key=mass.__getitem__) for group in groups)
    return candidates, {answer: index for index, group in enumerate(groups) for answer in group}
