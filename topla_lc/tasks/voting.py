"""From samples to votes, and from votes to a ballot for each part of the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from topla_lc._util import Floats, Ints
from topla_lc.data import (
    ACCORD,
    CUT_OFF,
    NEVER,
    NO_PICK,
    SAMPLE_SIGNALS,
    STUDENT,
    TOPIC,
    WHOLE,
    Ballot,
    Output,
    Sample,
    Votes,
)
from topla_lc.errors import UsageError, one_line
from topla_lc.tasks.base import ABSENT, Gold, Part, Reading, Task


def read_votes(task: Task, output: Output) -> Votes:
    for sample in output.samples:
        if sample.probs is not None:
            return _probability_votes(task, sample.probs)
    votes = _sampled_votes(task, output.samples)
    if not votes.voted and (again := task.last_resort_samples(output.samples)):
        return replace(votes, last_resort=_sampled_votes(task, again))
    return votes


def _sampled_votes(task: Task, samples: Sequence[Sample]) -> Votes:
    readings, errors = [], []
    for sample in samples:
        try:
            reading = task.read_sample(sample)
            if reading.answer is not None:
                _try_out(task, reading.answer)
        except UsageError:
            raise
        except Exception as error:  # A user's code may fail on one odd reply, and the others are paid for.
            reading = Reading(None, "unreadable")
            errors.append(f"the task failed on a reply: {type(error).__name__}: {one_line(error)}")
        readings.append(reading)
    no_votes = tuple(reading.no_vote for reading in readings if reading.no_vote)
    answers, signals = tuple(reading.answer for reading in readings), tuple(sample.signals for sample in samples)
    return Votes(answers, None, no_votes, tuple(errors), signals=signals if any(map(any, signals)) else ())


def _try_out(task: Task, answer: str) -> None:
    """Runs the task's other code on one answer, where a failure can still be put down to it. A judge is left out."""
    if task.judge_spending() is None:
        task.group([answer])
    if task.splits_answers:
        Task.split_answers(task, [answer])


def _probability_votes(task: Task, probs: tuple[float, ...]) -> Votes:
    options = task.fixed_options
    if not options:
        raise UsageError(f"`probs` belong to the choice task, not to {task.name}")
    if len(probs) != len(options):
        raise UsageError(f"there are {len(probs)} `probs` for {len(options)} choices")
    if not (total := sum(probs)):
        return Votes((None,), no_votes=("empty",))
    return Votes((options[probs.index(max(probs))],), tuple(p / total for p in probs))


def count_votes(task: Task, team: Sequence[Votes], labels: tuple[str, ...] | None = None) -> Ballot:
    """The ballot on whole answers. It is of these members alone, so that nothing of a dropped member shows in it.

    `labels` are the options in the order that a combiner learned them, which a question need not keep.
    """
    spellings: dict[str, float] = {}
    if options := task.fixed_options:
        candidates = labels or options
        position: dict[Any, int] = {option: index for index, option in enumerate(candidates)}
    else:
        for votes in team:
            for answer in dict.fromkeys(votes.answers):
                if answer is not None:
                    spellings[answer] = spellings.get(answer, 0.0) + votes.answers.count(answer) / len(votes.answers)
        candidates, position = _solution_set(task, spellings)
    said = tuple(tuple(map(position.get, one.answers)) for one in team)
    shares, picks, slots, named = _tally(said, len(candidates))
    for member, votes in enumerate(team if options else ()):
        if votes.probs is not None:
            shares = shares.copy()
            shares[[position[option] for option in options], member] = votes.probs
    ballot = Ballot(candidates, shares, picks, slots, position, named, not options, spellings)
    ballot.drawn = [len(votes.answers) for votes in team]
    if task.counts_invalid:
        ballot.replied = sum(bool(votes.answers) for votes in team)
        ballot.turnout = min(1.0, sum(spellings.values()) / (ballot.replied or 1))
    ballot.features = features = {**task.question_features, **task.ballot_features(ballot)}
    if labels and STUDENT in features:
        features[STUDENT] = features[STUDENT][list(map(options.index, labels))]
    if any(votes.signals for votes in team):
        features |= _sample_signals(said, tuple(votes.signals for votes in team), len(candidates))
    return ballot


@lru_cache(maxsize=64)
def _sample_signals(
    team: tuple[tuple[int | None, ...], ...], signals: tuple[tuple[tuple[float, ...], ...], ...], candidates: int
) -> dict[str, Floats]:
    """From the candidate and the signals of each member's each sample. An unknown value is left out of the mean."""
    cells, values = [], []
    for member, (samples, own) in enumerate(zip(team, signals, strict=True)):
        for candidate, of_sample in zip(samples, own, strict=False):
            if candidate is not None:
                cells.append(candidate * len(team) + member)
                values.append(of_sample)
    features, size = {}, candidates * len(team)
    for name, column in zip(SAMPLE_SIGNALS, zip(*values, strict=True), strict=False):
        if any(column):
            counts = np.bincount(cells, None if name == CUT_OFF else np.array(column) > 0, size)
            features[name] = (np.bincount(cells, column, size) / np.maximum(counts, 1)).reshape(candidates, -1)
    return features


