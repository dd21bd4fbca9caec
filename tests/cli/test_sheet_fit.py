"""Fitting on the checked rows of a labelled sheet."""

import csv
import json

import pytest
from openpyxl import Workbook

from tests.cli.test_corrections import cells, edit, read
from tests.cli.test_label import command, server  # noqa: F401
from tests.data.reading import records_in
from topla_lc import TopicClassifier

# ruff: noqa: F811
WORDS = ("parks", "- rents", "rain")
SOURCE = "id,comment,Status\n" + "".join(f"{n},{WORDS[n % 3]} {n},x\n" for n in range(36))
CHECKS = {str(n): {"checked": "ok"} for n in range(30)} | {"2": {"checked": "Parks"}, "3": {"checked": "none"}}


@pytest.fixture
def fit(server, tmp_path):
    options = ("--column", "comment", "--topics", tmp_path / "topics.txt", "--api-base", server.api_base)
    return lambda source, *more: ("fit", source, *options, "-m", "openai/a", "-k", 2, "--out", tmp_path / "fit", *more)


def test_the_gold_is_what_was_checked(topla, command, tmp_path):
    topla(*command(SOURCE, "--where", "id<6"))
    edit(out := tmp_path / "out.csv", CHECKS | {"4": {"topics": "Parks; Rents"}, "1": {"checked": "OK"}, "0": {}})
    for gold_column in (None, "checked"):
        records = sorted(records_in(out, column="comment", gold_column=gold_column), key=lambda record: record.id)
        assert [record.gold for record in records] == [None, ("Rents",), ("Parks",), ("none",), ("Parks; Rents",), ()]
    assert (records[1].question, records[1].unused) == ("- rents 1", ())


@pytest.mark.parametrize("way", ["several", "one topic in one order, saved as a workbook"])
def test_a_fit_pays_for_nothing_twice(topla, command, fit, server, tmp_path, way):
    label = command(SOURCE, "-k", 2, "--sample", 36)
    topla(*label if way == "several" else [*(one for one in label if one != "--multi"), "--orders", 1])
    edit(source := tmp_path / "out.csv", CHECKS)
    if way != "several":
        book = Workbook()
        for row in csv.reader(source.open(encoding="utf-8-sig")):
            book.active.append(row)
        book.save(source := tmp_path / "corrected.xlsx")
    served = server.samples_served
    assert json.loads(topla(*fit(source, "--json")))["rows"] > 0
    assert json.loads(topla("eval", tmp_path / "fit", source, "--column", "comment", "--json"))["rows"] > 0
    topla(
        "label",
        tmp_path / "in.csv",
        "--column",
        "comment",
        "--ensemble",
        tmp_path / "fit",
        "--out",
        tmp_path / "out.csv",
    )
    assert server.samples_served == served
    marks = cells(tmp_path / "out.csv", "to_check")
    fitted_on = {key for key, (mark,) in marks.items() if mark == "random, fitted on"}
    assert len(fitted_on) > 15 and fitted_on <= CHECKS.keys()


def test_a_fit_from_python_reuses_the_samples_too(server, tmp_path):
    (tmp_path / "in.csv").write_text(SOURCE)
    TopicClassifier([server.member()], ["Parks", "Rents"]).label(
        tmp_path / "in.csv", out := tmp_path / "o.csv", column="comment"
    )
    edit(out, CHECKS)
    assert TopicClassifier([server.member()], ["Parks", "Rents"]).fit(out, column="comment").report["rows"] > 0
    assert TopicClassifier([server.member()], ["Parks", "Rents"]).evaluate(out, column="comment")["rows"] == 30
    assert len(server.calls) == len(read(out))


def test_mistakes_are_named(topla, command, fit, server, tmp_path):
    topla(*command(SOURCE, "-k", 2))
    edit(out := tmp_path / "out.csv", CHECKS)
    assert topla(*fit(out, "--temperature", 1, "--dry-run")).startswith("60 calls") and "no samples from" in topla.err
    assert "not to number" in topla.refuses(*fit(out, "--task", "number"))
    assert "goes with --topics" in topla.refuses("fit", out, "--task", "labels", "--multi", "--out", tmp_path / "fit")
    edit(out, {"7": {"checked": "Prks"}})
    assert f"row {list(read(out)).index('7') + 2}: the gold answer 'Prks'" in topla.refuses(*fit(out))
