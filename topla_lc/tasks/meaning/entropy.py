"""The uncertainty of a vote, over spellings and over meanings. benchmarks/semantic_entropy.py compares the scores."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc.tasks.meaning.wording import Wording, clash, likeness

# A high power makes the similarity of answers that share only a word or two negligible.
_LIKENESS_POWER = 4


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
    """The mean of the min-entropies over spellings and over meanings: a model that is sure also repeats its words."""
    return (min_entropy(shares, np.eye(len(shares))) + min_entropy(shares, similarity)) / 2
