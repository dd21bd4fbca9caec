import json

import numpy as np
import pytest

from tests.support import decision, number_records, says, write_jsonl
from topla_lc import ChatEnsemble, Member, UsageError


def pool(skills, prices=None, **settings):
    members = [Member(says("1"), name=name, price=prices and (0, prices[name])) for name in skills]
    return ChatEnsemble(models=members, **{"task": "number", **settings})


def test_it_keeps_the_members_that_help_and_drops_the_rest():
    skills = {"noise": 0.0, "a": 0.7, "b": 0.7, "junk": 0.0, "c": 0.7}
    fitted = pool(skills).fit(number_records(600, skills))
    report = fitted.evaluate(number_records(1000, skills, seed=1, start=600))
    assert fitted.team == ["a", "b", "c"]
    assert report["ensemble"]["accuracy"] > max(0.8, report["vote"]["accuracy"])


def test_one_model_is_used_alone_where_it_is_as_good():
    skills = {"weak": 0.3, "expert": 0.97, "poor": 0.3}
    fitted = pool(skills).fit(number_records(400, skills))
    assert fitted.team == ["expert"]
    assert "One model is as good" in fitted.report["notes"][0]
    assert decision(fitted.invoke("q"))["confidence"] == pytest.approx(0.97, abs=0.03)


def test_few_labels_seldom_trade_a_vote_of_equals_for_a_lucky_team():
    def records(seed):
        # Like real models, these agree on most rows, so the few others cannot rank them.
        rights = np.random.default_rng(seed).random((120, 6)) < np.tile([1, 1, 1, 0, 0.6], 24)[:, None]
        outputs = ({n: {"answers": [2 - int(r)]} for n, r in zip("abcdef", own, strict=True)} for own in rights)
        return [{"id": row, "gold": 1, "outputs": own} for row, own in enumerate(outputs)]

    reports = [pool("abcdef").fit(records(seed), seed=seed).report for seed in range(8)]
    kept = [report for report in reports if report["team"] == report["teams"][0]["models"] == list("abcdef")]
    assert len(kept) >= 6 and all(report["combiner"] == "plain vote" for report in kept)
    assert any("More labels" in note for report in kept for note in report["notes"])
    assert len(pool("abcdef").fit(records(1), seed=1, max_models=5).team) <= 5


def test_among_equals_the_cheapest_is_taken():
    records = number_records(200, {"dear": 0.9})
    for record in records:
        record["outputs"]["cheap"] = record["outputs"]["dear"]
    assert pool(["dear", "cheap"], {"dear": 10, "cheap": 1}).fit(records).team == ["cheap"]


def test_limits_on_size_and_cost_hold():
    skills = {"a": 0.9, "b": 0.7, "c": 0.7, "d": 0.7, "e": 0.7}
    llm, records = pool(skills, {"a": 1e7, "b": 1e5, "c": 1e5, "d": 1e5, "e": 1e5}), number_records(400, skills)
    assert len(llm.fit(records, max_models=3).team) <= 3
    assert llm.fit(records, max_models=1).team == ["a"]
    fitted = llm.fit(records, max_cost_per_question=1.7)
    assert len(fitted.team) == 3 and "a" not in fitted.team
    assert fitted.report["ensemble"]["cost"] <= 1.7
    with pytest.raises(UsageError, match="no team fits"):
        llm.fit(records, max_cost_per_question=0.01)
    with pytest.raises(UsageError, match="give a a `price`"):
        pool(skills).fit(records, max_cost_per_question=1)


def test_the_team_is_never_smaller_than_the_quorum():
    skills = {"weak": 0.3, "expert": 0.97, "poor": 0.3}
    for method in ("auto", "paper"):
        assert len(pool(skills, quorum=3).fit(number_records(100, skills), method=method).team) == 3


def test_prices_come_from_litellms_list(topla, tmp_path):
    records = write_jsonl(tmp_path / "r.jsonl", number_records(100, {"gpt-4o": 0.95, "gpt-4o-mini": 0.6}))
    teams = json.loads(topla("prune", records, "--task", "number", "--max-cost-per-question", 1e-5, "--json"))
    assert [team["models"] for team in teams] == [["gpt-4o-mini"]]


def test_a_members_leaning_to_one_label_is_taken_out():
    rng, labels = np.random.default_rng(0), ["x", "y", "z"]

    def probs(gold):
        odds = np.exp(np.array([9.0, 0, -4]) + 2 * np.eye(3)[gold] + 0.5 * rng.normal(size=3))
        return {"probs": (odds / odds.sum()).tolist()}

    rows = [{"question": f"q{n}", "gold": labels[n % 3], "outputs": {"a": probs(n % 3)}} for n in range(200)]
    report = pool("a", task="choice").fit(rows).report
    assert report["ensemble"]["accuracy"] > 0.9 > 0.6 > report["members"]["a"]["accuracy"]


def test_with_no_gold_the_weights_are_an_estimate(topla, tmp_path):
    skills = {"a": 0.9, "b": 0.5, "c": 0.5, "d": 0.3}
    records = write_jsonl(tmp_path / "r.jsonl", [row | {"gold": None} for row in number_records(500, skills)])
    assert "an estimate" in topla("fit", records, "--task", "number", "--out", tmp_path / "saved")
    fitted = ChatEnsemble.load(tmp_path / "saved")
    weights = {name: estimate["weight"] for name, estimate in fitted.report["estimates"].items()}
    assert (max(weights, key=weights.get), min(weights, key=weights.get)) == ("a", "d")
    report = fitted.evaluate(number_records(1000, skills, seed=1, start=500))
    assert report["ensemble"]["accuracy"] > report["vote"]["accuracy"]
    assert "`gold`" in topla.refuses("fit", records, "--task", "number", "--out", tmp_path / "x", "--max-error", 0.1)


def test_weights_follow_the_kind_of_question(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for n in range(800):
        expert, choices = ("sums", ["1", "2", "3"]) if n % 2 else ("prose", ["red", "green", "blue"])
        gold = rng.choice(choices)
        outputs = {name: {"answers": [gold if name == expert else rng.choice(choices)]} for name in ("sums", "prose")}
        rows.append({"question": f"q{n}", "choices": choices, "gold": gold, "outputs": outputs})
    pool(["sums", "prose"], task="choice").fit(rows).save(tmp_path)
    report = ChatEnsemble.load(tmp_path, {"sums": says("A"), "prose": says("A")}).evaluate(rows)
    assert report["ensemble"]["accuracy"] > 0.95 > 0.75 > report["vote"]["accuracy"]
