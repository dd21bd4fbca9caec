"""The vote on JSON objects, whether they are tool calls or structured output."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from topla_lc._util.arrays import Bools, Floats
from topla_lc._util.limits import MAX_REPLY_CHARS
from topla_lc.data.ballot import Ballot
from topla_lc.data.samples import Output, Sample
from topla_lc.decide.combiners.base import Verdict, entropy_of
from topla_lc.decide.combiners.central import overlaps
from topla_lc.decide.combiners.vote import PlainVote
from topla_lc.decide.decider import Decider
from topla_lc.pipeline.decision import Decision, decide
from topla_lc.tasks import Task
from topla_lc.tasks.objects.canonical import Path, leaves, spelled, without


class NoVote(Exception):
    """A reply casts no vote. The message is the reason, as the decision counts it."""


@dataclass(frozen=True)
class Proposal:
    """What one reply stands for."""

    canonical: dict[str, Any]
    given: Any
    """As the member gave it."""


@dataclass(frozen=True)
class Outcome:
    decision: Decision
    leader: Proposal | None
    """The top proposal, also where a threshold holds it back."""
    proposals: list[Proposal]


class Spelled(Task):
    """An answer is a JSON object in its canonical spelling."""

    def read(self, reply: str) -> str | None:
        return reply if reply.startswith("{") else None

    def normalise(self, answer: str) -> str | None:
        return self.read(answer)


class ObjectVote(PlainVote):
    """Elects one of the objects. Its confidence is the share of the vote that gave the very same one.

    Likeness only chooses among objects and never adds to the confidence: two commands that differ in one word are
    alike, but they do not agree.

    Args:
        free_text: Paths at which any wording counts as agreement.
    """

    def __init__(self, free_text: Collection[Path] = ()) -> None:
        self._free_text = frozenset(free_text)

    def verdict(self, task: Task, ballot: Ballot) -> Verdict:
        shares, objects = self.support(ballot), [json.loads(candidate) for candidate in ballot.candidates]
        leader = self._leader(ballot, shares, objects)
        agreeing = [self._spelled_without(one, self._free_text) for one in objects]
        merged, leader_of_merged = _merged(ballot, agreeing, leader)
        support = self.support(merged)
        details = {"leader": ballot.candidates[leader]}
        confidence = min(1.0, float(support[leader_of_merged]))
        return Verdict(merged, support, leader_of_merged, confidence, entropy_of(support), details=details)

    def _kind(self, one: dict[str, Any]) -> Hashable:
        """What is voted on first."""
        return None

    def _spelled_without(self, one: dict[str, Any], paths: Collection[Path]) -> str:
        return spelled(without(one, paths))

    def _leader(self, ballot: Ballot, shares: Floats, objects: list[dict[str, Any]]) -> int:
        kinds = [self._kind(one) for one in objects]
        texts = _texts_by_path(objects)
        running = _best(_pooled(shares, kinds), np.ones(len(objects), dtype=bool))
        loose = self._free_text | _never_matching(objects, texts, ballot.shares * running[:, None])
        running = _best(_pooled(shares, [self._spelled_without(one, loose) for one in objects]), running)
        running = _best(shares, running)
        first = ballot.winner(running.astype(float))
        peers = np.array([kind == kinds[first] for kind in kinds])
        if (running & peers).sum() == 1:
            return first
        centrality = sum((overlaps(column) @ (shares * peers) for column in texts.values()), np.zeros(len(objects)))
        return ballot.winner(_best(centrality, running & peers).astype(float))


class CallVote(ObjectVote):
    """An object maps each tool that is called to the arguments of its calls. The tools are voted on first."""

    def _kind(self, one: dict[str, Any]) -> Hashable:
        return frozenset(one)

    def _spelled_without(self, one: dict[str, Any], paths: Collection[Path]) -> str:
        return spelled({tool: sorted(calls, key=spelled) for tool, calls in without(one, paths).items()})


def plain_decider(decider: Decider, vote: ObjectVote) -> Decider:
    """Weights and calibration were learned on the task's answers, so only the quorum and the thresholds carry over."""
    return Decider(team=decider.team, combiner=vote, quorum=decider.quorum, abstention=decider.abstention)


def elect(
    decider: Decider, vote: ObjectVote, outputs: Mapping[str, Output], read: Callable[[Sample], Proposal]
) -> Outcome:
    """The decision's sample is the winning reply as it came. `read` raises NoVote."""
    cast: dict[str, tuple[Sample, Proposal]] = {}
    reasons: dict[str, Counter[str]] = {name: Counter() for name in decider.team}

    def as_vote(name: str, sample: Sample) -> Sample:
        try:
            proposal, text = _read_and_spell(sample, read)
            cast.setdefault(text, (sample, proposal))
        except NoVote as reason:
            reasons[name][str(reason)] += 1
            text = ""
        return Sample(text, already_read=True, usage=sample.usage)

    votes = {name: replace(one, samples=[as_vote(name, s) for s in one.samples]) for name, one in outputs.items()}
    decision = decide(plain_decider(decider, vote), Spelled(), votes)
    for name, member in decision.json["members"].items():
        member["unreadable_because"] = dict(reasons[name])
    sample, leader = cast.get(decision.json.pop("leader", ""), (None, None))
    winning = None if decision.sample is None else sample
    return Outcome(replace(decision, sample=winning), leader, [proposal for _, proposal in cast.values()])


def agreement(decision: Mapping[str, Any], part: Callable[[dict[str, Any]], Any], winner: dict[str, Any]) -> float:
    """The share of the vote in which `part` is as in `winner`."""
    wanted = spelled(part(winner))
    votes = [
        (spelled(part(json.loads(answer))) == wanted, 1 / len(member["answers"]))
        for member in decision["members"].values()
        for answer in member["answers"]
        if answer is not None
    ]
    return sum(weight for agrees, weight in votes if agrees) / sum(weight for _, weight in votes)


def _read_and_spell(sample: Sample, read: Callable[[Sample], Proposal]) -> tuple[Proposal, str]:
    if sample.finish == "refusal":
        raise NoVote("refusal")
    if sample.finish == "length":  # More calls, or a correction, may have been about to follow.
        raise NoVote("cut_off")
    if len(sample.text) + sum(len(call.arguments) for call in sample.tool_calls) > MAX_REPLY_CHARS // 2:
        raise NoVote("unreadable")
    proposal = read(sample)
    return proposal, spelled(proposal.canonical)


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


def _merged(ballot: Ballot, keys: Sequence[str], leader: int) -> tuple[Ballot, int]:
    """Candidates with equal keys become one. The leader stands for its own group."""
    groups = {key: group for group, key in enumerate(dict.fromkeys(keys))}
    group_of = [groups[key] for key in keys]
    shown = [leader if group == group_of[leader] else group_of.index(group) for group in groups.values()]
    shares = np.zeros((len(groups), ballot.shares.shape[1]))
    np.add.at(shares, group_of, ballot.shares)
    merged = replace(
        ballot,
        candidates=tuple(ballot.candidates[index] for index in shown),
        shares=shares,
        picks=np.array([-1 if pick < 0 else group_of[pick] for pick in ballot.picks.tolist()]),
        position={answer: group_of[index] for answer, index in ballot.position.items()},
        named=frozenset(group_of),
    )
    return merged, group_of[leader]
