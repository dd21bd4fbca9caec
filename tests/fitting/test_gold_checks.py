import pytest

from topla_lc import ChatEnsemble, ToplaWarning
from topla_lc.data.record_files import read_records
from topla_lc.fitting.examples import labelled
from topla_lc.fitting.gold_checks import doubts_about
from topla_lc.tasks import TaskSpec


def doubts(golds, task="choice", choices=None, **keys):
    records = list(read_records({"question": f"q{row}", "gold": gold, **keys} for row, gold in enumerate(golds)))
    return list(doubts_about(labelled(records, TaskSpec(task, choices).with_choices_from(records), {})))


def test_one_class_is_said_before_the_first_call_and_in_the_report():
    outputs = {name: {"answers": ["yes"]} for name in "ab"}
    rows = [{"question": f"q{row}", "gold": "yes", "outputs": outputs} for row in range(20)]
    llm = ChatEnsemble.from_records(rows, task="choice", choices=["yes", "no"])
    with pytest.warns(ToplaWarning, match="Every gold answer is 'yes'"):
        llm.dry_run("fit", rows)
        assert "Every gold answer" in llm.fit(rows, method="vote", progress=False).report["notes"][0]


def test_options_and_topics_that_are_never_right_are_named():
    assert "No gold answer is 'maybe'," in doubts(["yes", "no"], choices=("yes", "no", "maybe"))[0]
    topics = tuple(f"topic {number}" for number in range(9))
    assert "'topic 6' and 2 more" in doubts([["topic 0", "topic 1"], []], "labels", topics)[0]


@pytest.mark.parametrize("typo", ["biling", "billling", "bliling", "billinf", "billings"])
@pytest.mark.parametrize("task", ["choice", "labels"])
def test_a_rare_class_that_is_spelt_like_a_frequent_one(typo, task):
    (doubt,) = doubts(["billing", "refund"] * 10 + [typo], task)
    assert f"{typo!r} is probably a typo for 'billing'" in doubt


@pytest.mark.parametrize(
    "golds",
    [
        ["billing"] * 10 + ["biling"] * 5,
        ["relevant"] * 20 + ["irrelevant"],
        ["tier1"] * 20 + ["tier2"],
        ["plan a"] * 20 + ["plan b"],
        ["A", "B"] * 10 + ["D"],
    ],
)
def test_classes_that_are_only_alike_raise_no_doubt(golds):
    assert not doubts(golds)


def test_listed_options_are_no_typos():
    rows = [{"question": f"q{row}", "gold": "cat" if row else "car", "choices": ["cat", "car"]} for row in range(20)]
    assert not list(doubts_about(labelled(list(read_records(rows)), TaskSpec("choice"), {})))
