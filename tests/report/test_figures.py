"""The page's figures against values worked on paper."""

from dataclasses import replace
from math import sqrt

import numpy as np
import pytest
from pytest import approx

from tests.report.pools import THREE, spelt_rows, voted
from tests.support import number_records
from tests.tasks.meaning.scripted import judge_of
from topla_lc.decide.abstention import Abstention
from topla_lc.decide.combiners import PlainVote
from topla_lc.decide.decider import Decider
from topla_lc.fitting.outcomes import outcomes_of
from topla_lc.report import study as study_module
from topla_lc.report.charts import calibration_chart, cost_chart, coverage_chart, growth_chart, teams_chart
from topla_lc.report.disagreements import disagreements_of, failures_of
from topla_lc.report.study import Marks, Study
from topla_lc.report.verdict import conclusion_of, noise, unpaired_noise
from topla_lc.tasks.base import Grade


def study_of(answers, costs=None, **options):
    return Study(*voted(spelt_rows(answers, costs), **options))


def places(chart, kind):
    return [(point.x, point.y) for point in chart.plot.points if point.kind == kind]


def test_noise_counts_only_the_rows_on_which_two_differ():
    first = Marks.of([Grade(right, right, right) for right in [True] * 6 + [False] * 1 + [True] * 13])
    second = Marks.of([Grade(right, right, right) for right in [False] * 6 + [True] * 1 + [True] * 13])
    assert noise(first, second, 20) == approx(1.96 * sqrt(6 + 1 + 2 - 5**2 / 20) / 20, rel=1e-4)
    assert noise(first, second, 2000) == approx(1.96 * sqrt(600 + 100 + 2 - 500**2 / 2000) / 2000, rel=1e-4)
    assert unpaired_noise(0.9, 0.5, 100) == approx(1.96 * sqrt(9 + 25 + 2) / 100, rel=1e-4)


@pytest.mark.parametrize(
    ("a", "others", "result", "headline"),
    [
        ("2" * 10 + "1" * 10, "1" * 20, "unclear", "Not proven: on these rows one model alone does at least as well."),
        ("1" * 20, "2" * 10 + "1" * 10, "loss", "No: the ensemble loses 50.0 points to the best single model."),
        ("1" * 20, "1" * 20, "unclear", "Not proven: the ensemble ties with the best single model."),
        (
            "1" * 20,
            "2" * 2 + "1" * 18,
            "unclear",
            "Not proven: the ensemble is 10.0 points below the best single model, within the noise.",
        ),
    ],
)
def test_the_headline_owns_up(a, others, result, headline):
    conclusion = conclusion_of(study_of({"a": a, "b": others, "c": others}, best="a"))
    assert (conclusion.result, conclusion.headline) == (result, headline)


def test_a_win_must_be_clear_against_every_single_model():
    apart = {"a": "211" * 10, "b": "121" * 10, "c": "112" * 10}
    conclusion = conclusion_of(study_of(apart, {"a": 0.001, "b": 0.002, "c": 0.004}, best="a"))
    assert conclusion.headline == "Yes: the ensemble beats the best single model by 33.3 points."
    assert conclusion.reasons[1] == "A question takes 3 calls and costs $0.007, against $0.001."
    close = conclusion_of(study_of(apart | {"c": "112" + "1" * 27}, best="a"))
    assert close.headline.startswith("Probably") and "3.3 points" in close.headline


def test_a_recalibrated_member_that_does_as_well_takes_the_win_away():
    examples, ensemble, report = voted(spelt_rows({"a": "211" * 10, "b": "121" * 10, "c": "112" * 10}), best="a")
    study = Study(examples, ensemble, report | {"recalibrated": report["members"]["a"] | {"name": "a", "accuracy": 1}})
    assert conclusion_of(study).headline == "Not proven: on these rows one model alone does at least as well."
    assert places(cost_chart(study), "alone") == [(1, 1)]


