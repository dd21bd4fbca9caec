import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from tests.servers import ScriptedServer
from tests.support import Scripted, decision, number_records, read_jsonl, says, write_jsonl
from topla_lc import ChatEnsemble, UndecidedError, UsageError
from topla_lc.fitting import metrics
from topla_lc.fitting.guarantee import AnsweredRows, certified_threshold, error_bound
from topla_lc.fitting.tuning import best_threshold

SKILLS = {"a": 0.55, "b": 0.55, "c": 0.5}


def split_vote(**settings):
    """Shares of 1/2, 1/4 and 1/4: an entropy of 1.04."""
    return ChatEnsemble(models=[says(answer) for answer in "5567"], task="number", **settings)


@pytest.mark.parametrize(
    ("rule", "passes", "fails"),
    [("min_confidence", 0.5, 0.51), ("max_entropy", 1.04, 1.03), ("min_margin", 0.25, 0.26), ("max_support", 3, 2)],
)
def test_each_rule_at_its_threshold(rule, passes, fails):
    assert decision(split_vote(**{rule: passes}).invoke("q"))["answer"] == "5"
    reply = split_vote().with_abstention(**{rule: fails}).invoke("q")
    result = decision(reply)
    assert (result["status"], result["answer"], result["distribution"]["5"]) == ("undecided", None, 0.5)
    assert reply.content == f"Undecided: {result['reason']}." and rule[4:] in result["reason"]


def test_text_can_abstain_too():
    llm = ChatEnsemble(models=[says("red sky"), says("blue sea"), says("green grass")], min_confidence=0.5)
    assert decision(llm.invoke("q"))["status"] == "undecided"


async def test_an_undecided_question_can_go_to_a_stronger_model():
    llm = split_vote(min_confidence=0.9, raise_undecided=True)
    with pytest.raises(UndecidedError) as caught:
        llm.invoke("q")
    assert caught.value.decision["calls"] == 4
    chain = llm.with_fallbacks([says("strong")], exceptions_to_handle=(UndecidedError,))
    assert [chain.invoke("q").text, (await chain.ainvoke("q")).text, next(chain.stream("q")).text] == ["strong"] * 3


def test_a_threshold_out_of_range_is_refused():
    with pytest.raises(UsageError, match="min_confidence must be from 0 to 1"):
        split_vote(min_confidence=80)


def test_answers_that_mean_the_same_vote_together_and_the_judge_is_saved(tmp_path):
    replies = {"a": "Lyon", "b": "Paris", "c": "It is Paris"}
    with ScriptedServer(lambda call: replies[call.model]) as server:
        models = [server.member(name) for name in replies]
        assert decision(ChatEnsemble(models=models, task="short").invoke("The capital of France?"))["confidence"] < 0.7
        ChatEnsemble(models=models, task="short", judge="nli").save(tmp_path)
        result = decision(ChatEnsemble.load(tmp_path).invoke("What is the capital of France?"))
    assert (result["answer"], result["confidence"]) == ("Paris", pytest.approx(2 / 3))


async def test_a_chat_judges_calls_are_counted():
    llm = ChatEnsemble(models=[says("a car"), says("an automobile")], task="short", judge=says("Yes"))
    reply = await llm.ainvoke("What did she buy?")
    assert (decision(reply)["confidence"], decision(reply)["judge"]["calls"]) == (1, 2)
    assert reply.usage_metadata["total_tokens"] == 40


def test_metrics_by_hand():
    sure, right = np.array([0.95, 0.85, 0.85, 0.25]), np.array([True, True, False, False])
    assert metrics.auroc(sure, right) == pytest.approx(3.5 / 4)
    assert metrics.aurac(sure, right) == pytest.approx((1 + 1.5 / 2 + 2 / 3 + 2 / 4) / 4)
    assert metrics.calibration_error(sure, right) == pytest.approx((0.05 + 2 * 0.35 + 0.25) / 4)
    assert np.array(metrics.coverage_curve(sure, right)) == pytest.approx(
        np.array([[0.95, 0.85, 0.25], [0.25, 0.75, 1], [0, 1 / 3, 0.5]])
    )
    assert (best_threshold(sure, right, 0.5), best_threshold(sure, right, 2), best_threshold(sure, ~right, 3)) == (
        0.85,
        0.95,
        np.inf,
    )


@given(st.integers(1, 500), st.floats(0, 0.99))
def test_the_bound_is_the_rate_at_which_so_few_errors_are_unlikely(answered, share):
    wrong = int(share * answered)
    (bound,) = error_bound(np.array([answered]), np.array([wrong]), 0.9)
    assert binom.cdf(wrong, answered, bound) == pytest.approx(0.1)


