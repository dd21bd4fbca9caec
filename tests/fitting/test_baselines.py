"""A fit keeps the best member or the plain vote, unless another plan earns its place."""

import numpy as np
import pytest

from tests.support import number_records
from topla_lc import ChatEnsemble


def fit(rows, task="number", **settings):
    return ChatEnsemble.from_records(rows, task=task).fit(rows, progress=False, **settings)


def with_slips(best_slips):
    """Two members mend the best one's slips, and slip more by themselves. Three more spoil the plain vote."""
    rows = number_records(100, dict.fromkeys(["best", "b", "c"], 1.0))
    for place, row in enumerate(rows):
        slips = ["best"] if place < best_slips else [["b"], ["c"], []][place % 3]
        row["outputs"] |= {name: {"answers": ["0"]} for name in (*slips, "x", "y", "z")}
    return rows


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_team_is_paid_for_only_if_it_is_clearly_more_accurate_than_the_best_member(adaptive):
    assert fit(with_slips(2), adaptive=adaptive).team == ["best"]
    assert fit(with_slips(12), adaptive=adaptive).team == ["best", "b", "c"]


@pytest.mark.parametrize("price_of_x", [0.0, 0.01])
def test_free_members_must_earn_their_place_too(price_of_x):
    rows = with_slips(2)
    for row in rows:
        for name, output in row["outputs"].items():
            output["cost"] = price_of_x * (name == "x")
    assert fit(rows).team == ["best"]


def test_an_ensemble_that_abstains_keeps_a_team_for_its_disagreement():
    rows = with_slips(4)
    assert len(ChatEnsemble.from_records(rows, task="number", min_confidence=0.9).fit(rows, progress=False).team) > 1


def test_the_plain_vote_and_the_best_member_are_always_compared():
    skills = {"a": 0.9, "b": 0.5, "c": 0.5, "junk": 0.1}
    teams = [team["models"] for team in fit(number_records(100, skills)).report["teams"]]
    assert ["a"] in teams and list(skills) in teams


def test_a_cascade_of_equals_is_as_accurate_as_their_vote_with_fewer_calls():
    skills = dict.fromkeys("abcdefg", 0.7)
    report = fit(number_records(250, skills), adaptive=True).evaluate(
        number_records(500, skills, seed=1, start=250), progress=False
    )
    assert (
        report["ensemble"]["accuracy"] >= report["vote"]["accuracy"] - 0.02 > 0.95 and report["ensemble"]["calls"] < 5
    )


def test_objects_keep_the_plain_votes_answers_and_still_learn_which_fields_to_doubt():
    rng, schema = np.random.default_rng(0), {"type": "object", "properties": {"easy": {}, "hard": {}}}

    def row(number):
        """All are often misled alike on one field, and each slips by itself on the other."""
        hard = int(rng.random() < 0.4)
        said = {name: {"easy": int(rng.random() < 0.2) * at, "hard": hard} for at, name in enumerate("abcde", 1)}
        outputs = {name: {"answers": [value]} for name, value in said.items()}
        return {"question": f"q{number}", "schema": schema, "gold": {"easy": 0, "hard": 0}, "outputs": outputs}

    rows, new = [row(number) for number in range(60)], [row(number) for number in range(60, 90)]
    llm, vote = fit(rows, "object", min_models=5), ChatEnsemble.from_records(rows, task="object")
    ours, theirs = (list(one.predict(new, progress=False)) for one in (llm, vote))
    assert [one["object"] for one in ours] == [one["object"] for one in theirs]
    easy, hard = (np.mean([one["fields"][name]["confidence"] for one in ours]) for name in ("easy", "hard"))
    assert easy > 0.85 > 0.75 > hard