@lru_cache(maxsize=1024)  # The leaves of an object mostly repeat a few patterns.
def _tally(team: tuple[tuple[int | None, ...], ...], candidates: int) -> tuple[Floats, Ints, Ints, frozenset[int]]:
    """A ballot's shares, picks, slots and named candidates, from the candidate of each member's each sample."""
    shares, slots = np.zeros((candidates, len(team))), np.full((candidates, len(team)), NEVER)
    picks, named = [], set[int]()
    for member, samples in enumerate(team):
        counts: dict[int, int] = {}
        for slot, candidate in enumerate(samples):
            if candidate is not None:
                if candidate not in counts:
                    slots[candidate, member] = slot
                counts[candidate] = counts.get(candidate, 0) + 1
        for candidate, count in counts.items():
            shares[candidate, member] = count / len(samples)
        picks.append(max(counts, key=counts.__getitem__, default=NO_PICK))
        named.update(counts)
    shares.flags.writeable = slots.flags.writeable = False
    return shares, np.array(picks), slots, frozenset(named)


def _solution_set(task: Task, spellings: Mapping[str, float]) -> tuple[tuple[str, ...], dict[str, int]]:
    """Equal answers become one candidate."""
    if len(spellings) == 1 and isinstance(task, Part):
        return tuple(spellings), dict.fromkeys(spellings, 0)
    equals: dict[int, list[str]] = {}
    for answer, first in zip(spellings, task.group(list(spellings)), strict=True):
        equals.setdefault(first, []).append(answer)
    groups = sorted(equals.values(), key=lambda group: -round(sum(spellings[answer] for answer in group), 9))
    candidates = tuple(task.choose_spelling(group, spellings) for group in groups)
    return candidates, {answer: index for index, group in enumerate(groups) for answer in group}


def count_parts(task: Task, team: Sequence[Votes], labels: tuple[str, ...] | None = None) -> dict[str, Ballot]:
    """A ballot for each part of the answer, by the part's name."""
    answers = _distinct_answers(team) if task.splits_answers else []
    split = dict(zip(answers, task.split_answers(answers), strict=True)) if answers else {}
    if not (names := dict.fromkeys(name for parts in split.values() for name in parts)):
        return {WHOLE: count_votes(task, team, labels)}
    by_sample = [[{} if answer is None else split[answer] for answer in votes.answers] for votes in team]
    by_member = [zip(*(map(parts.get, names) for parts in own or [{}]), strict=True) for own in by_sample]
    votes_of = [cache(partial(Votes, signals=votes.signals)) for votes in team]
    ballots = {}
    for name, *said in zip(names, *by_member, strict=True):
        on_part = [made(own if votes.answers else ()) for own, votes, made in zip(said, team, votes_of, strict=True)]
        ballots[name] = count_votes(task_of_part(task, name), on_part)
    leads = [max(map(sum, ballot.shares.tolist()), default=0.0) for ballot in ballots.values()]
    accord = np.array([sum(leads) / len(leads) / sum(bool(votes.answers) for votes in team)])
    of_question = {ACCORD: accord} | {name: one for name, one in task.question_features.items() if name == TOPIC}
    for ballot in ballots.values():
        ballot.features = {**ballot.features, **of_question}
    return ballots


class _Part(Part):
    """A part that an answer may leave out. Its own task compares the values that are there."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def group(self, answers: Sequence[str]) -> list[int]:
        present = [answer for answer in answers if answer != ABSENT]
        classes, first = dict(zip(present, self._task.group(present), strict=True)), dict[int | None, int]()
        return [first.setdefault(classes.get(answer), position) for position, answer in enumerate(answers)]


def task_of_part(task: Task, part: str) -> Task:
    own = task if part == WHOLE else task.part_task(part)
    return own if own is task or isinstance(own, Part) else _Part(own)


def gold_of_parts(task: Task, team: Sequence[Votes], gold: Gold) -> dict[str, Gold]:
    """The accepted values of the parts of the team's answers. A part with none is wrong whatever its value."""
    return {**(task.split_gold(_distinct_answers(team), gold) if task.splits_answers and gold else {}), WHOLE: gold}


def _distinct_answers(team: Sequence[Votes]) -> list[str]:
    return list(dict.fromkeys(answer for votes in team for answer in votes.answers if answer is not None))
