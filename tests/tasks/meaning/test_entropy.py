from math import log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from benchmarks.semantic_entropy import DEFAULT, Row, auroc, measure
from tests.tasks.meaning.scripted import judge_of
from topla_lc import UsageError
from topla_lc.meaning import ByMeaning

ANSWERS = ["Mark Twain", "Samuel Clemens", "Twain", "Jack London", "not Twain", "mark twain"]


def entropy(answers, weights):
    return ByMeaning(judge_of(ANSWERS[:2]), "Who?").entropy(answers, weights)


def test_one_answer_or_none_is_certain():
    assert entropy(["Twain", "twain."], [0.2, 0.3]) == entropy([], []) == entropy(["a", "b"], [1, 0]) == 0


def test_unrelated_answers_give_minus_the_log_of_the_top_share():
    assert entropy(["Paris", "Lyon", "Nice"], [2, 1, 1]) == pytest.approx(log(2))


def test_agreeing_in_meaning_halves_it():
    assert entropy(["Mark Twain", "Samuel Clemens"], [1, 1]) == pytest.approx(log(2) / 2)


def test_shared_words_lower_it_unless_the_answers_clash():
    assert entropy(["Jack London", "Jack Kerouac"], [1, 1]) < log(2)
    assert entropy(["Apollo 11", "Apollo 12"], [1, 1]) == pytest.approx(log(2))


@given(st.lists(st.tuples(st.sampled_from(ANSWERS), st.integers(1, 9)), min_size=1))
def test_it_lies_between_zero_and_the_log_of_the_answers_whatever_the_scale(votes):
    answers, counts = zip(*votes, strict=True)
    found = entropy(answers, counts)
    assert 0 <= found <= log(len(set(answers))) + 1e-12
    assert entropy(answers, np.array(counts) / 7) == pytest.approx(found)


@pytest.mark.parametrize("weights", [[1], [1, -1], [1, float("nan")]])
def test_wrong_weights_are_refused(weights):
    with pytest.raises(UsageError):
        entropy(["Paris", "Lyon"], weights)


def test_the_benchmarks_auroc_is_scikit_learns():
    random = np.random.default_rng(0)
    wrong, scores = random.integers(2, size=(3, 50)), random.integers(5, size=(3, 50))
    assert auroc(wrong, scores) == pytest.approx(list(map(roc_auc_score, wrong, scores)))


def test_the_benchmark_sees_a_vote_won_by_meaning():
    answers = ("Jack London",) * 3 + ("Mark Twain", "Samuel Clemens") * 2
    scores, right = measure(Row("Who?", answers, ("Samuel Clemens",), None), judge_of(ANSWERS[:2]))
    assert scores[DEFAULT] == pytest.approx((log(7 / 3) + log(7 / 4)) / 2)
    assert list(right.values()) == [0, 0, 1]
