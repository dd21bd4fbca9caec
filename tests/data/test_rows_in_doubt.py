"""Headers, totals and golds at the edge of the rules, in files and in data frames."""

import unicodedata

import pandas as pd
import pytest

from tests.data.reading import questions_in, save
from tests.data.test_extra_rows import DAY, OPEN, gold
from tests.support import says
from topla_lc import TopicClassifier, UsageError


@pytest.fixture(params=["file", "frame"])
def texts(request, tmp_path):
    def read(rows):
        path = save(tmp_path / "t.csv", rows, ",")
        source = path if request.param == "file" else pd.read_csv(path)
        return questions_in(source, column="Q2")

    return read


@pytest.mark.parametrize(
    "rows",
    [
        [["Name", "Q2"], ["First name", OPEN], ["Ann", "a"]],
        [["Rate", "Q2"], ["Response", "Other (please specify)"], ["Good", "a"]],
        [["Start Date", "Q2"], [None, "Comment"], [DAY, "a"]],
        [["respondent_id", "Which?", None, "Q2"], [None, "Bus", "Tram", "Text"], [11, "Bus", None, "a"]],
        [["Finished", "Q2"], ["Finished", "Tell us more"], [1, "a"]],
        [["V10", "Q2"], ["Finished", "Tell us more"], [1, "a"]],
        [["StartDate", "Q2"], ["Startdatum", "Warum"], [DAY, "a"]],
        [["Q2", "gold"], ["a", 1], ["Total", 1]],
        [["Q2", "gold"], ["a", 1], ["Total score:", 1]],
        [["Q2", "gold"], ["a", 1], ["Total (n = 1)", 1]],
    ],
    ids=str,
)
def test_a_header_or_a_total_is_left_out(texts, rows):
    assert texts(rows) == ["a"]


@pytest.mark.parametrize(
    "rows",
    [
        *([["Q2", "gold"], ["a", 1], [last, 6]] for last in ("Sum 2+4", "Sum 1, 2, 3", "SUM(A1:A3)", "sum([2, 4])")),
        [["kind", "Q2", "gold"], ["product", "2*3", 6], ["sum", "12+30", 42]],
        [["kind", "Q2", "gold"], ["sum", "1 2", 3], ["sum", "2 2", 4], ["sum", "3 2", 5]],
        [["Respondent ID", "Q2"], ["anonymous", "a"], ["17", "b"]],
        [["Q2", "id"], ["Comment", 1], ["b", 2]],
    ],
    ids=str,
)
def test_a_row_that_only_looks_so_is_kept(texts, rows):
    assert len(texts(rows)) == len(rows) - 1


@pytest.mark.parametrize("text", ["EUR 12.000", "R$ 12.000", "12.000 Stück pro Jahr", "12.000 m2"])
def test_a_gold_is_ambiguous_beside_any_currency_or_unit(tmp_path, text):
    with pytest.raises(UsageError, match="ambiguous"):
        gold(tmp_path, text)


def test_the_advice_on_a_gold_keeps_its_sign_and_unit(tmp_path):
    with pytest.raises(UsageError, match=r"write -12000 € or -12\.0000 €"):
        gold(tmp_path, "-12.000 €")


def test_decomposed_accents_are_no_correction(tmp_path):
    source, out = save(tmp_path / "in.csv", [["comment"], ["très bon"]], ","), tmp_path / "out.csv"
    classifier = TopicClassifier(topics=["Café", "Rents"], models=[says("Café")])
    classifier.label(source, out, column="comment", progress=False)
    out.write_text(unicodedata.normalize("NFD", out.read_text("utf-8")), "utf-8")
    counts = classifier.label(source, out, column="comment", progress=False)
    assert (counts["edited"], counts["checked"], counts["gone"]) == (0, 0, 0)
