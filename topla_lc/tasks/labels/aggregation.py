"""From the sampled sets of topics to one set, and to the verdict on it. docs/sheets.md describes the rules."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from math import log
from typing import Any

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import NO_PICK, Ballot, Verdict, entropy_of
from topla_lc.errors import UsageError

Topics = frozenset[str]
Tally = Mapping[Topics, float]
"""Each sampled set's share of the vote. Among equals the earlier wins."""

NO_TOPIC: Topics = frozenset()
# A saved ensemble holds a rule as its place here.
RULES = ("mode", "above", "near_top", "exact", "union", "intersection", "frequency")
SEVERAL_MODES = ("above", "near_top")
# The best in benchmarks/topics.py, on the rows that it does not score.
DEFAULT_THRESHOLDS = {"above": 0.4, "near_top": 0.8, "frequency": 0.4}
DEFAULT_RULE = "frequency"
_MAJORITY = 0.5 + 1e-6
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Aggregate:
    answer: Topics
    counts_for: Callable[[Topics], Mapping[Topics, float]]
    """The answers among which a sampled set's vote is shared."""
    objection: str | None = None
    """Why `answer` only leads, and is not given."""


@dataclass(frozen=True)
class Rule:
    name: str
    threshold: float = 0.0
    student: float = 0.0
    """The student's share of the vote."""

    @classmethod
    def checked(cls, name: str, threshold: float | None) -> "Rule":
        if name not in RULES:
            raise UsageError(f"unknown aggregation {name!r}; the aggregations are {', '.join(RULES)}")
        if threshold is None:
            return cls(name, DEFAULT_THRESHOLDS.get(name, 0.0))
        if name not in DEFAULT_THRESHOLDS:
            raise UsageError(f"a threshold belongs to {', '.join(DEFAULT_THRESHOLDS)}, not to the aggregation {name}")
        if not isinstance(threshold, int | float) or not 0 < threshold <= 1:
            raise UsageError(f"the threshold must be above 0 and at most 1, not {threshold!r}")
        return cls(name, threshold)

    def for_a_pair(self) -> "Rule":
        """With two voters, any share up to a half would let each of them give a topic alone."""
        return replace(self, threshold=_MAJORITY) if self.name in ("above", "frequency") else self

    def saved(self) -> tuple[float, ...]:
        return RULES.index(self.name), self.threshold, *([self.student] if self.student else [])

    @classmethod
    def from_saved(cls, saved: tuple[float, ...]) -> "Rule":
        if saved[0] >= len(RULES):
            raise UsageError("the ensemble's aggregation is from a newer topla-lc: upgrade it")
        return cls(RULES[int(saved[0])], *saved[1:])

    def __str__(self) -> str:
        name = f"{self.name} {self.threshold:g}" if self.selects_topics else self.name
        return f"{name}, plus a student with {self.student:.0%} of the vote" if self.student else name

    @property
    def selects_topics(self) -> bool:
        """Whether it judges each topic by itself, so that the answer may be a set that no sample gave."""
        return self.name in DEFAULT_THRESHOLDS

    def with_student(self, tally: Tally, chances: Tally) -> Tally:
        """`chances` are the student's for each topic alone, and for none. Where nobody was asked, they are the vote."""
        if not chances or not (weight := self.student if tally else 1.0):
            return tally
        mixed = {topics: (1 - weight) * share for topics, share in tally.items()}
        return mixed | {topics: mixed.get(topics, 0.0) + weight * chance for topics, chance in chances.items()}

    def aggregate(self, tally: Tally) -> Aggregate:
        if self.selects_topics:
            return self._selected(tally)
        if self.name == "mode":
            return _most_frequent(tally, _each_topic)
        if self.name == "exact":
            return _most_frequent(tally, lambda topics: {topics: 1.0})
        return _merged(tally, self.name)

    def _selected(self, tally: Tally) -> Aggregate:
        shares = {frozenset([topic]): share for topic, share in frequencies(tally).items()}
        shares[NO_TOPIC] = tally.get(NO_TOPIC, 0.0)
        top = _leader(shares)
        least = self.threshold * (shares[top] if self.name == "near_top" else 1) - _ROUNDING
        answer, objection = top, None
        if shares[top] < least:
            enough = "more than half" if self.threshold == _MAJORITY else f"{self.threshold:.3g}"
            objection = f"no topic has {enough} of the vote"
        elif top:
            answer = NO_TOPIC.union(*(topic for topic, share in shares.items() if share >= least))
        return Aggregate(answer, lambda topics: _by_overlap(topics, answer), objection)


def frequencies(tally: Tally) -> dict[str, float]:
    """The share of the vote that names each topic."""
    shares: dict[str, float] = {}
    for topics, share in tally.items():
        for topic in sorted(topics):
            shares[topic] = shares.get(topic, 0.0) + share
    return shares


def regrouped(tally: Tally, counts_for: Callable[[Topics], Mapping[Topics, float]]) -> dict[Topics, float]:
    shares: dict[Topics, float] = {}
    for topics, share in tally.items():
        for answer, part in counts_for(topics).items():
            shares[answer] = shares.get(answer, 0.0) + share * part
    return shares