def test_one_model_alone_is_enough_unless_the_vote_clearly_beats_it():
    alike = study_of({"a": "1112" * 8, "b": "1112" * 8}, best="a", team=["a"])
    assert conclusion_of(alike).headline == "One model is enough: the ensemble calls it alone."
    apart = conclusion_of(study_of({"a": "211" * 10, "b": "121" * 10, "c": "112" * 10}, best="a", team=["a"]))
    assert apart.result == "loss"
    assert "It loses 33.3 points to the plain vote of 3, which is more than noise." in apart.reasons


def test_cost_is_in_dollars_if_all_are_known_and_else_in_calls():
    priced = cost_chart(study_of(THREE, {"a": 0.001, "b": 0.002, "c": 0.004}, team=["a", "c"]))
    assert places(priced, "other") == [(approx(0.002), 5 / 8)]
    assert places(priced, "vote") == [(approx(0.007), 7 / 8)]
    assert [text for _, text in priced.plot.x.ticks] == ["$0", "$2", "$4", "$6", "$8"]
    assert cost_chart(study_of(THREE, {"a": 1e-5, "b": 0.002, "c": 0.004})).plot.x.is_log
    unknown = cost_chart(study_of(THREE, {"a": 0.001, "b": None, "c": 0.004}))
    assert (unknown.plot.x.title, places(unknown, "ensemble")) == ("calls per question", [(3, 7 / 8)])


def test_teams_come_from_fitting_and_say_so():
    examples, ensemble, report = voted(spelt_rows(THREE))
    assert teams_chart(Study(examples, ensemble, report)).plot is None
    teams = [
        {"models": list(models), "diversity": diversity, "accuracy": accuracy}
        for models, diversity, accuracy in [("cba", 0.4, 0.9), ("ab", 0.5, 0.7), ("a", 0.0, 0.6)]
    ]
    chart = teams_chart(Study(examples, replace(ensemble, report={"teams": teams}), report))
    assert (places(chart, "ensemble"), places(chart, "other")) == ([(0.4, 0.9)], [(0.5, 0.7)])
    assert "training rows" in chart.plot.y.title


def test_who_fails_together():
    failures = failures_of(study_of(THREE))
    assert failures.names == ["c", "a", "b"]
    assert failures.also_wrong == [[None, 1 / 2, 1], [1 / 3, None, 1 / 3], [2 / 3, 1 / 3, None]]
    assert (failures.mistakes, failures.wrong, failures.all_wrong) == ([2, 3, 3], [2 / 8, 3 / 8, 3 / 8], 1 / 8)
    assert [failures.shade(share, 0) for share in (0.1, 0.25, 2 / 3, 1)] == [0, 0, 2, 4]
    assert failures_of(study_of({"a": "11", "b": "12"})).also_wrong == [[None, None], [0, None]]


def test_coverage_and_calibration():
    study = study_of(THREE, abstention=Abstention(min_confidence=0.5))
    coverage = coverage_chart(study)
    assert coverage.plot.lines[0].path == [(4 / 8, 1 / 4), (7 / 8, 1 / 7), (1, 1 / 8)]
    assert places(coverage, "ensemble") == [(7 / 8, approx(1 / 7))]
    bins = [(point.x, point.y, point.label) for point in calibration_chart(study).plot.points]
    assert bins == [(approx(1 / 3), 1, "1"), (approx(2 / 3), 1, "3"), (1, 3 / 4, "4")]


def test_k_takes_the_first_samples():
    chart = growth_chart(study_of({"a": ["211", "111", "122", "221"], "b": ["211", "311", "111", "211"]}, best="a"))
    assert places(chart, "team") == [(1, 2 / 4), (2, 2 / 4), (3, 2 / 4)]
    assert places(chart, "ensemble") == [(1, 2 / 4), (2, 2 / 4), (3, 3 / 4)]


def test_without_k_the_members_vary():
    chart = growth_chart(study_of(THREE))
    assert "no K to vary" in chart.caption
    # c alone, then with a, which wins their ties.
    assert places(chart, "vote") == [(1, 6 / 8), (2, 5 / 8), (3, 7 / 8)]


