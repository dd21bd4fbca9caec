"""What objects and tool calls share: answers that are JSON, and the staged vote on them."""

import json
import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from topla_lc._util import MAX_REPLY_CHARS, Bools, Floats
from topla_lc.data import Ballot, Record, Sample, Verdict, Votes
from topla_lc.errors import ToplaWarning
from topla_lc.tasks.base import Feature, Gold, Reading, Task, VotingRule
from topla_lc.tasks.objects.alignment import most_central
from topla_lc.tasks.objects.canonical import Respell, compared, tidied
from topla_lc.tasks.objects.paths import Path, leaves, without
from topla_lc.tasks.objects.reading import NoVote, spelled
from topla_lc.tasks.objects.signature import Signature
from topla_lc.tasks.text_scores import overlaps


class JsonTask(Task):
    """An answer is a JSON value that has passed its schema. A task serves one question, and remembers its answers."""

    __slots__ = ("_keys", "_shown")  # Not in `vars`, which identifies a task.
    plain_vote = "label-vote"
    counts_invalid = True
    unsupported_features: ClassVar[Mapping[Feature, str]] = {
        **Task.unsupported_features,
        "summary": "the summary method writes text, so it cannot be fitted on the {name} task",
    }

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        self._shown: dict[str, str] = {}

    @abstractmethod
    def _value_in(self, sample: Sample) -> Any:
        """Raises NoVote."""

    @abstractmethod
    def _canonical(self, answer: str, respell: Respell) -> dict[str, Any]:
        """With `respell` applied to each object that has a schema."""

    @abstractmethod
    def _gold_in(self, record: Record) -> Gold:
        """Raises NoVote."""

    @abstractmethod
    def former_outline(self) -> Mapping[str, str]:
        """Its outline in the ensembles that earlier releases saved."""

    def _kind(self, canonical: dict[str, Any]) -> Hashable:
        """What is voted on first."""
        return None

    def _spelled_without(self, canonical: dict[str, Any], paths: Collection[Path]) -> str:
        return spelled(without(canonical, paths))

    def _answer_in(self, sample: Sample) -> str:
        if sample.finish != "stop":  # After a cut, more calls or a correction may have been about to follow.
            raise NoVote("refusal" if sample.finish == "refusal" else "cut_off")
        if len(sample.text) + sum(len(call.arguments) for call in sample.tool_calls) > MAX_REPLY_CHARS // 2:
            raise NoVote("unreadable")
        return json.dumps(self._value_in(sample), ensure_ascii=False)

    def read(self, reply: str) -> str | None:
        return self.read_sample(Sample(reply)).answer

    def normalise(self, answer: str) -> str | None:
        return self.read_sample(Sample(answer, already_read=True)).answer

    def read_sample(self, sample: Sample) -> Reading:
        try:
            return Reading(self._answer_in(sample), None)
        except NoVote as no_vote:
            return Reading(None, no_vote.reason)

    def validation_error(self, sample: Sample) -> str | None:
        try:
            self._answer_in(sample)
        except NoVote as no_vote:
            return no_vote.problem
        return None

    @classmethod
    def read_golds(cls, rows: Sequence[tuple[Record, Any]]) -> Iterator[Gold]:
        for record, task in rows:
            try:
                yield task._gold_in(record)
            except NoVote as no_vote:
                raise record.error(f"the gold answer is not valid: {no_vote}") from None

    def key(self, answer: str) -> str:
        if answer not in self._keys:
            self._keys[answer] = spelled(self._canonical(answer, compared))
        return self._keys[answer]

    def verified_as(self, answer: str) -> str:
        return self.show_answer(answer)

    def show_answer(self, answer: str) -> str:
        if answer not in self._shown:
            self._shown[answer] = spelled(self._canonical(answer, tidied))
        return self._shown[answer]

    def choose_spelling(self, equal_answers: Sequence[str], shares: Mapping[str, float]) -> str:
        if len(equal_answers) == 1 or len(set(map(self.show_answer, equal_answers))) == 1:
            return equal_answers[0]
        shown = [json.loads(self.show_answer(answer)) for answer in equal_answers]
        return equal_answers[most_central(shown, [shares[answer] for answer in equal_answers])]

    def apply_rule(self, verdict: Verdict, rule: VotingRule) -> Verdict:
        """The confidence is the share of the vote that gave the very same value.

        Likeness only chooses among values and never adds to the confidence: two commands that differ in one word are
        alike, but they do not agree.
        """
        values = [json.loads(self.key(answer)) for answer in verdict.ballot.candidates]
        return verdict.led_by(self._leader(verdict.ballot, verdict.support, values))

    def _leader(self, ballot: Ballot, shares: Floats, objects: list[dict[str, Any]]) -> int:
        kinds = [self._kind(one) for one in objects]
        running = _best(_pooled(shares, kinds), np.ones(len(objects), dtype=bool))
        loose = _never_matching(objects, _texts_by_path(objects), ballot.shares * running[:, None])
        running = _best(_pooled(shares, [self._spelled_without(one, loose) for one in objects]), running)
        as_worded = _pooled(np.array(list(ballot.spellings.values())), list(map(self.show_answer, ballot.spellings)))
        running = _best(as_worded[list(map(list(ballot.spellings).index, ballot.candidates))], _best(shares, running))
        first = ballot.first_picked(running)
        peers = np.array([kind == kinds[first] for kind in kinds])
        if (running & peers).sum() == 1:
            return first
        texts = _texts_by_path([json.loads(self.show_answer(answer)) for answer in ballot.candidates])
        differing = (column for column in texts.values() if len(set(column)) > 1)
        centrality = sum((overlaps(column) @ (shares * peers) for column in differing), np.zeros(len(objects)))
        return ballot.first_picked(_best(centrality, running & peers))

    def _worded(self, answer: str) -> dict[str, Any]:
        return self._canonical(answer, partial(compared, with_free_text=True))

    def _agreement(
        self, answer: str, team: Sequence[Votes], parts: Mapping[str, Callable[[dict[str, Any]], Any]]
    ) -> dict[str, float]:
        """For each part, the share of the valid votes in which it is as in `answer`."""
        cast = [(one, 1 / len(votes.answers)) for votes in team for one in votes.answers if one is not None]
        values = {one: self._worded(one) for one in {answer, *dict(cast)}}
        shares, total = {}, sum(weight for _, weight in cast)
        for name, part in parts.items():
            said = {one: spelled(part(value)) for one, value in values.items()}
            shares[name] = sum(weight for one, weight in cast if said[one] == said[answer]) / total
        return shares


def gold_value(gold: dict[str, Any], read: Callable[[Any], Any], signature: Signature, record: Record) -> Any:
    """A recording may keep what its schema forbids, such as a null for a value that the document lacks."""
    try:
        return read(gold)
    except NoVote as no_vote:
        if not record.outputs or not signature.excuses(gold):
            raise
        note = f"the gold has a null or a text that no valid answer can match ({no_vote})"
        warnings.warn(str(record.error(note)), ToplaWarning, stacklevel=2)
        return gold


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
