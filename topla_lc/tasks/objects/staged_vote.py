"""The vote on whole JSON values: first on their kind, then on what members can agree on, and last on the rest."""

import json
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from topla_lc._util import Bools, Floats
from topla_lc.data import Ballot, Verdict
from topla_lc.tasks.counting import Counting, VotingRule
from topla_lc.tasks.objects.json_task import J
from topla_lc.tasks.objects.paths import Path, leaves, without
from topla_lc.tasks.objects.reading import spelled
from topla_lc.tasks.text_scores import overlaps


class JsonCounting(Counting[J]):
    plain_vote = "label-vote"
    counts_invalid = True

    def _kind(self, canonical: dict[str, Any]) -> Hashable:
        """What is voted on first."""
        return None

    def _spelled_without(self, canonical: dict[str, Any], paths: Collection[Path]) -> str:
        return spelled(without(canonical, paths))

    def choose_spelling(self, equal_answers: Sequence[str], shares: Mapping[str, float]) -> str:
        if len(equal_answers) == 1 or len(set(map(self.task.show_answer, equal_answers))) == 1:
            return equal_answers[0]
        shown = [json.loads(self.task.show_answer(answer)) for answer in equal_answers]
        return equal_answers[most_central(shown, [shares[answer] for answer in equal_answers])]

    def apply_rule(self, verdict: Verdict, rule: VotingRule) -> Verdict:
        """The confidence is the share of the vote that gave the very same value.

        Likeness only chooses among values and never adds to the confidence: two commands that differ in one word are
        alike, but they do not agree.
        """
        values = [json.loads(self.task.key(answer)) for answer in verdict.ballot.candidates]
        return verdict.led_by(self._leader(verdict.ballot, verdict.support, values))

    def _leader(self, ballot: Ballot, shares: Floats, objects: list[dict[str, Any]]) -> int:
        kinds = [self._kind(one) for one in objects]
        running = _best(_pooled(shares, kinds), np.ones(len(objects), dtype=bool))
        loose = _never_matching(objects, _texts_by_path(objects), ballot.shares * running[:, None])
        running = _best(_pooled(shares, [self._spelled_without(one, loose) for one in objects]), running)
        as_worded = _pooled(ballot.spellings.values(), list(map(self.task.show_answer, ballot.spellings)))
        running = _best(as_worded[list(map(list(ballot.spellings).index, ballot.candidates))], _best(shares, running))
        first = ballot.first_picked(running)
        peers = np.array([kind == kinds[first] for kind in kinds])
        if (running & peers).sum() == 1:
            return first
        texts = _texts_by_path([json.loads(self.task.show_answer(answer)) for answer in ballot.candidates])
        differing = (column for column in texts.values() if len(set(column)) > 1)
        centrality = sum((overlaps(column) @ (shares * peers) for column in differing), np.zeros(len(objects)))
        return ballot.first_picked(_best(centrality, running & peers))


def most_central(values: Sequence[Any], weights: Sequence[float], by_words: bool = True) -> int:
    """The position of the value with the most weight. Among equals, that of the one whose words are most like all."""
    texts = list(map(spelled, values))
    is_top = _best(_pooled(weights, texts) * np.sign(weights), np.ones(len(values), dtype=bool))
    if by_words and len(set(compress(texts, is_top))) > 1:
        words = ["\n".join(str(leaf) for _, leaf in leaves(value)) for value in values]
        return int(np.where(is_top, (overlaps(words) @ weights).round(9), -1).argmax())
    return int(is_top.argmax())


def _pooled(shares: Iterable[float], keys: Sequence[Hashable]) -> Floats:
    """(candidates,): the share of all those with the same key."""
    totals: dict[Hashable, float] = {}
    for key, share in zip(keys, shares, strict=True):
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
