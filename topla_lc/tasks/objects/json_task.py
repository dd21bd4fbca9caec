"""What objects and tool calls share: answers that are JSON, and the staged vote on them."""

import json
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topla_lc._util import MAX_REPLY_CHARS, Bools, Floats
from topla_lc.data import NO_PICK, Ballot, Sample, Verdict, Votes, entropy_of
from topla_lc.tasks.base import Reading, Task, VotingRule
from topla_lc.tasks.objects.canonical import NoVote, Path, leaves, spelled, without
from topla_lc.tasks.text_scores import overlaps


class JsonTask(Task):
    """An answer is a JSON value as a member gave it. It is compared and shown in its canonical form.

    Args:
        free_text: Paths at which any wording counts as agreement.
    """

    plain_vote = "label-vote"

    def __init__(self, free_text: Collection[Path]) -> None:
        self._free_text = frozenset(free_text)

    @abstractmethod
    def _value_in(self, sample: Sample) -> Any:
        """Raises NoVote."""

    @abstractmethod
    def _canonical(self, answer: str) -> dict[str, Any]: ...

    def _kind(self, canonical: dict[str, Any]) -> Hashable:
        """What is voted on first."""
        return None

    def _spelled_without(self, canonical: dict[str, Any], paths: Collection[Path]) -> str:
        return spelled(without(canonical, paths))

    def read(self, reply: str) -> str | None:
        return self.read_sample(Sample(reply)).answer

    def read_sample(self, sample: Sample) -> Reading:
        if sample.finish != "stop":  # After a cut, more calls or a correction may have been about to follow.
            return Reading(None, "refusal" if sample.finish == "refusal" else "cut_off")
        if len(sample.text) + sum(len(call.arguments) for call in sample.tool_calls) > MAX_REPLY_CHARS // 2:
            return Reading(None, "unreadable")
        try:
            return Reading(json.dumps(self._value_in(sample), ensure_ascii=False), None)
        except NoVote as reason:
            return Reading(None, str(reason))

    def key(self, answer: str) -> str:
        return spelled(self._canonical(answer))

    def show_answer(self, answer: str) -> str:
        return self.key(answer)

    def choose_spelling(self, equal_answers: Sequence[str], shares: Mapping[str, float]) -> str:
        return equal_answers[0]

    def apply_rule(self, verdict: Verdict, rule: VotingRule) -> Verdict:
        """The confidence is the share of the vote that gave the very same value.

        Likeness only chooses among values and never adds to the confidence: two commands that differ in one word are
        alike, but they do not agree.
        """
        values = list(map(self._canonical, verdict.ballot.candidates))
        leader = self._leader(verdict.ballot, verdict.support, values)
        return _merged(verdict, [self._spelled_without(one, self._free_text) for one in values], leader)

    def _leader(self, ballot: Ballot, shares: Floats, objects: list[dict[str, Any]]) -> int:
        kinds = [self._kind(one) for one in objects]
        texts = _texts_by_path(objects)
        running = _best(_pooled(shares, kinds), np.ones(len(objects), dtype=bool))
        loose = self._free_text | _never_matching(objects, texts, ballot.shares * running[:, None])
        running = _best(_pooled(shares, [self._spelled_without(one, loose) for one in objects]), running)
        running = _best(shares, running)
        first = ballot.first_picked(running)
        peers = np.array([kind == kinds[first] for kind in kinds])
        if (running & peers).sum() == 1:
            return first
        centrality = sum((overlaps(column) @ (shares * peers) for column in texts.values()), np.zeros(len(objects)))
        return ballot.first_picked(_best(centrality, running & peers))

    def _agreement(
        self, answer: str, team: Sequence[Votes], parts: Mapping[str, Callable[[dict[str, Any]], Any]]
    ) -> dict[str, float]:
        """For each part, the share of the vote in which it is as in `answer`."""
        cast = [(one, 1 / len(votes.answers)) for votes in team for one in votes.answers if one is not None]
        values = {one: self._canonical(one) for one in (answer, *dict(cast))}
        shares, total = {}, sum(weight for _, weight in cast)
        for name, part in parts.items():
            said = {one: spelled(part(value)) for one, value in values.items()}
            shares[name] = sum(weight for one, weight in cast if said[one] == said[answer]) / total
        return shares


def _pooled(shares: Floats, keys: Sequence[Hashable]) -> Floats:
    """(candidates,): the share of all those with the same key."""
    totals: dict[Hashable, float] = {}
    for key, share in zip(keys, shares.tolist(), strict=True):
        totals[key] = totals.get(key, 0.0) + share
    return np.array([totals[key] for key in keys])


def _best(scores: Floats, running: Bools) -> Bools:
    best: Bools = running & (scores >= scores[running].max() - 1e-9)
    return best


def _texts_by_path(objects: Sequence[dict[str, Any]]) -> dict[Path, list[str]]:
    """For each path, what each object has there."""
    values: dict[Path, list[list[str]]] = {}
    for index, one in enumerate(objects):
        for path, value in leaves(one):
            if path not in values:
                values[path] = [[] for _ in objects]
            values[path][index].append(str(value))
    return {path: ["\n".join(sorted(held)) for held in column] for path, column in values.items()}


def _never_matching(objects: Sequence[dict[str, Any]], texts: Mapping[Path, list[str]], shares: Floats) -> set[Path]:
    """The paths of the strings on which no two members agree. `shares` is (candidates, members)."""
    if shares.any(axis=0).sum() < 2:
        return set()
    strings = {path for one in objects for path, value in leaves(one) if isinstance(value, str)}
    givers = [set(np.flatnonzero(row).tolist()) for row in shares]

    def matches(path: Path) -> bool:
        holders: dict[str, set[int]] = {}
        for text, members in zip(texts[path], givers, strict=True):
            holders.setdefault(text, set()).update(members)
        return any(text and len(members) > 1 for text, members in holders.items())

    return {path for path in strings if not matches(path)}


def _merged(verdict: Verdict, keys: Sequence[str], leader: int) -> Verdict:
    """Candidates with equal keys become one. The leader stands for its own group."""
    ballot, groups = verdict.ballot, {key: group for group, key in enumerate(dict.fromkeys(keys))}
    group_of = [groups[key] for key in keys]
    shown = [leader if group == group_of[leader] else group_of.index(group) for group in groups.values()]
    joins = np.equal.outer(range(len(groups)), group_of)
    merged = replace(
        ballot,
        candidates=tuple(ballot.candidates[index] for index in shown),
        shares=joins @ ballot.shares,
        picks=np.append(group_of, NO_PICK)[ballot.picks],
        position={answer: group_of[index] for answer, index in ballot.position.items()},
        named=frozenset(group_of),
    )
    support = joins @ verdict.support
    return Verdict(merged, support, group_of[leader], min(1.0, float(support[group_of[leader]])), entropy_of(support))
