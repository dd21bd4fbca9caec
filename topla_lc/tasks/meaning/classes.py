"""Finds the classes of answers that entail each other, from as few verdicts as it can."""

from collections.abc import Callable, Sequence
from itertools import combinations, product

from topla_lc.tasks.meaning.judge import Pair
from topla_lc.tasks.meaning.wording import Wording, clash, jaccard, look_alike

Ask = Callable[[Sequence[Pair]], Sequence[float | None]]
Arrow = tuple[int, int]
"""The positions of a premise and of a hypothesis."""

ENTAILED = 0.5
# Half of the ordered pairs is too few to join a handful of answers: two need both of theirs.
SMALLEST_BUDGET = 12
VERDICTS_PER_ANSWER = 10


class Classes:
    """Connected components of two-way entailment, grown along the likeliest links first, as in Kruskal's algorithm.

    Two classes are compared through their most alike answers, not through all of them. They never join if any two of
    their answers clash or were told apart by the judge.

    Attributes:
        first: For each answer, the position of the first in its class.
        chances: The verdicts that were asked for.
    """

    def __init__(self, answers: Sequence[Wording], ask: Ask, unlike_pairs: int) -> None:
        self.answers = answers
        self.first = list(range(len(answers)))
        self.chances: dict[Arrow, float | None] = {}
        self._members = {at: [at] for at in self.first}
        pairs = list(combinations(self.first, 2))
        self._apart = {pair for pair in pairs if clash(answers[pair[0]], answers[pair[1]])}
        self._closeness = {
            (i, j): (look_alike(answers[i], answers[j]), jaccard(answers[i], answers[j])) for i, j in pairs
        }
        # Among equals the earliest answers come first, as frequent answers tend to appear early.
        ranked = sorted(set(pairs) - self._apart, key=lambda p: (*(-x for x in self._closeness[p]), p[1], p[0]))
        self._links = ranked[: sum(map(self._is_alike, ranked)) + unlike_pairs]
        budget = max(SMALLEST_BUDGET, min(len(pairs), VERDICTS_PER_ANSWER * len(answers)))
        while arrows := self._next_round()[: budget - len(self.chances)]:
            self._record(arrows, ask([(answers[i].text, answers[j].text) for i, j in arrows]))

    def _is_alike(self, link: Arrow) -> bool:
        return self._closeness[link][0]

    def _next_round(self) -> list[Arrow]:
        """Joins what the verdicts so far allow, and returns the verdicts to ask for next."""
        while joined := next((link for link in self._open_links() if not self._missing(link)), None):
            self._join(joined)
        arrows: list[Arrow] = []
        busy: set[int] = set()
        for link in self._open_links():
            ends = {self.first[at] for at in link}
            # An alike link will probably join its ends, which makes some of their other links needless.
            if not ends & busy:
                arrows.append(self._missing(link)[0])
                if self._is_alike(link):
                    busy |= ends
        return arrows

    def _open_links(self) -> list[Arrow]:
        """The best link between each two classes that may still join."""
        closed = {frozenset((self.first[i], self.first[j])) for i, j in self._apart}
        best: dict[frozenset[int], Arrow] = {}
        for i, j in self._links:
            ends = frozenset((self.first[i], self.first[j]))
            if len(ends) == 2 and ends not in closed:
                best.setdefault(ends, (i, j))
        self._links = list(best.values())
        return self._links

    def _missing(self, link: Arrow) -> list[Arrow]:
        """The verdicts that joining its two classes still needs, the one likeliest to fail first."""
        short, long = self._by_length(link)
        needed = [(short, long), (long, short)]
        # The link's ends may be vague, so the rest of each class must agree too: "Bush" must not join two Bushes.
        rests = [[at for at in self._members[self.first[end]] if at != end] or [end] for end in link]
        farthest = min(product(*rests), key=lambda pair: self._closeness[min(pair), max(pair)])
        short, long = self._by_length(farthest)
        return [arrow for arrow in [*needed, (long, short)] if arrow not in self.chances]

    def _by_length(self, pair: Sequence[int]) -> list[int]:
        return sorted(pair, key=lambda at: (len(self.answers[at].text), self.answers[at].text))

    def _record(self, arrows: Sequence[Arrow], chances: Sequence[float | None]) -> None:
        for arrow, chance in zip(arrows, chances, strict=True):
            self.chances[arrow] = chance
            if chance is None or chance < ENTAILED:
                self._apart.add(arrow)

    def _join(self, link: Arrow) -> None:
        kept, gone = sorted(self.first[at] for at in link)
        for at in self._members.pop(gone):
            self.first[at] = kept
            self._members[kept].append(at)
