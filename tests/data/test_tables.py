"""Records and comment sheets go through one reader, so a table gives both the same rows in every format."""

import gzip
import tracemalloc
import zipfile
from datetime import date, datetime, time
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.reading import count_of, golds_in, questions_in, records_in, save
from tests.support import says
from topla_lc import TopicClassifier, UsageError

FORMATS = [("t.csv", ","), ("t.csv", ";"), ("t.tsv", "\t"), ("t.CSV.gz", ","), ("t.xlsx", None)]


def label(path, out):
    TopicClassifier([says("Parks")], ["Parks", "Rents"]).label(path, out, column="question", progress=False)
    return out


@pytest.mark.parametrize(("name", "delimiter"), FORMATS)
@pytest.mark.parametrize(
    "rows",
    [
        [["Question"], [], [None, " Question ", "Gold"], [0, "a, b", 1], [None] * 3, [1, 7, 2]],
        [["question", "gold", None], ["a, b", 1, "a note"], [7, 2, None]],
        [["question", "gold", None], ["a, b", 1], ["question", "gold"], [7, 2]],
        [["question", "gold"], ["a, b", 1], ["Question", "GOLD"], [7, 2]],
    ],
    ids=["title and index", "notes without a name", "joined files", "joined files that differ in case"],
)
def test_a_sheet_as_people_save_it(tmp_path, name, delimiter, rows):
    path = save(tmp_path / name, rows, delimiter)
    assert questions_in(path) == questions_in(label(path, tmp_path / "out.csv")) == ["a, b", "7"]
    assert golds_in(path) == [("1",), ("2",)]


texts = st.text(st.characters(categories=["L", "N", "P"], include_characters=' \n",;\t'), min_size=1).map(str.strip)


@settings(max_examples=30)
@given(st.lists(texts.filter(bool), min_size=1, max_size=4), st.sampled_from(FORMATS))
def test_any_text_is_read_back(tmp_path_factory, questions, form):
    rows = [["gold", "question"], *([1, question] for question in questions)]
    assert questions_in(save(tmp_path_factory.getbasetemp() / form[0], rows, form[1])) == questions


@pytest.mark.parametrize(
    ("value", "number_format", "gold"),
    [
        (18.0, "0.00", "18"),
        (0.1 + 0.2, None, "0.3"),
        (0.00000015, "0.00E+00", "0.00000015"),
        (-1250.5, '"$"#,##0.00_);\\("$"#,##0.00\\)', "-1250.5"),
        (0.07, "0%", "7%"),
        (1, "0.0%", "100%"),
        (7, '0"%"', "7"),
        (4 / 3, "# ?/?", "4/3"),
        (2134, "00000", "02134"),
        (date(2024, 3, 1), "yyyy\\-mm\\-dd", "2024-03-01"),
        ("1,250", None, "1,250"),
        (True, None, "True"),
        (" 1/2 ", "@", "1/2"),
    ],
)
def test_a_workbooks_gold_is_read_as_it_was_typed(tmp_path, value, number_format, gold):
    (record,) = records_in(save(tmp_path / "t.xlsx", [["question", "gold"], ["a", value]], None, number_format))
    assert record.gold == (gold,)


@settings(max_examples=10)
@given(st.lists(st.decimals(-(10**9), 10**9, places=4), min_size=20, max_size=20))
def test_a_typed_number_keeps_its_value(tmp_path_factory, typed):
    for number_format, scale, unit in (("General", 1, ""), ("0%", 100, "%")):
        rows = [["question", "gold"], *(["a", float(number) / scale] for number in typed)]
        path = save(tmp_path_factory.getbasetemp() / "numbers.xlsx", rows, None, number_format)
        assert [Fraction(gold.removesuffix(unit)) for (gold,) in golds_in(path)] == typed


@pytest.mark.parametrize(
    ("value", "number_format", "message"),
    [
        (datetime(2024, 1, 2), "d-mmm", "stored as the date or time 2024-01-02"),
        (time(3, 4), "h:mm", "stored as the date or time 03:04"),
        ("#DIV/0!", None, "#DIV/0! is a spreadsheet error"),
        ("1250,5", None, "write 1250.5 or 1250, 5"),
        ("=1+1", None, "a formula with no result"),
    ],
)
def test_a_spoilt_gold_is_refused_only_where_gold_is_read(tmp_path, value, number_format, message):
    path = save(tmp_path / "t.xlsx", [["question", "gold", "choices"], ["a", value, "x|y"]], None, number_format)
    with pytest.raises(UsageError, match=f"sheet Sheet, row 2: .*{message}"):
        records_in(path)
    assert questions_in(path, with_gold=False) == ["a"]


def calculated(folder, kind, result):
    """A workbook with a formula's result in it, which spreadsheets save and openpyxl does not."""
    source = save(folder / "plain.xlsx", [["question", "gold"], ["a", "=X"]])
    with zipfile.ZipFile(source) as plain, zipfile.ZipFile(folder / "t.xlsx", "w") as copy:
        for name in plain.namelist():
            saved = f'<c r="B2" t="{kind}"><f>X</f><v>{result}</v>'.encode()
            copy.writestr(
                name, plain.read(name).replace(b"<v></v>", b"<v />").replace(b'<c r="B2"><f>X</f><v />', saved)
            )
    return folder / "t.xlsx"


def test_a_formula_gives_its_saved_result(tmp_path):
    assert golds_in(calculated(tmp_path, "n", 2)) == [("2",)]
    assert golds_in(calculated(tmp_path, "str", "")) == [None]
    with pytest.raises(UsageError, match="row 2: the gold answer #SPILL! is a spreadsheet error"):
        records_in(calculated(tmp_path, "e", "#SPILL!"))


def test_a_gzipped_sheet_is_written_in_the_style_of_its_text(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress("\ufeffid;question\r\n1;a\r\n".encode()))
    header, row, _ = label(tmp_path / "t.csv.gz", tmp_path / "out.csv").read_bytes().decode().split("\r\n")
    assert header.startswith("\ufeffid;question;topics;") and row.startswith("1;a;Parks;")


def test_records_stream_in_flat_memory(tmp_path):
    path = save(tmp_path / "t.csv", [["question", "gold"], *[["word " * 400, 1]] * 2_000], ",")
    tracemalloc.start()
    try:
        assert count_of(path) == 2_000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()
