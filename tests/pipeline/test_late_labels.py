"""Labels that arrive later find their rows, and are answers."""

import csv

import pytest
from openpyxl import load_workbook

from tests.support import decision, says
from topla_lc import ChatEnsemble, UsageError

IDS = ["-abc", "=A1", "+x1", "@me", "-5", "+15551234", "'-quoted", "1.10", "1.1", "007", 2**62 + 1, "\t=x", "-", 3]


def records(ids):
    return [{"id": one, "question": f"Q{n}", "outputs": {"a": {"samples": [str(n)]}}} for n, one in enumerate(ids)]


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.tsv", "sheet.xlsx"])
def test_any_id_survives_a_sheet_to_label(tmp_path, name):
    llm = ChatEnsemble.from_records(rows := records(IDS), task="number")
    llm.suggest_labels(rows, out=(sheet := tmp_path / name))
    if name.endswith("xlsx"):
        for row in (book := load_workbook(sheet)).active.iter_rows(2):
            assert row[0].data_type == "s"
            row[-1].value = int(row[1].value[1:])
        book.save(sheet)
    else:
        delimiter = "\t" if name.endswith("tsv") else ","
        header, *body = csv.reader(sheet.read_text("utf-8-sig").splitlines(), delimiter=delimiter)
        assert "=A1" not in [row[0] for row in body]
        with sheet.open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([header, *([*row[:-1], row[1][1:]] for row in body)])
    report = llm.evaluate(rows, labels=sheet, progress=False)
    assert (report["rows"], report["ensemble"]["accuracy"]) == (len(IDS), 1)


def test_an_id_that_a_spreadsheet_took_for_a_number_is_found_unless_two_fit(recwarn):
    llm = ChatEnsemble.from_records(rows := records(["+155", "007", "01", "001"]), task="number")
    report = llm.evaluate(rows, labels={155: 0, 7: 1, 1: 2}, progress=False)
    assert (report["rows"], report["ensemble"]["accuracy"]) == (2, 1)


def logged(tmp_path, reply, **settings):
    llm = ChatEnsemble(models=[says(reply)], log=(log := tmp_path / "log.jsonl"), **settings)
    return llm, log, [decision(llm.invoke(f"Question {n}?"))["id"] for n in range(3)]


@pytest.mark.parametrize(("task", "reply"), [("number", "4"), ("short", "Yes"), ("text", "That is true of Oslo.")])
@pytest.mark.parametrize("marks", [(True, True, False), ("TRUE", "FALSE", "TRUE"), (True, "4", "5"), ("correct",) * 3])
def test_a_verdict_is_not_taken_for_the_answer(tmp_path, task, reply, marks):
    llm, log, ids = logged(tmp_path, reply, task=task)
    for method in (llm.evaluate, llm.fit):
        with pytest.raises(UsageError, match="a label is the right answer itself"):
            method(log, labels=dict(zip(ids, marks, strict=True)), progress=False)
    with pytest.raises(UsageError, match="a label is the right answer itself"):
        llm.evaluate([{"id": 1, "question": "2 + 2?"}], labels={1: True}, progress=False)


@pytest.mark.parametrize(
    ("reply", "settings"), [("True.", {"task": "short"}), ("A", {"task": "choice", "choices": ["True", "False"]})]
)
def test_true_may_be_the_answer(tmp_path, reply, settings):
    llm, log, ids = logged(tmp_path, reply, **settings)
    report = llm.evaluate(log, labels=dict(zip(ids, (True, True, False), strict=True)), progress=False)
    assert report["ensemble"]["accuracy"] == pytest.approx(2 / 3)
