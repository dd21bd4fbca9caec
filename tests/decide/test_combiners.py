import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from topla_lc.data.ballot import Votes, count_votes
from topla_lc.data.ballot_table import Table
from topla_lc.decide.combiners.agreement import estimate_by_agreement
from topla_lc.decide.combiners.central import overlaps
from topla_lc.decide.combiners.linear import WeightedVote
from topla_lc.decide.combiners.linear_training import Shape, fit_weighted_vote
from topla_lc.decide.combiners.network import ToplaWeighted, forward, loss_and_gradients, xavier_layers
from topla_lc.decide.combiners.network_training import without_some_members
from topla_lc.decide.combiners.vote import PlainVote
from topla_lc.fitting.scores import wilson_interval
from topla_lc.tasks import Choice, Number

teams = st.lists(st.lists(st.sampled_from([None, "1", "2", "3", "4"]), max_size=4).map(tuple), min_size=1, max_size=4)


def test_equation_5_by_hand():
    ballot = count_votes(Number(), [Votes(("3", "5", "5", None)), Votes(("5", "7")), Votes()])
    assert ballot.candidates == ("5", "7", "3")
    assert ballot.shares.tolist() == [[0.5, 0.5, 0], [0, 0.5, 0], [0.25, 0, 0]]
    assert ballot.picks.tolist() == [0, 0, -1]


def test_probabilities_follow_their_options_into_the_fitted_order():
    ballot = count_votes(Choice(["y", "x"]), [Votes(("y",), (0.9, 0.1))], labels=("x", "y"))
    assert dict(zip(ballot.candidates, ballot.shares[:, 0], strict=True)) == {"x": 0.1, "y": 0.9}


@given(teams)
def test_a_ballot_holds_every_vote_once_and_in_falling_order(team):
    ballot = count_votes(Number(), [Votes(answers) for answers in team])
    for member, answers in enumerate(team):
        assert ballot.shares[:, member].tolist() == [answers.count(c) / max(len(answers), 1) for c in ballot.candidates]
    assert set(ballot.candidates) == {answer for answers in team for answer in answers} - {None}
    assert (np.diff(ballot.shares.sum(axis=1)) <= 1e-9).all()


@given(teams)
def test_padding_never_wins(team):
    ballot = count_votes(Number(), [Votes(answers) for answers in team])
    if ballot.candidates:
        layers = xavier_layers(len(team) * 3, 3, np.random.default_rng(0))
        layers[-1][2] = 50
        for combiner in (ToplaWeighted(layers), PlainVote()):
            support = combiner.support(ballot)
            assert (len(support), support.sum()) == (len(ballot.candidates), pytest.approx(1))


def test_equation_3_by_hand():
    layers = [np.array([[2.0], [-1.0]]), np.array([0.5]), np.array([[3.0]]), np.array([-1.0]), np.array([[1.0, -1.0]])]
    first = 1 / (1 + math.exp(-(2 * 0.25 - 0.75 + 0.5)))
    second = 1 / (1 + math.exp(-(3 * first - 1)))
    log_probs, _ = forward([*layers, np.zeros(2)], np.array([[0.25, 0.75]]), np.ones((1, 2), bool))
    assert math.exp(log_probs[0, 0]) == pytest.approx(1 / (1 + math.exp(-2 * second)))


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(1)
    layers, inputs = xavier_layers(6, 3, rng), rng.random((4, 6))
    real, right = np.array([[1, 1, 0], [1, 1, 1]] * 2, bool), np.array([[0, 1, 0], [1, 0, 1]] * 2, bool)
    loss, gradients = loss_and_gradients(layers, inputs, real, right)
    for index, layer in enumerate(layers):
        direction = rng.normal(size=layer.shape)
        nudged = [*layers[:index], layer + 1e-7 * direction, *layers[index + 1 :]]
        slope = (loss_and_gradients(nudged, inputs, real, right)[0] - loss) / 1e-7
        assert slope == pytest.approx((gradients[index] * direction).sum(), rel=1e-3, abs=1e-6)


def table_of(ballots, right):
    marks = [np.array([candidate == right for candidate in ballot.candidates], dtype=bool) for ballot in ballots]
    return Table.of(ballots, marks, np.zeros(ballots[0].shares.shape[1], bool), is_open=True)


def test_training_sees_the_ballots_that_an_outage_would_give():
    votes = [Votes(("1",)), Votes(("1",)), Votes(("2", "2", "2", "3"))]
    rows = without_some_members(table_of([count_votes(Number(), votes)] * 200, "2"), np.random.default_rng(0))
    seen = {tuple(row.any(axis=0)) for row in rows.shares}
    assert seen == {(True, True, True), (True, False, True), (False, True, True), (False, False, True)}
    for row, real, right in zip(rows.shares, rows.real, rows.right, strict=True):
        ballot = count_votes(
            Number(), [cast if up else Votes() for cast, up in zip(votes, row.any(axis=0), strict=True)]
        )
        assert row[real].tolist() == ballot.shares.tolist()
        assert ballot.candidates[right.argmax()] == "2"


@given(st.lists(st.sampled_from([None, "1", "2", "3"]), min_size=4, max_size=4))
def test_a_teams_columns_hold_nothing_of_the_members_dropped(answers):
    votes = [Votes((answer,)) for answer in answers]
    from_pool = table_of([count_votes(Number(), votes)], "2").team([2, 3]).in_falling_order(4)
    alone = table_of([count_votes(Number(), votes[2:])], "2").in_falling_order(4)
    assert [part.tolist() for part in (from_pool.shares, from_pool.right)] == [
        alone.shares.tolist(),
        alone.right.tolist(),
    ]


def test_the_weighted_vote_by_hand():
    ballot = count_votes(Number(), [Votes(("1",)), Votes(("2",)), Votes(("2", "1"))])
    support = WeightedVote(np.array([2.0, 0.5, 1.0])).support(ballot)
    assert support[ballot.position["1"]] == pytest.approx(1 / (1 + math.exp(-1.5)))


def test_weights_reach_the_log_odds_of_independent_members():
    rng, skills = np.random.default_rng(0), np.array([0.9, 0.75, 0.6])
    is_right = rng.random((20_000, 3)) < skills
    shares, right = np.stack([is_right, ~is_right], axis=1).astype(float), np.tile([True, False], (20_000, 1))
    table = Table(shares, np.ones_like(right), right, np.zeros(3, bool), is_open=False)
    assert fit_weighted_vote(table, Shape(pull=1.0)).weights == pytest.approx(np.log(skills / (1 - skills)), abs=0.08)
    assert estimate_by_agreement(replace(table, right=~right))[1] == pytest.approx(skills, abs=0.03)


@pytest.mark.parametrize(
    ("first", "second", "f1"),
    [
        ("The cat, the hat", "the dog", 1 / 3),
        ("-5", "5", 0),
        ("東京です", "東京", 2 / 3),
        ("!", "!", 1),
        ("नमस्ते", "नमस्ते जी", 2 / 3),
    ],
)
def test_overlap_is_unigram_f1(first, second, f1):
    assert overlaps([first, second]) == pytest.approx(np.array([[1, f1], [f1, 1]]))


def test_wilson_interval_against_scipy():
    from scipy.stats import binomtest

    for right in (0, 17, 40):
        assert wilson_interval(right, 40) == pytest.approx(
            tuple(binomtest(right, 40).proportion_ci(method="wilson")), abs=1e-6
        )
