"""Rows that are no data, and gold numbers that could be read in two ways."""

import pytest

from tests.data.reading import questions_in, records_in, save
from topla_lc import UsageError

DAY, OPEN = "2024-03-01 10:00", "Open-Ended Response"
HEADERS = {
    "SurveyMonkey": [["Respondent ID", "Collector ID", "Why?"], [None, None, OPEN], [11, 5]],
    "without its ids": [["Age", "Why?"], ["Response", OPEN], ["18-24"]],
    "one column": [["Why?"], [OPEN], []],
    "in Spanish": [["Respondent ID", "Collector ID", "Why?"], [None, None, "Respuesta abierta"], [11, 5]],
    "with options": [["respondent_id", "Which?", None, "Why?"], [None, "Bus", "Tram", "Text"], [11, "Bus", None]],
    "Qualtrics": [["StartDate", "Q1"], ["Start Date", "Tell us more"], [DAY]],
    "in German": [["RecordedDate", "Q1"], ["Aufgezeichnetes Datum", "Warum"], [DAY]],
    "legacy": [["V1", "V8", "Q1"], ["ResponseID", "StartDate", "Tell us more"], ["R_abc", DAY]],
    "legacy with ids": [["Q1"], ["Tell us more"], ["{'ImportId': 'QID1-TEXT'}"], []],
    "only questions": [["Q1", "Q2"], ["How old are you?", "What would you change?"], [31]],
}
FORMS = [("t.csv", ","), ("t.xlsx", None)]


def questions(folder, form, rows, column):
    return questions_in(save(folder / form[0], rows, form[1]), column=column)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tool", HEADERS)
def test_a_surveys_further_headers_are_no_data(tmp_path, form, tool):
    *headers, start = HEADERS[tool]
    first, second = [*start, "Why so few buses?"], [*start, "Response"]
    for rows in ([*headers, first, second], [*headers, first, *headers, second], [headers[0], first, second]):
        assert questions(tmp_path, form, rows, headers[0][-1]) == ["Why so few buses?", "Response"]


@pytest.mark.parametrize(
    "rows",
    [
        [["id", "text"], [1, "Text"], [2, "b"]],
        [["Start Date", "End Date", "text"], [None, None, "Start date"], [DAY, DAY, "b"]],
        [["ResponseId", "text"], [None, "a"], ["R_1", "b"]],
        [["ResponseId", "text"], ["first", "a"], ["second", "b"]],
        [["Q1"], ["Why are rents so high?"], ["b"]],
        [["text", "Parks", "Rents"], ["a", "Parks", "Rents"], ["b", None, "Rents"]],
        [["text", "kind"], ["Why?", OPEN], ["Which?", "Other (please specify)"]],
        [["text"], ["a"], ["Total"]],
        [["id", "text"], [1, "a"], [2, "Total"]],
        [["text", "gold"], ["a", 1], ["Total", 2], ["b", 3], ["Average", 2]],
        [["text", "gold"], ["a", "b"], ["Total", "Gesamt"]],
        [["text", "gold"], ["a", 1], ["Total of 2 and 3?", 5]],
        [["firm", "text"], ["Esso", "a"], ["Total", "I paid 5 euros"]],
    ],
    ids=lambda rows: str(rows)[:50],
)
def test_rows_that_only_look_so_are_data(tmp_path, rows):
    assert len(questions(tmp_path, FORMS[0], rows, "Q1" if rows[0] == ["Q1"] else "text")) == len(rows) - 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "footer",
    [
        [[None, "Total", 3]],
        [[], ["TOTAL:", "2 questions", "3 €"], []],
        [["Grand Total", None, "=SUM(C2:C3)"], ["Average", None, 1.5]],
        [[None, "Summe"]],
    ],
)
def test_a_row_of_totals_is_no_question(tmp_path, form, footer):
    rows = [["id", "question", "gold"], [1, "a", 1], [2, "b", 2], *footer]
    assert questions(tmp_path, form, rows, None) == ["a", "b"]
    assert questions(tmp_path, form, [*rows, [], [3, "c", 3]], None) == ["a", "b", "c"]


def gold(folder, text, delimiter=";"):
    (record,) = records_in(save(folder / "t.csv", [["question", "gold"], ["a", text]], delimiter))
    return record.gold[0]


@pytest.mark.parametrize("text", ["12.000", "-1.250", "12.000 €", "$2,500", "1.500kg"])
def test_a_mark_before_three_digits_is_ambiguous_beside_semicolons(tmp_path, text):
    with pytest.raises(UsageError, match=r"line 2: .* is ambiguous beside semicolons; write") as refusal:
        gold(tmp_path, text)
    advised = str(refusal.value).rpartition("write ")[2].split(" or ")
    assert [gold(tmp_path, one) for one in advised] == advised
    assert gold(tmp_path, text, ",") == text


def test_a_decimal_comma_beside_tabs_is_not_taken_for_a_list(tmp_path):
    with pytest.raises(UsageError, match=r"write 1250\.5 or 1250, 5"):
        gold(tmp_path, "1250,5", "\t")


@pytest.mark.parametrize(
    ("text", "read"),
    [("1.250.000", "1250000"), ("12,5 %", "12.5 %"), ("€ 1.250,50", "€ 1250.50")]
    + [(text, text) for text in ("0.125", "12.5", "1234.567", "1,250.5", "1.2.3", "01.02.2024", "192.168.100.200")],
)
def test_other_numbers_beside_semicolons(tmp_path, text, read):
    assert gold(tmp_path, text) == read
