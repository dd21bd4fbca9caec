"""What a person does to a labelled sheet survives the next run, and sheets are read as they come."""

import csv
import random

import pytest
from openpyxl import Workbook, load_workbook
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table

from tests.cli.test_label import ADDED, command, server, workbook  # noqa: F401
from tests.data.reading import questions_in
from topla_lc import TopicClassifier

# ruff: noqa: F811
SOURCE = "id,comment\n1,parks for everyone\n2,rents are too high\n3,rain\n4,rain\n5,- mumble\n6,\n"


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def save(path, rows):
    """As a spreadsheet would: shuffled, and with 1.0 as 1."""
    rows = [{name: cell.removesuffix(".0") for name, cell in row.items()} for row in rows.values()]
    random.Random(1).shuffle(rows)
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)


def edit(path, changes):
    save(path, {key: row | changes.get(key, {}) for key, row in read(path).items()})


@pytest.fixture
def out(topla, command, tmp_path):
    topla(*command(SOURCE))
    return tmp_path / "out.csv"


def cells(path, *names):
    return {key: tuple(row[name] for name in names) for key, row in read(path).items()}


def test_checks_columns_and_order_are_kept_while_the_source_grows(topla, command, server, out):
    edit(out, {"1": {"checked": "ok", "mine": "x"}, "4": {"checked": "Rents; Parks"}, "6": {"mine": "blank"}})
    before, served = read(out), server.samples_served
    topla(*command(SOURCE))
    assert list(cells(out, "checked", "mine").items()) == [(k, (r["checked"], r["mine"])) for k, r in before.items()]
    assert server.samples_served == served
    grown = "id,town,comment\n7,a,more parks\n" + "".join(
        f"{k},t{k},{r['comment'].lstrip(chr(39))}\n" for k, r in sorted(before.items())
    )
    topla(*command(grown))
    after = cells(out, "town", "topics", "checked", "mine")
    assert list(after) == [*before, "7"]
    assert (after["1"], after["7"]) == (("t1", "Parks", "ok", "x"), ("a", "Parks", "", ""))
    assert sorted(after[key][2] for key in "34") == ["", "Rents; Parks"] and after["6"] == ("t6", "", "", "blank")


def test_ok_never_accepts_topics_that_nobody_saw(topla, command, server, out):
    edit(out, {key: {"checked": "OK"} for key in "1235"})
    server.reply = "Rents"
    topla(*command(SOURCE, "--temperature", 1))
    assert [cells(out, "topics", "checked")[key] for key in "1235"] == [
        ("Rents", text) for text in ("Parks", "OK", "none", "ok?")
    ]


def test_edited_topics_become_corrections(topla, command, out):
    edit(out, {"1": {"topics": "Rents"}, "2": {"topics": ""}, "5": {"topics": "=Tax", "status": "answered"}})
    topla(*command(SOURCE))
    assert [cells(out, "topics", "checked")[key] for key in "125"] == [
        ("Parks", "Rents"),
        ("Rents", "none"),
        ("", "'=Tax"),
    ]
    assert "edited topics of 3 rows" in topla.err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"1": {"status": "wrong"}}, "would be overwritten"),
        ({"1": {"confidence": "0.2"}}, "would be overwritten"),
        ({"1": {"topics": "Rents", "checked": "none"}}, "says otherwise"),
        ({"1": {"comment": "rents are too high"}, "2": {"comment": "parks for everyone"}}, "undo the sort"),
    ],
)
def test_edits_that_cannot_be_kept_are_refused(topla, command, out, changes, message):
    edit(out, changes)
    before = out.read_bytes()
    assert message in topla.refuses(*command(SOURCE))
    assert out.read_bytes() == before


@pytest.mark.parametrize(
    "content",
    [
        "budget\n",
        SOURCE,
        "comment,topics,status\nrain,Weather,open\n",
        "\xff\x00",
        "comment,topics,status,entropy\nx,,error,\n",
    ],
)
@pytest.mark.parametrize("name", ["mine.csv", "mine.xlsx"])
def test_a_file_of_someone_elses_is_never_replaced(topla, command, server, tmp_path, content, name):
    (tmp_path / name).write_text(content, encoding="latin-1")
    assert "not a table that label wrote" in topla.refuses(*command(SOURCE, out=name))
    assert (server.calls, (tmp_path / name).read_text(encoding="latin-1")) == ([], content)


def test_rows_that_left_the_source_stay_only_in_a_sheet_that_was_worked_on(topla, command, out):
    shorter = SOURCE.replace("1,parks for everyone\n", "")
    topla(*command(shorter))
    assert list(read(out)) == list("23456")
    edit(out, {"2": {"checked": "ok"}})
    topla(*command(shorter.replace("rents are too high", "rents are fine")))
    rows = [
        (row["comment"], row["status"], row["checked"])
        for row in csv.DictReader(out.open(encoding="utf-8-sig"))
        if row["id"] == "2"
    ]
    assert rows == [("rents are too high", "", "Rents"), ("rents are fine", "answered", "")]
    assert "not a table that label wrote" in topla.refuses(*command("id,comment\n1,another survey\n"))


