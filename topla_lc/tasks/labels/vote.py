"""From a ballot of sampled sets of topics to the verdict of an aggregation rule."""

import json
from dataclasses import replace
from functools import lru_cache
from math import log
from typing import Any

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot import NO_PICK, Ballot
from topla_lc.data.verdict import Verdict, entropy_of
from topla_lc.tasks.labels.aggregation import SEVERAL_MODES, Aggregate, Rule, Tally, Topics, frequencies, regrouped


@lru_cache(maxsize=4096)
def encoded(topics: Topics) -> str:
    return json.dumps(sorted(topics), ensure_ascii=False)


@lru_cache(maxsize=4096)
def decoded(answer: str) -> Topics:
    return frozenset(json.loads(answer))


def tally_of(ballot: Ballot, support: Floats) -> Tally:
    return dict(zip(map(decoded, ballot.candidates), support.tolist(), strict=True))


def aggregated(sampled: Verdict, rule: Rule, topic_count: int) -> Verdict:
    tally = tally_of(sampled.ballot, sampled.support)
    aggregate = rule.aggregate(tally)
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
    return Verdict(ballot, support, leader, min(1.0, float(support[leader])), entropy, aggregate.objection, details)


def _regrouped_vote(sampled: Verdict, tally: Tally, aggregate: Aggregate, rule: Rule) -> tuple[Ballot, Floats]:
    """The same votes, cast for the answers that the rule makes of the sampled sets."""
    ballot, answers = sampled.ballot, list(regrouped(tally, aggregate.counts_for))
    parts = np.array([[aggregate.counts_for(topics).get(answer, 0.0) for topics in tally] for answer in answers])
    main = parts.argmax(axis=0)
    merged = replace(
        ballot,
        candidates=tuple(map(encoded, answers)),
        shares=parts @ ballot.shares,
        picks=np.where(ballot.picks == NO_PICK, NO_PICK, main[ballot.picks]),
        position={answer: int(main[place]) for answer, place in ballot.position.items()},
        named=frozenset(map(answers.index, tally) if rule.selects_topics else range(len(answers))),
    )
    return merged, parts @ sampled.support
