"""Choosing a team for free text, where a reply is not right or wrong but more or less close."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from topla_lc._util.arrays import Bools
from topla_lc._util.progress import progress_bar
from topla_lc.data.ballot import count_votes
from topla_lc.decide.combiners.central import Central, overlaps
from topla_lc.decide.decider import Decider
from topla_lc.fitting.examples import Example
from topla_lc.fitting.proposals import Members, names
from topla_lc.fitting.prune.plurality import NO_ANSWER, RIGHT
from topla_lc.fitting.prune.search import TeamSearch
from topla_lc.fitting.recipe import EQUAL_WITHIN, Brief, Recipe
from topla_lc.tasks.text_scores import content_words, f1

NAME = "most central reply"
_DIVERSE_TEAMS_TRIED = 10
_LARGEST_GROWN_TEAM = 10


def reference_of(example: Example, team: Sequence[str]) -> str:
    """Of the accepted spellings, the one that the replies come closest to. Any of them would score the same."""
    if len(example.gold) == 1:
        return example.gold[0]
    replies = [f" {' '.join(content_words(a))} " for votes in example.votes_of(team) for a in votes.answers if a]

    def closeness(spelling: str) -> tuple[float, int]:
        words = content_words(spelling)
        whole = sum(f" {' '.join(words)} " in reply for reply in replies)
        partly = sum(f" {word} " in reply for word in words for reply in replies) / len(words)
        return whole + partly, len(words) if whole else 0

    return max(example.gold, key=closeness)


class TextPool:
    """The pool's replies on some rows, compared with each other and with the references once for all teams."""

    def __init__(self, examples: Sequence[Example], pool: Sequence[str]) -> None:
        self._examples, self.pool = examples, pool
        self._rows = []
        for example in examples:
            ballot = count_votes(example.task, example.ballot_votes(pool))
            if ballot.candidates:
                scores = np.array([f1(reply, example.gold) for reply in ballot.candidates])
                self._rows.append((example, ballot, overlaps(ballot.candidates) @ ballot.shares, scores))
        self._known: dict[Members, float] = {}

    def f1(self, members: Members) -> float:
        """The mean F1 of these members' most central reply, when they stand `in_order`."""
        members = self.in_order(members)
        if members not in self._known:
            total, columns = 0.0, list(members)
            for _, ballot, support, scores in self._rows:
                is_theirs = ballot.shares[:, columns].any(axis=1)
                if is_theirs.any():
                    theirs = replace(ballot, picks=ballot.picks[columns])
                    total += scores[theirs.winner(support[:, columns].sum(axis=1) * is_theirs)]
            self._known[members] = total / len(self._examples)
        return self._known[members]

    def in_order(self, members: Members) -> Members:
        """The best first, as a tie goes to the earliest member, and two replies always tie."""
        return members if len(members) == 1 else tuple(sorted(members, key=lambda one: (-self.f1((one,)), one)))

    def best_member(self) -> str:
        return self.pool[max(range(len(self.pool)), key=lambda member: self.f1((member,)))]

    @cached_property
    def missed_unigrams(self) -> Bools:
        """(the references' words, members): whether the member's most central sample lacks the word."""
        said = {}
        for example, ballot, support, _ in self._rows:
            picks = (support.round(9) * (ballot.shares > 0)).argmax(axis=0)
            words = [*(set(content_words(reply)) for reply in ballot.candidates), set()]
            said[example] = [words[pick] for pick in np.where(ballot.picks >= 0, picks, -1)]
        return np.array(
            [
                [word not in words for words in said.get(example) or [set()] * len(self.pool)]
                for example in self._examples
                for word in dict.fromkeys(content_words(reference_of(example, self.pool)))
            ]
        )

    def listed(self, teams: Sequence[Members], brief: Brief) -> list[dict[str, Any]]:
        """With the central reply's F1 for accuracy and score."""
        lines = ((names(self.in_order(team), brief), self.f1(team), self.f1(team)) for team in teams)
        return brief.listing(lines, self.missed_unigrams)

    def most_diverse(self, brief: Brief, top: int) -> list[Members]:
        answers = np.where(self.missed_unigrams, NO_ANSWER, RIGHT)
        search = TeamSearch(answers, brief.max_models, brief.min_models, diversity_weight=1.0)
        with progress_bar("Pruning", None, brief.progress) as step:
            return [team.members for team in search.best(top, brief.seed, step)]


def diverse_teams(examples: Sequence[Example], brief: Brief, top: int) -> list[dict[str, Any]]:
    """The paper's ranking for text: by focal diversity alone."""
    pool = TextPool(examples, brief.pool)
    return [team | {"score": team["diversity"]} for team in pool.listed(pool.most_diverse(brief, top), brief)]


def central_recipe(teams: Sequence[Any], notes: Sequence[str]) -> Recipe:
    team = tuple(teams[0]["models"])
    return Recipe(team, NAME, lambda _: Decider(team, Central()), teams, notes)


def text_recipe(examples: Sequence[Example], brief: Brief) -> Recipe:
    """The cheapest team whose central reply is as good as any. Nothing is trained, so no folds are needed."""
    pool, everyone = TextPool(examples, brief.pool), tuple(range(len(brief.pool)))
    largest = min(brief.max_models or len(everyone), len(everyone))
    cheapest = sorted(everyone, key=lambda member: brief.prices[brief.pool[member]])[: brief.min_models]
    tried = [*((member,) for member in everyone), tuple(sorted(cheapest)), everyone]
    grown: Members = ()
    while len(grown) < min(largest, max(_LARGEST_GROWN_TEAM, brief.min_models)):
        grown = max((tuple(sorted((*grown, member))) for member in everyone if member not in grown), key=pool.f1)
        tried.append(grown)
    if largest > 1:
        tried += pool.most_diverse(brief, _DIVERSE_TEAMS_TRIED)
    allowed = sorted(
        (team for team in dict.fromkeys(tried) if brief.allows(names(team, brief))), key=pool.f1, reverse=True
    )
    if not allowed:
        raise brief.too_dear()
    equals = (team for team in allowed if pool.f1(team) >= pool.f1(allowed[0]) - EQUAL_WITHIN)
    chosen = min(equals, key=lambda team: (brief.price_of(names(team, brief)), len(team)))
    teams = pool.listed([chosen, *(team for team in allowed if team != chosen)], brief)
    return central_recipe(teams, brief.notes_on(teams[0]["models"]))
