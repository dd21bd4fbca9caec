"""The page's figures against values worked on paper."""

from math import sqrt

import numpy as np
import pytest

from tests.report.pages import THREE, lie_at, spelt_rows
from tests.support import number_records
from tests.tasks.meaning.scripted import judge_of
from topla_lc import ChatEnsemble

APART = {"a": "211" * 10, "b": "121" * 10, "c": "112" * 10}
COSTS = {"a": 0.001, "b": 0.002, "c": 0.004}


def test_noise_counts_only_the_rows_on_which_two_differ(page):
    others = "1" * 6 + "2" + "1" * 13
    words = page.of_vote(spelt_rows({"a": "2" * 6 + "1" * 14, "b": others, "c": others}), best="a").words
    assert f"+25.0 ± {196 * sqrt(6 + 1 + 2 - 5**2 / 20) / 20:.1f} points" in words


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
def test_the_headline_owns_up(page, a, others, result, headline):
    assert page.of_vote(spelt_rows({"a": a, "b": others, "c": others}), best="a").verdict == (result, headline)


def test_a_win_must_be_clear_against_every_single_model(page):
    won = page.of_vote(spelt_rows(APART, COSTS), best="a")
    assert won.verdict == ("win", "Yes: the ensemble beats the best single model by 33.3 points.")
    assert "A question takes 3 calls and costs $0.007, against $0.001." in won.words
    _, headline = page.of_vote(spelt_rows(APART | {"c": "112" + "1" * 27}), best="a").verdict
    assert headline.startswith("Probably") and "3.3 points" in headline


def test_a_recalibrated_member_that_does_as_well_takes_the_win_away(page):
    """Each member ranks the options well, but leans so far to the first that it always names that."""
    probs = [[0.9, 0.1], [0.6, 0.4]]
    rows = [
        {"id": n, "gold": "xy"[n % 2], "choices": ["x", "y"], "outputs": {one: {"probs": probs[n % 2]} for one in "ab"}}
        for n in range(200)
    ]
    shown = page.of_fit(rows, "choice", min_models=2)
    assert shown.verdict[1] == "Not proven: on these rows one model alone does at least as well."
    assert f"0.0 ± {196 * sqrt(2) / 40:.1f} points A tie against one model recalibrated alone" in shown.words
    assert lie_at(shown.chart("cost").points("alone"), (1, 100))


def test_one_model_alone_is_enough_unless_the_vote_clearly_beats_it(page):
    alike = page.of_one_member(spelt_rows({"a": "1112" * 8, "b": "1112" * 8}), "a")
    assert alike.verdict[1] == "One model is enough: the ensemble calls it alone."
    apart = page.of_one_member(spelt_rows(APART), "a")
    assert apart.verdict[0] == "loss"
    assert "It loses 33.3 points to the plain vote of 3, which is more than noise." in apart.words


def test_cost_is_in_dollars_if_all_are_known_and_else_in_calls(page):
    priced = page.of_one_member(spelt_rows(THREE, COSTS), "a").chart("cost")
    assert lie_at(priced.points("other"), (2, 62.5), (4, 75)) and lie_at(priced.points("vote"), (7, 87.5))
    assert priced.x_ticks == ["$0", "$2", "$4", "$6", "$8"]
    assert priced.y_ticks == ["60", "65", "70", "75", "80", "85", "90"]
    unknown = page.of_vote(spelt_rows(THREE, COSTS | {"b": None})).chart("cost")
    assert "calls per question" in unknown.title and lie_at(unknown.points("ensemble"), (3, 87.5))


def test_costs_far_apart_get_a_log_axis_with_a_place_for_a_free_model(page):
    chart = page.of_vote(spelt_rows(THREE, {"a": 0, "b": 2e-5, "c": 0.004})).chart("cost")
    assert "log scale" in chart.title and chart.x_ticks == ["$0", "$0.01", "$0.1", "$1", "$10"]
    free, cheap, _ = chart.points("team")
    assert free[0] == 0 < cheap[0]


def test_teams_come_from_fitting_and_say_so(page):
    assert "No teams of two or more were weighed" in page.of_vote(spelt_rows(THREE)).part("teams")
    shown = page.of_fit(number_records(60, {"a": 0.8, "b": 0.7, "c": 0.7}), method="paper")
    chart, chosen = shown.chart("teams"), set(shown.report["team"])
    for kind in ("ensemble", "other"):
        teams = [one for one in shown.report["teams"] if (set(one["models"]) == chosen) == (kind == "ensemble")]
        places = sorted((one["diversity"], 100 * one["accuracy"]) for one in teams if len(one["models"]) > 1)
        assert lie_at(chart.points(kind), *places)
    assert "training rows" in chart.title


def test_who_fails_together(page):
    shown = page.of_vote(spelt_rows(THREE))
    assert "1 c 50 100 2 2 a 33 33 3 3 b 67 33 3 its usual error rate 25 38 38" in shown.part("failures")
    assert "On 12.5% of the rows every model is wrong." in shown.words
    assert all(f'"heat{shade}">{share}<' in shown.source for shade, share in ((0, 33), (2, 67), (4, 100)))
    assert "1 a 0 2 b 0 1 its usual" in page.of_vote(spelt_rows({"a": "11", "b": "12"})).part("failures")