def _leader(tally: Tally) -> Topics:
    most = max(tally.values())
    return next(topics for topics, share in tally.items() if share >= most - _ROUNDING)


def _most_frequent(tally: Tally, counts_for: Callable[[Topics], Mapping[Topics, float]]) -> Aggregate:
    """A tie of two goes to the earlier. In a wider one, at least twice as many votes are against any answer."""
    shares = regrouped(tally, counts_for)
    leader = _leader(shares)
    tied = sum(share >= shares[leader] - _ROUNDING for share in shares.values())
    return Aggregate(leader, counts_for, f"{tied} answers are tied" if tied > 2 else None)


def _each_topic(topics: Topics) -> dict[Topics, float]:
    return {frozenset([topic]): 1 / len(topics) for topic in sorted(topics)} or {NO_TOPIC: 1.0}


def _by_overlap(topics: Topics, answer: Topics) -> dict[Topics, float]:
    """A sample backs the answer as far as the two overlap (Jaccard), and itself with the rest."""
    if topics == answer:
        return {answer: 1.0}
    overlap = len(topics & answer) / len(topics | answer)
    return {answer: overlap, topics: 1 - overlap}


def _merged(tally: Tally, how: str) -> Aggregate:
    """Sets that overlap, directly or through others, are one answer."""
    classes: list[list[Topics]] = []
    for topics in tally:
        joined = [sets for sets in classes if any(topics & other for other in sets)]
        classes = [sets for sets in classes if sets not in joined]
        classes.append([*(other for sets in joined for other in sets), topics])
    answers: dict[Topics, Topics] = {}
    without_core = set()
    for sets in classes:
        answer = frozenset.union(*sets) if how == "union" else frozenset.intersection(*sets)
        if not answer and sets != [NO_TOPIC]:  # An empty intersection must not pass for "none of the above".
            answer = _leader({topics: share for topics, share in tally.items() if topics in sets})
            without_core.add(answer)
        answers |= dict.fromkeys(sets, answer)
    merged = _most_frequent(tally, lambda topics: {answers[topics]: 1.0})
    if merged.answer in without_core:
        return replace(merged, objection="the overlapping sets have no topic in common")
    return merged


@lru_cache(maxsize=4096)
def encoded(topics: Topics) -> str:
    return json.dumps(sorted(topics), ensure_ascii=False)


@lru_cache(maxsize=4096)
def decoded(answer: str) -> Topics:
    return frozenset(json.loads(answer))


def tally_of(ballot: Ballot, support: Floats) -> Tally:
    """As shares of the votes that were asked for, so that a topic does not gain from a lost one."""
    return dict(zip(map(decoded, ballot.candidates), (support * ballot.turnout).tolist(), strict=True))


def aggregated(sampled: Verdict, rule: Rule, topic_count: int, chances: Tally) -> Verdict:
    """The student has a say in the answer and its confidence. The other figures stay the members' own."""
    tally = tally_of(sampled.ballot, sampled.support)
    aggregate = rule.aggregate(mixed := rule.with_student(tally, chances))
    confidence = min(1.0, regrouped(mixed, aggregate.counts_for)[aggregate.answer])
    ballot, support = _regrouped_vote(sampled, tally, aggregate, rule)
    leader = ballot.candidates.index(encoded(aggregate.answer))
    by_share = sorted(frequencies(tally).items(), key=lambda item: -round(item[1], 9))
    details: dict[str, Any] = {"frequencies": {topic: min(1.0, share) for topic, share in by_share}}
    spread = support
    if rule.selects_topics:  # The spread is that of the samples, and not of their overlap with the answer.
        spread = sampled.support
        details["distribution"] = dict(zip(sampled.ballot.candidates, spread.tolist(), strict=True))
    entropy = entropy_of(spread)
    if rule.name in SEVERAL_MODES:
        entropy = min(1.0, entropy / log(max(2, topic_count)))
    return Verdict(ballot, support, leader, confidence, entropy, aggregate.objection, details)


def _regrouped_vote(sampled: Verdict, tally: Tally, aggregate: Aggregate, rule: Rule) -> tuple[Ballot, Floats]:
    """The same votes, cast for the answers that the rule makes of the sampled sets."""
    ballot, given = sampled.ballot, regrouped(tally, aggregate.counts_for)
    answers = list(dict.fromkeys([*given, aggregate.answer]))
    parts = np.array([[aggregate.counts_for(topics).get(answer, 0.0) for topics in tally] for answer in answers])
    main = parts.argmax(axis=0)
    merged = replace(
        ballot,
        candidates=tuple(map(encoded, answers)),
        shares=parts @ ballot.shares,
        picks=np.append(main, NO_PICK)[ballot.picks],
        position={answer: int(main[place]) for answer, place in ballot.position.items()},
        named=frozenset(map(answers.index, tally) if rule.selects_topics else range(len(given))),
    )
    return merged, parts @ sampled.support
