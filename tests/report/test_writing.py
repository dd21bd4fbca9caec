"""Whole pages, for every kind of ensemble."""

import html
import os
import re
from pathlib import Path

import numpy as np
import pytest

from tests.report.pools import THREE, fitted, spelt_rows, voted
from tests.support import number_records, write_jsonl
from topla_lc.decide.abstention import Abstention
from topla_lc.errors import StorageError
from topla_lc.fitting.scores import score
from topla_lc.report.page import write_page

SKILLS = {"a": 0.8, "b": 0.7, "c": 0.7}


def words_of(path):
    page = path.read_text(encoding="utf-8")
    assert not re.search(r"\b(nan|inf|None)\b", page)
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


@pytest.fixture
def page(tmp_path):
    def written(*arguments):
        write_page(tmp_path / "report.html", *arguments)
        return words_of(tmp_path / "report.html")

    return written


def test_the_table_has_the_reports_figures(page):
    words = page(*voted(spelt_rows(THREE, {"a": 0.001, "b": 0.002, "c": 0.004})))
    assert "ensemble 87.5 52.9–97.8 3 $0.007" in words
    assert "c 75.0 40.9–92.9 1 $0.004 a 62.5" in words
    assert "The ensemble ties with the plain vote." in words


def test_fit_and_eval_both_write_it(topla, tmp_path):
    learning = write_jsonl(tmp_path / "learning.jsonl", number_records(60, SKILLS))
    further = write_jsonl(tmp_path / "further.jsonl", number_records(30, SKILLS, seed=1, start=100))
    topla("fit", learning, "--task", "number", "--out", tmp_path / "saved", "--report", tmp_path / "fit.html")
    topla("eval", tmp_path / "saved", further, "--report", tmp_path / "eval.html")
    assert "Scores on 12 unseen rows" in words_of(tmp_path / "fit.html")
    words = words_of(tmp_path / "eval.html")
    assert "Scores on 30 unseen rows" in words and "accuracy on the training rows" in words


def test_without_gold_nothing_is_claimed(page):
    words = page(*fitted([row | {"gold": None} for row in number_records(40, SKILLS)]))
    assert "nothing could be scored" in words and "estimated accuracy" in words


def test_one_member(page):
    words = page(*voted(spelt_rows({"a": "1121"})))
    assert "Only one model was scored" in words and "no K to vary" in words


def test_a_hundred_members(page):
    words = page(*voted(number_records(12, {f"model-{n}": 0.3 + n / 200 for n in range(100)})))
    assert "100 of 100 models" in words and "Only 12 are shown" in words


def test_members_that_were_not_asked(page):
    examples, ensemble, _ = voted(spelt_rows(THREE), team=["a", "b"])
    words = page(examples, ensemble, score(examples, ensemble.decider, ["a", "b", "gone"], "gone"))
    assert "Not asked on these rows: gone" in words and "against the best model on these rows" in words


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
    words = page(*voted(rows, "choice"))
    assert "no K to vary" in words and "recorded without its question" in words


def test_an_adaptive_ensemble_with_a_bound_on_its_error(page):
    words = page(*fitted(number_records(120, SKILLS, k=3), adaptive=True, max_error=0.3))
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
    words = page(*fitted(rows, "labels"))
    assert "micro F1 macro F1" in words and "Micro F1 against cost" in words and '["' not in words


@pytest.mark.parametrize(
    ("answers", "options", "said"),
    [
        ({"a": "1", "b": "1"}, {}, "No row has one model right and another wrong."),
        ({"a": "--", "b": "--"}, {}, "it answers none of these rows"),
        ({"a": "12", "b": "21"}, {"abstention": Abstention(min_confidence=0.9)}, "it abstained: the confidence is 0.5"),
    ],
)
def test_rows_with_nothing_to_show(page, answers, options, said):
    assert said in page(*voted(spelt_rows(answers), **options))


def test_characters_that_cannot_be_shown_are_replaced(page):
    examples, ensemble, report = voted(spelt_rows(THREE), best="a")
    examples[3].record.question = "nul\x00 half\ud800 flip\u202e."
    assert "nul\ufffd half\ufffd flip\ufffd." in page(examples, ensemble, report)


@pytest.mark.parametrize("where", ["folder/file/report.html", "folder"])
def test_a_bad_path_is_one_line_and_leaves_nothing(tmp_path, monkeypatch, where):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    Path("folder/file").touch()
    with pytest.raises(StorageError, match=r"^cannot write the report to .+: .+\Z"):
        write_page(Path(where), *voted(spelt_rows(THREE)))
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "file"]


def test_a_failed_write_keeps_the_old_page(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "report.html"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(StorageError, match="No space left"):
        write_page(path, *voted(spelt_rows(THREE)))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