def test_coverage_and_calibration(page):
    shown = page.of_vote(spelt_rows(THREE), min_confidence=0.5)
    coverage, calibration = shown.chart("coverage"), shown.chart("calibration")
    assert lie_at(coverage.line("curve"), (50, 25), (87.5, 100 / 7), (100, 12.5))
    assert lie_at(coverage.points("ensemble"), (87.5, 100 / 7))
    assert lie_at(calibration.points("ensemble"), (100 / 3, 100), (200 / 3, 100), (100, 75))
    assert calibration.labels == ["1", "3", "4"] and calibration.has_intervals


def test_k_takes_the_first_samples(page):
    rows = spelt_rows({"a": ["211", "111", "122", "221"], "b": ["211", "311", "111", "211"]})
    chart = page.of_vote(rows, best="a").chart("growth")
    assert lie_at(chart.points("team"), (1, 50), (2, 50), (3, 50))
    assert lie_at(chart.points("ensemble"), (1, 50), (2, 50), (3, 75))


def test_without_k_the_members_vary(page):
    shown = page.of_vote(spelt_rows(THREE))
    assert "no K to vary" in shown.part("growth")
    # c alone, then with a, which wins their ties.
    assert lie_at(shown.chart("growth").points("vote"), (1, 75), (2, 62.5), (3, 87.5))


def test_the_growing_vote_scores_as_an_ensemble_of_those_members_does(page):
    rng = np.random.default_rng(0)
    rows = spelt_rows({name: "".join(rng.choice(list("1123-"), 80)) for name in "abcde"})
    shown = page.of_vote(rows)
    ranked = sorted("abcde", key=lambda name: -shown.report["members"][name]["accuracy"])
    teams = [ChatEnsemble.from_records(rows, sorted(ranked[:size]), task="number") for size in range(1, 6)]
    scores = [100 * team.evaluate(rows, progress=False)["ensemble"]["accuracy"] for team in teams]
    assert lie_at(shown.chart("growth").line("vote"), *enumerate(scores, 1))


def test_wins_and_losses_are_both_shown(page):
    rows = spelt_rows({"a": "2211", "b": "1121", "c": "1-21", "d": "1121"})
    wins, losses = page.of_vote(rows, best="a").part("disagreements").split("Ensemble wrong, ")
    assert "wrong: 2 rows Row q0" in wins
    assert "✓ right 1 b , d ✗ wrong 2 a ✗ wrong (no answer) c" in wins.partition("Row q1")[2]
    assert "right: 1 row Row q2 Question 2? Gold 1 Ensemble 2" in losses


def test_a_reply_is_one_that_gave_its_camps_answer(page):
    outputs = {"a": {"samples": ["It is 1.", "So 2.", "2"]}, "b": {"samples": ["Surely 1."] * 3}}
    words = page.of_vote([{"gold": "1", "outputs": outputs}], best="a").words
    assert "✓ right 1 b Reply of b Surely 1." in words and "✗ wrong 2 a Reply of a So 2." in words


def test_members_that_an_adaptive_ensemble_did_not_need_cast_no_vote(page):
    words = page.of_vote(spelt_rows(dict.fromkeys("abcdefg", "1") | {"h": "2"}), adaptive=True).words
    assert "✓ right 1 a , b , c It stopped before asking d , e , f , g , h ." in words


def test_sets_of_labels_are_scored_by_micro_f1(page):
    given = [(["cats", "dogs"], '["cats"]'), (["dogs"], '["dogs", "fish"]'), (["fish"], '["fish"]')]
    rows = [{"gold": gold, "outputs": {name: {"samples": [reply]} for name in "ab"}} for gold, reply in given]
    shown = page.of_vote(rows, "labels")
    assert shown.report["ensemble"]["micro_f1"] == 2 * 3 / (4 + 4)
    assert lie_at(shown.chart("cost").points("ensemble"), (2, 75))
    assert lie_at(shown.chart("growth").points("vote"), (1, 75), (2, 75))


def test_many_rows_are_sampled_and_the_noise_is_that_of_all(page, monkeypatch):
    monkeypatch.setattr("topla_lc.report.study.MOST_ROWS", 30)
    shown = page.of_vote(spelt_rows({"a": "2" * 90, "b": "1" * 90, "c": "1" * 90}), best="a")
    assert "From a random 30 of the 90 rows." in shown.part("coverage")
    assert "On 90 unseen rows" in shown.words and f"+100.0 ± {196 * sqrt(2) / 90:.1f} points" in shown.words


def test_fewer_samples_cost_no_new_verdicts_of_the_judge(page):
    outputs = {"a": {"answers": ["Paris", "the French capital", "Lyon"]}, "b": {"answers": ["Nice", "Metz", "Paris"]}}
    rows = [{"question": "Where?", "gold": "Paris", "outputs": outputs}]
    with_page, without = (judge_of(["Paris", "the French capital"]) for _ in range(2))
    assert len(page.of_vote(rows, "short", judge=with_page).chart("growth").points("ensemble")) == 3
    ChatEnsemble.from_records(rows, task="short", judge=without).evaluate(rows, progress=False)
    assert len(with_page.asked) == len(without.asked) > 0


def test_a_point_keeps_its_provider_only_where_that_tells_it_apart(page):
    chart = page.of_vote(spelt_rows({"openai/gpt": "11", "azure/gpt": "12", "hf:org/small": "22"})).chart("cost")
    assert chart.labels[2:] == ["openai/gpt", "azure/gpt", "small"]