def test_the_fast_votes_are_the_deciders_own():
    rng = np.random.default_rng(0)
    study = study_of({name: "".join(rng.choice(list("1123-"), 80)) for name in "abcde"})
    for size, accuracy in growth_chart(study).plot.lines[0].path:
        vote = Decider(tuple(name for name in study.members if name in study.ranked[:size]), PlainVote())
        assert accuracy == np.mean([outcome.grade.is_right for outcome in outcomes_of(vote, study.rows)])
    assert study.vote.score == study.report["vote"]["accuracy"]
    assert all(study.alone[name].score == line["accuracy"] for name, line in study.members.items())


def test_wins_and_losses_are_both_shown():
    wins, losses = disagreements_of(study_of({"a": "2211", "b": "1121", "c": "1-21", "d": "1121"}, best="a"))
    assert (wins.count, [case.id for case in wins.shown]) == (2, ["q0", "q1"])
    assert (losses.count, losses.shown[0].answer, losses.shown[0].gold) == (1, "2", "1")
    camps = {camp.answer: (camp.credit, camp.members) for camp in wins.shown[1].camps}
    assert camps == {"1": (True, ["b", "d"]), "2": (False, ["a"]), "(no answer)": (False, ["c"])}


def test_a_reply_is_one_that_gave_its_camps_answer():
    outputs = {"a": {"samples": ["It is 1.", "So 2.", "2"]}, "b": {"samples": ["Surely 1."] * 3}}
    wins, _ = disagreements_of(Study(*voted([{"gold": "1", "outputs": outputs}], best="a")))
    assert {camp.answer: camp.reply for camp in wins.shown[0].camps} == {"1": ("b", "Surely 1."), "2": ("a", "So 2.")}


def test_members_that_an_adaptive_ensemble_did_not_need_cast_no_vote():
    answers = dict.fromkeys("abcdefg", "1") | {"h": "2"}
    (case,) = disagreements_of(study_of(answers, best="h", adaptive=True))[0].shown
    assert (case.camps[0].members, case.not_needed) == (list("abc"), list("defg"))


def test_sets_of_labels_are_scored_by_micro_f1():
    given = [(["cats", "dogs"], '["cats"]'), (["dogs"], '["dogs", "fish"]'), (["fish"], '["fish"]')]
    rows = [{"gold": gold, "outputs": {name: {"samples": [reply]} for name in "ab"}} for gold, reply in given]
    study = Study(*voted(rows, "labels"))
    assert study.ensemble.score == study.report["ensemble"]["micro_f1"] == 2 * 3 / (4 + 4)
    assert places(cost_chart(study), "ensemble") == [(2, 0.75)]
    assert places(growth_chart(study), "vote") == [(1, 0.75), (2, 0.75)]


def test_many_rows_are_sampled_and_the_page_says_so(monkeypatch):
    monkeypatch.setattr(study_module, "MOST_ROWS", 30)
    study = Study(*voted(number_records(90, {"a": 0.7, "b": 0.6})))
    assert len({row.record.id for row in study.rows}) == 30
    assert "From a random 30 of the 90 rows." in coverage_chart(study).caption
    assert conclusion_of(study).reasons[0].startswith("On 90 unseen rows")


def test_fewer_samples_cost_no_new_verdicts_of_the_judge():
    outputs = {"a": {"answers": ["Paris", "the French capital", "Lyon"]}, "b": {"answers": ["Nice", "Metz", "Paris"]}}
    judge = judge_of(["Paris", "the French capital"])
    study = Study(*voted([{"question": "Where?", "gold": "Paris", "outputs": outputs}], "short", judge=judge))
    asked = len(judge.asked)
    assert len(places(growth_chart(study), "ensemble")) == 3
    assert len(judge.asked) == asked > 0


def test_a_point_keeps_its_provider_only_where_that_tells_it_apart():
    chart = cost_chart(study_of({"openai/gpt": "11", "azure/gpt": "12", "hf:org/small": "22"}))
    assert [point.label for point in chart.plot.points[2:]] == ["openai/gpt", "azure/gpt", "small"]
