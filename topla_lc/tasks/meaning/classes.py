"""Finds the classes of answers that entail each other, from as few verdicts as it can, and their entropy."""

from collections.abc import Callable, Sequence
from itertools import combinations, product

import numpy as np

from topla_lc._util import Floats
from topla_lc.tasks.meaning.judge import Pair
from topla_lc.tasks.meaning.wording import Wording, clash, jaccard, likeness, look_alike

Ask = Callable[[Sequence[Pair]], Sequence[float | None]]
Arrow = tuple[int, int]
"""The positions of a premise and of a hypothesis."""

ENTAILED = 0.5
# The budget is half of the ordered pairs. That is too little for a few answers, as each join needs both directions.
SMALLEST_BUDGET = 12
VERDICTS_PER_ANSWER = 10
# A high power makes the similarity of answers that share only a word or two negligible.
_LIKENESS_POWER = 4


class Classes:
    """Connected components of two-way entailment, grown along the likeliest links first, as in Kruskal's algorithm.

    Two classes are compared through their most alike answers, not through all of them. They never join if any two of
    their answers clash or were told apart by the judge.

    Attributes:
        first: For each answer, the position of the first in its class.
    """

    def __init__(self, answers: Sequence[Wording], ask: Ask, unlike_pairs: int) -> None:
        self.answers = answers
        self.first = list(range(len(answers)))
        self._asked: set[Arrow] = set()
        self._members = {at: [at] for at in self.first}
        pairs = list(combinations(self.first, 2))
        self._apart = {pair for pair in pairs if clash(answers[pair[0]], answers[pair[1]])}
        self._alike = {(i, j) for i, j in pairs if look_alike(answers[i], answers[j])}
        self._closeness = {(i, j): ((i, j) in self._alike, jaccard(answers[i], answers[j])) for i, j in pairs}
        # Ties go to the earliest answers, because frequent answers tend to appear early.
        ranked = sorted(set(pairs) - self._apart, key=lambda p: (*(-x for x in self._closeness[p]), p[1], p[0]))
        self._links = ranked[: len(self._alike - self._apart) + unlike_pairs]
        budget = max(SMALLEST_BUDGET, min(len(pairs), VERDICTS_PER_ANSWER * len(answers)))
        while arrows := self._next_round()[: budget - len(self._asked)]:
            chances = ask([(answers[i].text, answers[j].text) for i, j in arrows])
            self._asked.update(arrows)
            self._apart.update(arrow for arrow, chance in zip(arrows, chances, strict=True) if (chance or 0) < ENTAILED)

    def _next_round(self) -> list[Arrow]:
        """Joins what the verdicts so far allow, and returns the verdicts to ask for next."""
        while joined := next((link for link in self._open_links() if not self._missing(link)), None):
            self._join(joined)
        arrows: list[Arrow] = []
        busy: set[int] = set()
        for link in self._open_links():
            ends = {self.first[at] for at in link}
            # Similar answers will probably be joined, so their other links wait until the next round.
            if not ends & busy:
                arrows.append(self._missing(link)[0])
                if link in self._alike:
                    busy |= ends
        return arrows

    def _open_links(self) -> list[Arrow]:
        """For each pair of classes that may still be joined, the link between their most similar answers."""
        closed = {frozenset((self.first[i], self.first[j])) for i, j in self._apart}
        best: dict[frozenset[int], Arrow] = {}
        for i, j in self._links:
            ends = frozenset((self.first[i], self.first[j]))
            if len(ends) == 2 and ends not in closed:
                best.setdefault(ends, (i, j))
        self._links = list(best.values())
        return self._links

    def _missing(self, link: Arrow) -> list[Arrow]:
        """The verdicts still needed to join the link's two classes, starting with the one most likely to fail."""
        short, long = self._by_length(link)
        needed = [(short, long), (long, short)]
        # The other answers must agree too, or a vague "Bush" would join "George Bush" with "Kate Bush".
        rests = [[at for at in self._members[self.first[end]] if at != end] or [end] for end in link]
        farthest = min(product(*rests), key=lambda pair: self._closeness[min(pair), max(pair)])
        short, long = self._by_length(farthest)
        return [arrow for arrow in [*needed, (long, short)] if arrow not in self._asked]

    def _by_length(self, pair: Sequence[int]) -> list[int]:
        return sorted(pair, key=lambda at: (len(self.answers[at].text), self.answers[at].text))

    def _join(self, link: Arrow) -> None:
        kept, gone = sorted(self.first[at] for at in link)
        for at in self._members.pop(gone):
            self.first[at] = kept
            self._members[kept].append(at)


def similarities(answers: Sequence[Wording], first: Sequence[int]) -> Floats:
    """A matrix (answers, answers): 1 within a class, 0 for answers that clash, and otherwise their word overlap."""
    similarity = np.equal.outer(first, first).astype(np.float64)
    for i, j in combinations(range(len(answers)), 2):
        if first[i] != first[j] and not clash(answers[i], answers[j]):
            similarity[i, j] = similarity[j, i] = likeness(answers[i], answers[j]) ** _LIKENESS_POWER
    return similarity


def min_entropy(shares: Floats, similarity: Floats) -> float:
    """-log max_i sum_j K_ij p_j over the answers with votes, for shares p (answers,) that sum to 1.

    Where K marks classes, it is minus the log of the largest class's share. Unlike Shannon's entropy, it does not
    grow with the number of different answers among the other votes.
    """
    return max(0.0, float(-np.log((similarity @ shares)[shares > 0].max())))


def blended_entropy(shares: Floats, similarity: Floats) -> float:
    """The mean of the min-entropies over spellings and over meanings: a model that is sure also repeats its words.

    benchmarks/semantic_entropy.py compares it with other scores.
    """
    return (min_entropy(shares, np.eye(len(shares))) + min_entropy(shares, similarity)) / 2
