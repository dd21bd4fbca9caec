"""The best teams by the paper's score: all of them for a small pool, a genetic search for a large one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations
from math import comb

import numpy as np
from numpy.typing import NDArray

from topla_lc._util import Bools, Floats
from topla_lc.fitting.prune.criteria import RIGHT, FocalDiversity, PluralityAccuracy

DIVERSITY_WEIGHT = 0.6
_MOST_TEAMS_FOR_EXACT = 2**20
_POPULATION = 128
_SURVIVORS = 32
_FLAT_GENERATIONS = 100
_BATCH = 256


@dataclass(frozen=True)
class RankedTeam:
    members: tuple[int, ...]
    diversity: float
    accuracy: float
    score: float

    @property
    def rank(self) -> tuple[float, int, tuple[int, ...]]:
        """Sorts the best first, and the smaller among equals."""
        return -round(self.score, 12), len(self.members), self.members


class TeamSearch:
    """Searches teams of `smallest` to `largest` members. `answers` is as for PluralityAccuracy."""

    def __init__(
        self,
        answers: NDArray[np.intp],
        largest: int | None = None,
        smallest: int = 2,
        diversity_weight: float = DIVERSITY_WEIGHT,
    ) -> None:
        self._weight = diversity_weight
        self._pool = answers.shape[1]
        self._sizes = range(max(2, smallest), min(largest or self._pool, self._pool) + 1)
        self._diversity = FocalDiversity(answers != RIGHT)
        self._accuracy = PluralityAccuracy(answers)

    def best(self, top: int, seed: int, on_step: Callable[[], None] = lambda: None) -> list[RankedTeam]:
        if sum(comb(self._pool, size) for size in self._sizes) <= _MOST_TEAMS_FOR_EXACT:
            return self.exact(top, on_step)
        return self.genetic(top, seed, on_step)

    def exact(self, top: int, on_step: Callable[[], None] = lambda: None) -> list[RankedTeam]:
        """The true best. Accuracy is computed only for teams whose upper bound reaches those found so far."""
        best: list[RankedTeam] = []
        for teams in self._all_teams():
            diversity = self._diversity(teams)
            to_beat = best[-1].score - 1e-9 if len(best) == top else -1.0
            hopeful = self._score(diversity, self._accuracy.ceiling) >= to_beat
            hopeful[hopeful] = self._score(diversity[hopeful], self._accuracy.at_most(teams[hopeful])) >= to_beat
            if hopeful.any():
                best = sorted(best + self._scored(teams[hopeful]), key=lambda team: team.rank)[:top]
            on_step()
        return best

    def genetic(self, top: int, seed: int, on_step: Callable[[], None] = lambda: None) -> list[RankedTeam]:
        """The best that selection, crossover and mutation find before 100 generations bring nothing better."""
        rng = np.random.default_rng(seed)
        seen: dict[bytes, RankedTeam] = {}
        # Sizes are spread by their logarithm: coin flips would start every team at half the pool.
        sizes = np.exp(rng.uniform(np.log(2), np.log(self._sizes[-1]), (_POPULATION, 1)))
        population = self._made_legal(rng.random((_POPULATION, self._pool)) < sizes / self._pool, rng)
        record, flat = -1.0, 0
        while flat < _FLAT_GENERATIONS:
            distinct = {team.tobytes(): team for team in population}
            if new := [key for key in distinct if key not in seen]:
                seen.update(zip(new, self._scored(np.array([distinct[key] for key in new])), strict=True))
            fittest = sorted(distinct, key=lambda key: seen[key].rank)[:_SURVIVORS]
            leader = seen[fittest[0]].score
            record, flat = (leader, 0) if leader > record + 1e-12 else (record, flat + 1)
            parents = np.array([distinct[key] for key in fittest])
            population = np.concatenate([parents, self._offspring(parents, rng)])
            on_step()
        return sorted(seen.values(), key=lambda team: team.rank)[:top]

    def _offspring(self, parents: Bools, rng: np.random.Generator) -> Bools:
        shape = (_POPULATION - _SURVIVORS, self._pool)
        mothers, fathers = parents[rng.integers(len(parents), size=(2, shape[0]))]
        children = np.where(rng.random(shape) < 0.5, mothers, fathers)
        # On average half a member leaves and half a member joins, whatever the team's size.
        size = children.sum(axis=1, keepdims=True)
        flips = rng.random(shape) < 0.5 / np.maximum(np.where(children, size, self._pool - size), 1)
        return self._made_legal(children ^ flips, rng)

    def _made_legal(self, teams: Bools, rng: np.random.Generator) -> Bools:
        """Adds or drops members at random where a team is too small or too large."""
        size = teams.sum(axis=1, keepdims=True).clip(self._sizes[0], self._sizes[-1])
        place_in_line = np.argsort(np.argsort(rng.random(teams.shape) - teams, axis=1), axis=1)
        return np.asarray(place_in_line < size)

    def _all_teams(self) -> Iterator[Bools]:
        for size in self._sizes:
            members = np.fromiter(chain.from_iterable(combinations(range(self._pool), size)), np.uint8)
            rows = members.reshape(-1, size)
            for start in range(0, len(rows), _BATCH):
                batch = rows[start : start + _BATCH]
                teams = np.zeros((len(batch), self._pool), dtype=bool)
                np.put_along_axis(teams, batch, True, axis=1)
                yield teams

    def _scored(self, teams: Bools) -> list[RankedTeam]:
        diversity, accuracy = self._diversity(teams), self._accuracy(teams)
        figures = np.stack([diversity, accuracy, self._score(diversity, accuracy)], axis=1).tolist()
        return [
            RankedTeam(tuple(np.flatnonzero(team).tolist()), *own) for team, own in zip(teams, figures, strict=True)
        ]

    def _score(self, diversity: Floats, accuracy: Floats | float) -> Floats:
        return np.asarray(self._weight * diversity + (1 - self._weight) * accuracy)
