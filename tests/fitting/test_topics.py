import numpy as np
import pytest

from tests.support import says, write_jsonl
from topla_lc import ChatEnsemble, Member, TopicClassifier, UsageError
from topla_lc.fitting.greedy import TeamScorer

TOPICS = ["Parks", "Rents", "Buses", "Schools", "Bins", "Tax"]


def records(rows, start=0):
    """`shy` names each right topic in only one sample of five, `wild` guesses, and `half` knows only one topic."""
    rng = np.random.default_rng(start)
    made = []
    for row in range(start, start + rows):
        first, second, *_ = map(str, rng.permutation(TOPICS))
        answers = {
            "wild": [[str(topic)] for topic in rng.choice(TOPICS, 5)],
            "shy": [[first]] * 4 + [[second]],
            "half": [[first]] * 5,
        }
        outputs = {name: {"answers": sets} for name, sets in answers.items()}
        made.append({"question": f"comment {row}", "gold": [first, second], "outputs": outputs})
    return made


def classifier(**settings):
    members = [Member(says("Tax"), name=name) for name in ("wild", "shy", "half")]
    return TopicClassifier(members, TOPICS, **{"k": 5, "multi_label": True} | settings)


def test_fitting_finds_the_member_and_the_threshold(tmp_path):
    fitted = classifier().fit(records(40), progress=False)
    assert (fitted.report["team"], fitted.report["combiner"]) == (["shy"], "topics by frequency 0.2")
    assert fitted.report["teams"][0]["score"] == 1
    fitted.save(tmp_path / "saved")
    loaded = TopicClassifier.load(tmp_path / "saved", {"shy": says("Bins", "Tax", "Tax", "Tax", "Tax")})
    assert loaded.invoke("x")["answer"] == ["Bins", "Tax"]
    report = loaded.evaluate(records(20, start=100), progress=False)
    assert (report["ensemble"]["micro_f1"], report["ensemble"]["macro_f1"]) == (1, 1)


@pytest.mark.parametrize(
    ("settings", "combiner"),
    [
        ({"multi_label": False}, "mode"),
        ({"aggregation": "above"}, "above 0.2"),
        ({"aggregation": "exact"}, "exact"),
        ({"threshold": 0.7}, "frequency 0.7"),
    ],
)
def test_fitting_keeps_what_the_user_set(settings, combiner):
    assert classifier(**settings).fit(records(25), progress=False).report["combiner"] == f"topics by {combiner}"


def test_the_team_meets_the_quorum_and_the_limit():
    fitted = classifier(quorum=2).fit(records(25), max_models=2, progress=False)
    assert fitted.report["team"] == ["shy", "half"]
    assert {len(team["models"]) for team in fitted.report["teams"]} == {2}


def test_a_bound_on_the_error_counts_whole_sets():
    assert classifier().fit(records(80), max_error=0.2, progress=False).report["uncertainty"]["error"] == 0
    with pytest.raises(UsageError, match="cannot support"):
        classifier(multi_label=False).fit(records(80), max_error=0.2, progress=False)


def test_f1_by_hand():
    rows = [(["Parks", "Rents"], ["Parks"]), (["Parks"], ["Parks", "Bins"]), (["Rents"], None), ([], [])]
    examples = [
        {"question": f"q{number}", "gold": gold, "outputs": {"m": {"answers": [answer]}}}
        for number, (gold, answer) in enumerate(rows)
    ]
    plain = TopicClassifier([Member(says("Tax"), name="m")], TOPICS, multi_label=True)
    line = plain.evaluate(examples, progress=False)["ensemble"]
    # Two right of four gold and three given. Parks scores 1; Rents and Bins 0.
    assert (line["micro_f1"], line["macro_f1"], line["accuracy"]) == pytest.approx((4 / 7, 1 / 3, 1 / 4))
    assert plain.evaluate(examples[:1], progress=False)["ensemble"]["micro_f1"] == pytest.approx(2 / 3)


def test_fit_and_eval_on_the_command_line(topla, tmp_path):
    topla("fit", write_jsonl(tmp_path / "a.jsonl", records(30)), "--task", "labels", "--out", tmp_path / "saved")
    assert "micro F1" in topla("eval", tmp_path / "saved", write_jsonl(tmp_path / "b.jsonl", records(10, start=50)))


def test_another_task_is_not_loaded(tmp_path):
    ChatEnsemble(models=["openai/unused"], task="number").save(tmp_path / "saved")
    with pytest.raises(UsageError, match="the number task"):
        TopicClassifier.load(tmp_path / "saved")


def test_a_large_pool_takes_few_trials_and_finds_members_that_complete_each_other(monkeypatch):
    rng, rows, tried, grades = np.random.default_rng(0), [], [], TeamScorer._grades
    monkeypatch.setattr(TeamScorer, "_grades", lambda scorer, team: tried.append(team) or grades(scorer, team))
    for row in range(30):
        gold = list(map(str, rng.permutation(TOPICS)[:2]))
        said = {f"wild{n}": str(rng.choice(TOPICS)) for n in range(14)} | {"first": gold[0], "second": gold[1]}
        outputs = {name: {"answers": [[topic]]} for name, topic in said.items()}
        rows.append({"question": f"comment {row}", "gold": gold, "outputs": outputs})
    report = ChatEnsemble.from_records(rows, task="labels").fit(rows, progress=False).report
    assert (set(report["team"]), report["ensemble"]["micro_f1"]) == ({"first", "second"}, 1)
    assert len(tried) <= 2 * 16
