"""Whole pages, for every kind of ensemble."""

import os

import numpy as np
import pytest

from tests.report.pages import THREE, Page, fitted_to_prefer, spelt_rows
from tests.support import number_records, write_jsonl
from topla_lc import ChatEnsemble, StorageError, UsageError

SKILLS = {"a": 0.8, "b": 0.7, "c": 0.7}


def test_the_table_has_the_reports_figures(page):
    words = page.of_vote(spelt_rows(THREE, {"a": 0.001, "b": 0.002, "c": 0.004})).words
    assert "ensemble 87.5 52.9-97.8 3 $0.007" in words
    assert "c 75.0 40.9-92.9 1 $0.004 a 62.5" in words
    assert "The ensemble ties with the plain vote." in words


def test_fit_and_eval_both_write_it(topla, tmp_path):
    learning = write_jsonl(tmp_path / "learning.jsonl", number_records(60, SKILLS))
    further = write_jsonl(tmp_path / "further.jsonl", number_records(30, SKILLS, seed=1, start=100))
    topla("fit", learning, "--task", "number", "--out", tmp_path / "saved", "--report", tmp_path / "fit.html")
    topla("eval", tmp_path / "saved", further, "--report", tmp_path / "eval.html")
    assert "Scores on 12 unseen rows" in Page(tmp_path / "fit.html").words
    words = Page(tmp_path / "eval.html").words
    assert "Scores on 30 unseen rows" in words and "accuracy on the training rows" in words


def test_without_gold_nothing_is_claimed(page):
    words = page.of_fit([row | {"gold": None} for row in number_records(40, SKILLS)]).words
    assert "nothing could be scored" in words and "estimated accuracy" in words


def test_one_member(page):
    words = page.of_vote(spelt_rows({"a": "1121"})).words
    assert "Only one model was scored" in words and "no K to vary" in words


def test_a_hundred_members(page):
    words = page.of_vote(number_records(12, {f"model-{n}": 0.3 + n / 200 for n in range(100)})).words
    assert "100 of 100 models" in words and "Only 12 are shown" in words


def test_members_that_were_not_asked(page):
    rows = spelt_rows(THREE)
    llm = fitted_to_prefer("a", ChatEnsemble.from_records(rows, task="number"), rows[0], max_models=1)
    words = page.of_scoring(llm, spelt_rows({"a": THREE["a"], "b": THREE["b"]})).words
    assert "Not asked on these rows: c" in words


def test_probabilities_have_no_k(page):
    rng = np.random.default_rng(0)
    rows = [
        {
            "gold": "xyz"[row % 3],
            "choices": list("xyz"),
            "outputs": {name: {"probs": rng.dirichlet(1 + 2 * np.eye(3)[row % 3]).tolist()} for name in "abc"},
        }
        | {"id": row}
        for row in range(60)
    ]
    words = page.of_vote(rows, "choice").words
    assert "no K to vary" in words and "recorded without its question" in words


def test_an_adaptive_ensemble_with_a_bound_on_its_error(page):
    words = page.of_fit(number_records(120, SKILLS, k=3), adaptive=True, max_error=0.3).words
    assert "It calls up to" in words and "error bound" in words and "with no early stop" in words


def test_labels(page):
    topics, rng = ["cats", "dogs", "fish"], np.random.default_rng(0)
    rows = [
        {
            "question": f"Comment {row}",
            "gold": topics[: row % 3 + 1],
            "outputs": {
                name: {"samples": [", ".join(topics[: rng.choice([row % 3 + 1, 1])]) for _ in range(2)]}
                for name in "ab"
            },
        }
        for row in range(40)
    ]
    words = page.of_fit(rows, "labels").words
    assert "micro F1 macro F1" in words and "Micro F1 against cost" in words and '["' not in words


@pytest.mark.parametrize(
    ("answers", "options", "said"),
    [
        ({"a": "1", "b": "1"}, {}, "No row has one model right and another wrong."),
        ({"a": "--", "b": "--"}, {}, "it answers none of these rows"),
        ({"a": "12", "b": "21"}, {"min_confidence": 0.9}, "it abstained: the confidence is 0.5"),
    ],
)
def test_rows_with_nothing_to_show(page, answers, options, said):
    assert said in page.of_vote(spelt_rows(answers), **options).words


def test_characters_that_cannot_be_shown_are_replaced(page):
    rows = spelt_rows(THREE)
    rows[3]["question"] = "nul\x00 half\ud800 flip\u202e."
    assert "nul\ufffd half\ufffd flip\ufffd." in page.of_vote(rows, best="a").words


@pytest.mark.parametrize("where", ["folder.html/file/report.html", "folder.html"])
def test_a_bad_path_is_one_line_and_leaves_nothing(page, tmp_path, where):
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "folder.html/file").touch()
    page.path = tmp_path / where
    with pytest.raises(UsageError, match=r"^.+folder\.html.*\Z"):
        page.of_vote(spelt_rows(THREE))
    assert [path.name for path in tmp_path.rglob("*")] == ["folder.html", "file"]


def test_a_failed_write_keeps_the_old_page(page, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    page.path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(StorageError, match=r"^cannot write .+report\.html: No space left.+\Z"):
        page.of_vote(spelt_rows(THREE))
    assert (list(tmp_path.iterdir()), page.path.read_text()) == ([page.path], "old")