def test_the_guarantee_holds_as_often_as_it_says():
    # The confidence is uniform and calibrated, so the true error above a threshold t is (1 - t) / 2.
    rng = np.random.default_rng(0)

    def rows(count):
        confidence = rng.random(count)
        return AnsweredRows(confidence, rng.random(count) < confidence)

    thresholds = [certified_threshold(rows(500), rows(500), 0.2, 0.9) for _ in range(500)]
    errors = np.array([(1 - threshold) / 2 for threshold in thresholds if threshold is not None])
    assert (errors > 0.2).sum() <= 0.1 * 500
    assert len(errors) > 400 and errors.mean() > 0.13


@pytest.mark.parametrize("seed", range(3))
def test_members_that_never_err_support_a_rate(seed):
    rows = [{"id": n, "gold": gold, "outputs": {"a": {"answers": [gold]}}} for n, gold in enumerate("AB" * 70)]
    fitted = ChatEnsemble(models=["a"], task="choice").fit(rows, max_error=0.1, seed=seed)
    assert fitted.report["uncertainty"]["answered"] == 1


@pytest.mark.parametrize("method", ["auto", "paper", "vote"])
def test_max_error_holds_on_unseen_rows_after_saving(topla, tmp_path, method):
    records = write_jsonl(tmp_path / "r.jsonl", number_records(1200, SKILLS))
    unseen = number_records(1000, SKILLS, seed=1, start=2000)
    arguments = ("--task", "number", "--out", tmp_path / "saved", "--max-error", 0.3, "--method", method)
    assert "at most 30.0%, with 90% confidence" in topla("fit", records, *arguments)
    lines = read_jsonl(topla("predict", tmp_path / "saved", write_jsonl(tmp_path / "u.jsonl", unseen)))
    right = [line["answer"] == row["gold"] for line, row in zip(lines, unseen, strict=True) if line["answer"]]
    assert len(right) > 400 and np.mean(right) >= 0.7
    report = json.loads(topla("eval", tmp_path / "saved", tmp_path / "u.jsonl", "--json"))["uncertainty"]
    assert (report["answered"], report["error"]) == pytest.approx((len(right) / 1000, 1 - np.mean(right)))
    lower = ("predict", tmp_path / "saved", write_jsonl(tmp_path / "few.jsonl", unseen[:40]), "--min-confidence", 0)
    assert "would void the error bound of 0.3" in topla.refuses(*lower)
    assert {line["status"] for line in read_jsonl(topla(*lower, "--without-error-bound"))} == {"answered"}


def test_labels_that_cannot_support_a_rate_name_one_that_they_can():
    members = [says("1"), says("1")]
    llm, rows = ChatEnsemble(models=members, task="number"), [{"question": f"q{n}", "gold": 1} for n in range(50)]
    # With no error in 15 rows, the bound is 1 - 0.035 ** (1 / 15) = 0.2004: 90% with headroom is 96.5%.
    with pytest.raises(UsageError, match=r"cannot support an error rate of 0\.01 .* is 0\.21;"):
        llm.fit(rows, max_error=0.01)
    assert llm.fit(rows, max_error=0.21).report["guarantee"]["rows"] == 15
    assert len(members[0].prompts) == 50


def test_a_tuned_threshold_can_be_used_as_it_is_given():
    llm = ChatEnsemble(models=[Scripted(reply=str, name=name) for name in SKILLS], task="number")
    records = number_records(300, SKILLS)
    for line in llm.tune(records, wrong_cost=2):
        report = llm.with_abstention(**{line["rule"]: line["threshold"]}).evaluate(records)["uncertainty"]
        assert (report["answered"], report["error"]) == pytest.approx((line["answered"], line["error"]))
        assert 0.4 < line["answered"] < 0.9


def test_temperatures_are_compared(topla, tmp_path):
    questions = write_jsonl(tmp_path / "q.jsonl", [{"question": f"q{n}", "gold": 1} for n in range(20)])
    with ScriptedServer(lambda call: "1" if call.param("temperature") < 1 else "2") as server:
        arguments = ("-m", "openai/a", "--api-base", server.api_base, "--temperature", 1.5, "--temperature", 0.2)
        assert topla("tune", questions, "--task", "number", *arguments, "--dry-run").startswith("40 calls")
        lines = json.loads(topla("tune", questions, "--task", "number", *arguments, "--json"))
        assert "min_margin" in topla("tune", questions, "--task", "number", *arguments)
    assert [(line["temperature"], line["accuracy"]) for line in (lines[0], lines[-1])] == [(0.2, 1), (1.5, 0)]
    assert len(server.calls) == 40
