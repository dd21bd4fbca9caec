from math import log

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.recorded import decided
from topla_lc import Labels, UsageError

RULES = ("mode", "above", "near_top", "exact", "union", "intersection", "frequency")


def vote(aggregation, *members, threshold=None):
    """Each member is a string of samples: "AB C -" is {A, B}, {C} and none; "?" is unreadable."""
    task = Labels(list("ABCD"), aggregation=aggregation, threshold=threshold)
    samples = [["None" if one == "-" else ", ".join(one) for one in own.split()] for own in members]
    return decided(*({"samples": own} for own in samples), task=task)


def entropy(*shares):
    return -sum(share * log(share) for share in shares)


@pytest.mark.parametrize(
    ("aggregation", "threshold", "samples", "answer", "confidence", "nats"),
    [
        ("mode", None, "A B A C A", "A", 0.6, entropy(0.6, 0.2, 0.2)),
        ("mode", None, "AB B", "B", 0.75, entropy(0.25, 0.75)),
        ("above", 0.4, "A A B B C", "AB", 0.4, entropy(0.4, 0.4, 0.2) / log(4)),
        ("above", 0.25, "A B C D", "ABCD", 0.25, 1.0),
        ("near_top", 0.5, "A A A A B B C", "AB", 3 / 7, entropy(4 / 7, 2 / 7, 1 / 7) / log(4)),
        ("near_top", 0.6, "A A A A B B C", "A", 4 / 7, entropy(4 / 7, 2 / 7, 1 / 7) / log(4)),
        ("exact", None, "AB AB A BC D", "AB", 0.4, entropy(0.4, 0.2, 0.2, 0.2)),
        ("union", None, "AB AB A BC D", "ABC", 0.8, entropy(0.8, 0.2)),
        ("union", None, "A C AC D", "AC", 0.75, entropy(0.75, 0.25)),
        ("intersection", None, "AB AB BC D -", "B", 0.6, entropy(0.6, 0.2, 0.2)),
        # Overlaps with AB: 1, 1, 1/2, 1/3 and 0.
        ("frequency", 0.5, "AB AB A BC D", "AB", 17 / 30, entropy(0.4, 0.2, 0.2, 0.2)),
        ("frequency", 0.5, "AB AC BC", "ABC", 2 / 3, log(3)),
    ],
)
def test_hand_worked_votes(aggregation, threshold, samples, answer, confidence, nats):
    decision = vote(aggregation, samples, threshold=threshold)
    assert (decision["status"], decision["answer"]) == ("answered", list(answer))
    assert (decision["confidence"], decision["entropy"]) == pytest.approx((confidence, nats))


@pytest.mark.parametrize("aggregation", RULES[1:])
def test_five_votes_for_the_same_two_topics_are_certainty(aggregation):
    decision = vote(aggregation, "AB BA AB AB BA")
    assert (decision["answer"], decision["confidence"], decision["entropy"]) == (["A", "B"], 1, 0)
    assert decision["frequencies"] == {"A": 1, "B": 1}


def test_members_count_equally_whatever_their_k():
    assert vote("frequency", "A A A AB", "C")["frequencies"] == {"A": 0.5, "C": 0.5, "B": 0.125}


@pytest.mark.parametrize("aggregation", RULES)
def test_none_of_the_above_is_not_undecided(aggregation):
    assert vote(aggregation, "- - A -")["status"] == "none_of_the_above"
    assert vote(aggregation, "? ?")["status"] == "undecided"


@pytest.mark.parametrize(
    ("aggregation", "samples", "reason"),
    [
        ("frequency", "A B C D -", "no topic has"),
        ("above", "A B C -", "no topic has"),
        ("intersection", "A AB B", "in common"),
    ],
)
def test_disagreement_is_not_none_of_the_above(aggregation, samples, reason):
    decision = vote(aggregation, samples, threshold=None if aggregation == "intersection" else 0.5)
    assert (decision["status"], decision["answer"]) == ("undecided", None)
    assert reason in decision["reason"]


sets = st.sets(st.sampled_from("ABCD")).map(lambda topics: "".join(sorted(topics)) or "-")


@given(st.sampled_from(RULES), st.lists(st.lists(sets, min_size=1, max_size=5).map(" ".join), min_size=1, max_size=3))
def test_any_vote_is_coherent(aggregation, members):
    decision = vote(aggregation, *members)
    assert sum(decision["distribution"].values()) == pytest.approx(1)
    assert 0 < decision["confidence"] <= 1
    assert set(decision["answer"] or ()) <= set("".join(members))
    assert decision["status"] != "none_of_the_above" or "-" in "".join(members)


@pytest.mark.parametrize(
    ("topics", "settings", "message"),
    [
        ("Parks", {}, "a list of names"),
        ([], {}, "1 to 256 topics"),
        (["Parks", " parks"], {}, "twice"),
        (["Parks", ""], {}, "must be text"),
        (["\x1b[1mParks"], {}, "control character"),
        ({"Parks": 3}, {}, "description of 'Parks'"),
        (["Parks"], {"aggregation": "best"}, "unknown aggregation"),
        (["Parks"], {"aggregation": "union", "threshold": 0.5}, "a threshold belongs to"),
        (["Parks"], {"threshold": 50}, "at most 1"),
        (["Parks"], {"orders": 0}, "orders must be"),
    ],
)
def test_bad_settings(topics, settings, message):
    with pytest.raises(UsageError, match=message):
        Labels(topics, **settings)


@pytest.mark.parametrize("aggregation", ["mode", "exact", "union", "intersection"])
def test_a_tie_of_three_is_undecided(aggregation):
    for members in (("A", "B", "C"), ("A B", "B -", "- A")):
        decision = vote(aggregation, *members)
        assert (decision["status"], decision["reason"]) == ("undecided", "3 answers are tied")
    assert vote(aggregation, "B", "A")["answer"] == ["B"]