def test_a_table_of_the_first_release_resumes_unless_it_was_edited(topla, command, tmp_path):
    old = "id,comment,topics,status,confidence,entropy,mine\n2,rents,,error,,,x\n1,parks,Parks,answered,1.0,0.0,\n"
    (out := tmp_path / "out.csv").write_text(old.replace("Parks", "Rents"))
    topla(*command("id,comment\n1,parks\n2,rents\n"), status=2)
    assert "row 3: the topics are not those of this run" in topla.err
    out.write_text(old)
    topla(*command("id,comment\n1,parks\n2,rents\n"))
    assert cells(out, "topics", "checked", "mine") == {"2": ("Rents", "", "x"), "1": ("Parks", "", "")}


def test_checks_saved_during_the_run_and_those_of_a_labelled_source_are_kept(topla, command, server, out):
    server.reply = lambda call: edit(out, {"1": {"checked": "ok"}}) or "Parks"
    topla(*command(SOURCE + "7,new\n"))
    assert read(out)["1"]["checked"] == "ok"
    server.reply = "Rents"
    topla(*command(out, out="second.csv"))
    assert cells(out.with_name("second.csv"), "topics_2", "checked_2")["1"] == ("Rents", "Parks")


def test_the_random_sample_stays_and_grows(topla, command, tmp_path):
    def marked(rows, *more):
        topla(*command("id,comment\n" + "".join(f"{n},{'parks' if n % 4 else 'mumble'}\n" for n in range(rows)), *more))
        marks = cells(tmp_path / "out.csv", "to_check")
        assert all(mark == "random" or (mark == "doubtful") == (int(key) % 4 == 0) for key, (mark,) in marks.items())
        return {int(key) for key, (mark,) in marks.items() if mark == "random"}

    first = marked(200, "--sample", 40)
    assert len(first) == 40 and 12 <= sum(key < 100 for key in first) <= 28 and any(key % 4 == 0 for key in first)
    edit(tmp_path / "out.csv", {})
    assert marked(200) == marked(200, "--sample", 5) == first
    assert len(more := marked(200, "--sample", 100)) == 100 and first < more
    assert more < (grown := marked(300)) and min(grown - more) >= 200 and 35 <= len(grown - more) <= 65


def test_a_workbook_has_a_drop_down_and_keeps_what_was_done_to_it(topla, command, tmp_path):
    topla(*command(SOURCE, out="out.xlsx"))
    book = load_workbook(path := tmp_path / "out.xlsx")
    tab = book.active
    (rule,) = tab.data_validations.dataValidation
    assert (tab.freeze_panes, tab.auto_filter.ref, rule.sqref, rule.formula1) == (
        "A2",
        "A1:I7",
        "G2:G7",
        "'topla lists'!$G$1:$G$5",
    )
    assert [(cell.value, cell.data_type) for cell in book["topla lists"]["G"]] == [
        (text, "s") for text in ("ok", "none", "Parks", "Rents", "=Tax")
    ]
    tab["G2"], tab["C3"], tab["J1"], tab["J2"], tab["B2"].font = "ok", "Parks", "mine", "=A2*2", Font(bold=True)
    book.create_sheet("Counts")["A1"] = "=SUM(Sheet!A:A)"
    book.save(path)
    (tmp_path / "topics.txt").write_text("Parks\nRents\n")
    topla(*command(SOURCE + "7,=parks\n", out="out.xlsx"))
    tab = (book := load_workbook(path))["Sheet"]
    assert [tab[at].value for at in ("G2", "C3", "G3", "J2", "A8")] == ["ok", "Rents", "Parks", "=A2*2", 7]
    assert (tab["B2"].font.bold, tab["B8"].data_type, book["Counts"]["A1"].data_type) == (True, "s", "f")
    assert [rule.formula1 for rule in tab.data_validations.dataValidation] == ['"ok,none,Parks,Rents"']
    assert tab.auto_filter.ref == "A1:J8"


