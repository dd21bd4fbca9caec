"""Scoring free text, and choosing a team for it."""

import json
from math import exp
from statistics import mean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from tests.support import write_jsonl
from topla_lc import ChatEnsemble
from topla_lc.tasks.text_scores import TITLES, all_scores, closest_reference


def test_scores_by_hand():
    # Without articles: cat sat on red mat, against cat sat on mat today quietly.
    scores = all_scores("The cat sat on a red mat.", ["the cat sat on the mat today, quietly"])
    expected = [0, 8 / 11, 5 / 7 * exp(1 - 8 / 7), 10 / 15, 6 / 13, 10 / 15]
    assert scores == pytest.approx(dict(zip(TITLES, expected, strict=True)))


def test_the_best_spelling_counts_and_spellings_are_not_pooled():
    assert all_scores("the Beatles!", ["Wings", "Beatles"])["exact_match"] == 1
    assert all_scores("Wings Beatles", ["Wings", "Beatles"])["bleu_1"] == 0.5


@pytest.mark.parametrize("text", ["Москва столица", "東京都です", "naïve café"])
def test_other_scripts_are_scored(text):
    assert all_scores(text, [text]) == dict.fromkeys(TITLES, 1.0)
    assert set(all_scores(text, ["Ωμέγα δύο"]).values()) == {0}


def test_marks_belong_to_their_words_and_any_scripts_punctuation_does_not():
    assert set(all_scores("दिल", ["दाल"]).values()) == {0}
    assert all_scores("“Oslo”", ["Oslo"])["exact_match"] == all_scores("東京。", ["東京"])["exact_match"] == 1


def test_texts_with_no_content_words_are_not_all_equal():
    assert (all_scores("The", ["A"])["f1"], all_scores("?", ["!"])["exact_match"]) == (0, 0)
    assert all_scores("A", ["a"])["exact_match"] == 1
    assert set(all_scores(None, ["a"]).values()) == {0}


ASCII = st.text("abA 1,.-_'\n", min_size=1, max_size=30).filter(str.strip)


@given(ASCII, ASCII)
def test_rouge_is_the_librarys_default_on_ascii(text, reference):
    scores = all_scores(text, [reference])
    theirs = RougeScorer(["rouge1", "rouge2", "rougeL"]).score(reference, text)
    assert [scores[key] for key in ("rouge_1", "rouge_2", "rouge_l")] == [one.fmeasure for one in theirs.values()]
    assert all(0 <= score <= 1 for score in scores.values())


def test_the_spelling_that_is_taught_is_the_one_that_the_replies_have():
    def taught(gold, *replies):
        return closest_reference(gold, replies)

    assert taught(["Mestreech", "Maastricht"], "It is Maastricht.") == "Maastricht"
    assert taught(["Ada", "Ada King", "King Ada"], "Ada King did.") == "Ada King"
    assert taught(["first", "second one"], "Neither.") == "first"


def wordy_records(rows, recall, seed=0):
    rng = np.random.default_rng(seed)
    records = []
    for row in range(rows):
        words = [f"w{row}x{place}" for place in range(6)]
        replies = {
            name: " ".join(word if rng.random() < share else f"{name}{word}" for word in words)
            for name, share in recall.items()
        }
        outputs = {name: {"samples": [reply]} for name, reply in replies.items()}
        records.append({"id": row, "gold": " ".join(words), "outputs": outputs})
    return records


def test_pruning_is_by_the_focal_diversity_of_missed_unigrams(tmp_path, topla):
    records = wordy_records(30, {"a": 0.8, "b": 0.6, "c": 0.5, "d": 0.3})
    del records[0]["outputs"]["b"]

    def literal(team):
        episodes = [
            [word not in row["outputs"].get(name, {"samples": [""]})["samples"][0].split() for name in team]
            for row in records
            for word in row["gold"].split()
        ]
        size, rhos = len(team), []
        for focal in range(size):
            misses = [sum(missed) for missed in episodes if missed[focal]]
            rhos.append(1 - mean(j * (j - 1) / (size * (size - 1)) for j in misses) / mean(j / size for j in misses))
        return mean(rhos)

    path = write_jsonl(tmp_path / "records.jsonl", records)
    teams = json.loads(topla("prune", path, "--task", "text", "--method", "paper", "--top", 20, "--json"))
    assert len(teams) == 11
    assert [team["score"] for team in teams] == pytest.approx(
        sorted((literal(t["models"]) for t in teams), reverse=True)
    )
    assert all(team["score"] == team["diversity"] for team in teams)


@pytest.mark.parametrize(("recall", "size"), [({"a": 0.3, "b": 0.95, "c": 0.3}, 1), (dict.fromkeys("abcde", 0.6), 5)])
def test_auto_takes_one_model_or_a_team_as_the_rows_show(tmp_path, topla, recall, size):
    path = write_jsonl(tmp_path / "records.jsonl", wordy_records(200, recall))
    report = json.loads(topla("fit", path, "--task", "text", "--out", tmp_path / "saved", "--json"))
    assert len(report["team"]) == size
    assert report["ensemble"]["f1"] >= max(line["f1"] for line in report["members"].values())
    assert report["teams"][0]["accuracy"] == pytest.approx(report["ensemble"]["f1"], abs=0.06)
    printed = topla("eval", tmp_path / "saved", path, "--report", tmp_path / "page.html")
    assert all(title in printed and title in (tmp_path / "page.html").read_text() for title in TITLES.values())
    assert "Scores on 40 unseen rows" in printed


@pytest.mark.parametrize("seed", range(3))
def test_a_listed_team_scores_what_it_would_alone(seed):
    rng, skills = np.random.default_rng(seed), {"a": 0.2, "b": 0.7, "c": 0.6, "d": 0.5}
    rows = [
        {
            "gold": "x",
            "outputs": {
                n: {"samples": ["x" if rng.random() < p else f"y{rng.integers(3)}"]} for n, p in skills.items()
            },
        }
        for _ in range(60)
    ]
    for team in ChatEnsemble.from_records(rows, task="text").prune(rows, method="paper", top=11, progress=False):
        report = ChatEnsemble.from_records(rows, team["models"], task="text").evaluate(rows, progress=False)
        assert team["accuracy"] == pytest.approx(report["ensemble"]["f1"])
        assert team["models"][0] != "a"


def test_a_cut_off_reply_is_scored_as_it_would_be_given(tmp_path, topla):
    rows = [{"id": n, "gold": "x y", "outputs": {"a": {"samples": ["x"], "finish": ["length"]}}} for n in range(20)]
    path = write_jsonl(tmp_path / "records.jsonl", rows)
    report = json.loads(topla("fit", path, "--task", "text", "--out", tmp_path / "saved", "--json"))
    assert report["ensemble"]["f1"] == pytest.approx(2 / 3)
    assert "right and wrong" in topla.refuses("tune", path, "--task", "text")
