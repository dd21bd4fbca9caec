from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests import literal
from topla_lc.fitting.prune.criteria import FocalDiversity, PluralityAccuracy
from topla_lc.fitting.prune.search import TeamSearch

answer_tables = arrays(np.intp, st.tuples(st.integers(1, 12), st.integers(2, 5)), elements=st.integers(-1, 3))


def all_teams(pool):
    teams = [team for size in range(2, pool + 1) for team in combinations(range(pool), size)]
    return teams, np.array([[member in team for member in range(pool)] for team in teams])


def pool_of(members, seed, questions=300):
    rng = np.random.default_rng(seed)
    is_right = rng.normal(size=(questions, 1)) + rng.normal(size=(questions, members)) < rng.normal(size=members)
    return np.where(is_right, 0, rng.choice([-1, 1, 1, 2, 3], size=is_right.shape))


def test_a_team_worked_by_hand():
    # Member 0 fails with j = 1, 2, 3: P(1) = 2/3, P(2) = 4/9, rho = 1/3. Member 1 with j = 2, 3: P(1) = 5/6,
    # P(2) = 2/3, rho = 1/5. Member 2 only with j = 3: rho = 0.
    failures = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 0, 0]], dtype=bool)
    assert FocalDiversity(failures)(np.ones((1, 3), bool)) == pytest.approx([(1 / 3 + 1 / 5) / 3])


@given(answer_tables)
def test_diversity_and_accuracy_equal_their_definitions(answers):
    teams, masks = all_teams(answers.shape[1])
    accuracy = PluralityAccuracy(answers)
    assert FocalDiversity(answers != 0)(masks) == pytest.approx(
        [literal.focal_diversity(answers != 0, t) for t in teams]
    )
    assert accuracy(masks) == pytest.approx([literal.plurality_accuracy(answers, team) for team in teams])
    assert (accuracy(masks) <= accuracy.at_most(masks) + 1e-12).all()
    assert (accuracy.at_most(masks) <= accuracy.ceiling + 1e-12).all()


@pytest.mark.parametrize(("seed", "largest"), [(0, None), (1, None), (2, 3)])
def test_the_exact_search_skips_no_better_team(seed, largest):
    answers = pool_of(7, seed, questions=80)
    scores = {
        team: 0.6 * literal.focal_diversity(answers != 0, team) + 0.4 * literal.plurality_accuracy(answers, team)
        for team in all_teams(7)[0]
        if len(team) <= (largest or 7)
    }
    found = TeamSearch(answers, largest).exact(top=4)
    assert [team.members for team in found] == sorted(scores, key=scores.get, reverse=True)[:4]
    assert [team.score for team in found] == pytest.approx(sorted(scores.values(), reverse=True)[:4])


@pytest.mark.parametrize("seed", range(3))
def test_the_genetic_search_reaches_the_optimum(seed):
    search = TeamSearch(pool_of(13, seed))
    assert search.genetic(1, seed)[0].score >= 0.99 * search.exact(1)[0].score


def test_a_large_pool_is_searched_repeatably_within_the_size_limit():
    search = TeamSearch(pool_of(40, 0, questions=100), largest=7)
    teams = search.best(5, seed=3)
    assert teams == search.best(5, seed=3)
    assert len({team.members for team in teams}) == 5
    assert all(2 <= len(team.members) <= 7 for team in teams)