def test_new_columns_join_an_excel_table(topla, command, tmp_path):
    book = Workbook()
    for row in (["Survey"], ["id", "comment"], [1, "parks"], [2, "rents"]):
        book.active.append(row)
    book.active.add_table(Table(displayName="Replies", ref="A2:B4"))
    wide = book.active.column_dimensions["B"]
    wide.min, wide.max, wide.width = 2, 20, 30
    book.save(tmp_path / "in.xlsx")
    for _ in range(2):
        topla(*command(tmp_path / "in.xlsx", out="out.xlsx"))
        tab = load_workbook(tmp_path / "out.xlsx").active
        table = tab.tables["Replies"]
        assert (table.ref, table.autoFilter.ref, tab.auto_filter.ref) == ("A2:I4", "A2:I4", None)
        assert table.column_names == ["id", "comment", *ADDED]
        formats = [(one.min, one.max, one.width, one.hidden) for one in tab.column_dimensions.values()]
        assert formats == [(*ends, 30, ends == (9, 9)) for ends in ((2, 6), (7, 7), (8, 8), (9, 9), (10, 20))]


@pytest.mark.parametrize(("encoding", "name", "delimiter"), [("cp1252", "t.csv", ";"), ("utf-16", "t.txt", "\t")])
def test_another_encoding_is_read_and_written(topla, command, server, tmp_path, encoding, name, delimiter):
    (source := tmp_path / name).write_bytes(
        "id;comment\r\n1;Bäume für 9 €, parks\r\n".replace(";", delimiter).encode(encoding)
    )
    assert "--encoding" in topla.refuses(*command(source))
    assert "unknown encoding" in topla.refuses(*command(source, "--encoding", "hex"))
    for _ in range(2):
        topla(*command(source, "--encoding", encoding))
    row = (tmp_path / "out.csv").read_bytes().decode(encoding).split("\r\n")[1].split(delimiter)
    assert row[1:5] == ["Bäume für 9 €, parks", "Parks", "answered", "1,0" if delimiter == ";" else "1.0"]
    assert questions_in(source, column="comment", encoding=encoding) == [row[1]]


def test_text_that_an_encoding_cannot_hold_is_refused_before_any_call(topla, command, server, tmp_path):
    assert "marked as UTF-8" in topla.refuses(*command("\ufeffid,comment\n1,a\n", "--encoding", "cp1252"))
    assert "not utf-16 text" in topla.refuses(*command("id,comment\n1,a\n", "--encoding", "utf-16"))
    (tmp_path / "topics.txt").write_text("Łódź\n")
    assert "cp1252 has no 'Ł'" in topla.refuses(*command("comment\na\n", "--encoding", "cp1252"))
    assert server.calls == []


MODERATED = "id;comment;Moderated;town\n1;parks 1;1;Ely\n2;parks 2;-1,0;Ely\n3;parks 3;;Rye\n4;parks 4;0;Rye\n"


@pytest.mark.parametrize(
    ("where", "asked"),
    [
        ("moderated!=-1", "134"),
        ("moderated >= 0", "14"),
        ("town='ely'", "12"),
        ("moderated=", "3"),
        (["town=Rye", "id<4"], "3"),
    ],
)
def test_where_skips_rows_and_keeps_them(server, tmp_path, where, asked):
    (source := tmp_path / "in.csv").write_text(MODERATED)
    done = TopicClassifier([server.member()], ["Parks"]).label(
        source, tmp_path / "o.tsv", column="comment", where=where
    )
    rows = list(csv.DictReader((tmp_path / "o.tsv").open(), delimiter="\t"))
    assert (len(rows), "".join(row["id"] for row in rows if row["status"])) == (4, asked)
    assert (len(server.calls), done["topics"], done["skipped"]) == (len(asked), {"Parks": len(asked)}, 4 - len(asked))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("town", "COLUMN=VALUE"),
        ("city=Ely", "no `city` column"),
        ("town>1", "row 2"),
        ("id>x", "numbers"),
        ("id=9", "no comment"),
    ],
)
def test_a_wrong_condition(topla, command, where, message):
    assert message in topla.refuses(*command(MODERATED, "--where", where))


def test_a_surveys_own_header_rows_are_not_comments(topla, command, server, tmp_path):
    rows = [["ResponseId", "comment"], ["Response ID", "Which parks?"], ["R_1", "rents"]]
    export = (
        'id,comment\nAntwort-ID,Welche parks?\n"{""ImportId"":""_recordId""}","{""ImportId"":""QID1""}"\nR_1,rents\n'
    )
    for source in (export, export, workbook(tmp_path / "in.xlsx", Export=rows)):
        topla(*command(source, "--samples", tmp_path / "kept.db", out="out.csv" if source is export else "out.xlsx"))
    assert [status for (status,) in cells(tmp_path / "out.csv", "status").values()] == ["", "", "answered"]
    assert len(server.calls) == 1


def test_shares_needs_the_models_own_labels(topla, command, out):
    edit(out, {"1": {"topics": "Rents"}})
    assert "run the same `topla label` again" in topla.refuses("shares", out)
    topla(*command(SOURCE))
    assert "5 comments, corrected from 1 checked row" in topla("shares", out)
    assert "parks for everyone" in out.with_suffix(".shares.html").read_text()
