import csv
import io
import re
import zipfile
from datetime import datetime

import pytest
from openpyxl import Workbook, load_workbook
from openpyxl.styles import Font

from tests.servers import Fault, ScriptedServer
from topla_lc import TopicClassifier

ADDED = ["topics", "status", "confidence", "entropy", "checked", "to_check", "stamp"]
PARKS = ["Parks", "answered", "1.0", "0.0"]


def by_keywords(call):
    comment = call.prompt.split("\n\nWhich")[0]
    if "fail" in comment:
        return Fault(400, "this one is refused")
    found = [topic for topic in ("Parks", "Rents", "=Tax") if topic.lower() in comment.lower()]
    return "???" if "mumble" in comment else ", ".join(found) or "None of the above"


@pytest.fixture
def server():
    with ScriptedServer(by_keywords) as server:
        yield server


@pytest.fixture
def command(server, tmp_path):
    (tmp_path / "topics.txt").write_text("Parks: greens and trees\nRents\n=Tax\n")

    def arguments(source, *more, out="out.csv"):
        if isinstance(source, str):
            (tmp_path / "in.csv").write_bytes(source.encode())
        models = ("-m", "openai/a", "--api-base", server.api_base, "--topics", tmp_path / "topics.txt", "--multi")
        table = tmp_path / "in.csv" if isinstance(source, str) else source
        return "label", table, *models, "--column", "comment", "--out", tmp_path / out, *more

    return arguments


def rows_of(path):
    """Up to the entropy."""
    return [row[:-3] for row in csv.reader(io.StringIO(path.read_text(encoding="utf-8-sig")))]


def workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        sheet["A1"].font = Font(bold=True)
    book.save(path)
    return path


def test_every_status_and_resuming(topla, command, server, tmp_path):
    arguments = command("id,comment\n1,rents and parks\n2,fail\n3,rain\n4,mumble\n5,\n6,parks\n", "-k", 2)
    summary = " ".join(topla(*arguments, status=1).split())
    assert rows_of(tmp_path / "out.csv") == [
        ["id", "comment", *ADDED[:4]],
        ["1", "rents and parks", "Parks; Rents", "answered", "1.0", "0.0"],
        ["2", "fail", "", "error", "", ""],
        ["3", "rain", "", "none_of_the_above", "1.0", "0.0"],
        ["4", "mumble", "", "undecided", "", ""],
        ["5", "", "", "", "", ""],
        ["6", "parks", *PARKS],
    ]
    for count in ("Parks | 2", "Rents | 1", "=Tax | 0", "answered | 2", "error | 1", "not asked) | 1"):
        assert count in summary
    assert "row 3" in topla.err
    server.reply, served = "Rents", server.samples_served
    assert topla(*arguments, "--dry-run").startswith("2 calls to make")
    topla(*arguments)
    assert server.samples_served - served == 2
    assert [row[2] for row in rows_of(tmp_path / "out.csv")[1:3]] == ["Parks; Rents", "Rents"]


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (
            '\ufeffSurvey, 2024\r\n\r\nNr; Comment \r\n1;"parks;\nnow"\r\n;\r\n',
            '\ufeffSurvey, 2024\r\n\r\nNr;Comment ;{names}\r\n1;"parks;\nnow";{parks}\r\n;\r\n',
        ),
        ("Comment\nid;comment;x\n1;parks\n", "Comment\nid;comment;x;{names}\n1;parks;;{parks}\n"),
        ('"two\nlines";comment;\n1;parks;note\n', '"two\nlines";comment;;{names}\n1;parks;note;{parks}\n'),
        ("a;comment\na;comment\n1;parks\n", "a;comment;{names}\na;comment;{names}\n1;parks;{parks}\n"),
        ("comment\nparks, please\n", f'comment,{",".join(ADDED)}\n"parks, please",{",".join(PARKS)},,,STAMP\n'),
        (
            "Status;comment\nx;parks\n",
            "Status;comment;topics;status_2;confidence;entropy;checked;to_check;stamp\nx;parks;{parks}\n",
        ),
    ],
)
def test_the_same_table_comes_out(topla, command, tmp_path, given, written):
    topla(*command(given))
    first = (tmp_path / "out.csv").read_bytes()
    written = written.format(names=";".join(ADDED), parks="Parks;answered;1,0;0,0;;;STAMP")
    assert re.sub(r"s[\da-f-]{31}", "STAMP", first.decode()) == written
    topla(*command(given))
    assert (tmp_path / "out.csv").read_bytes() == first


RISKY = 'comment,=n\n=tax(),-5\n@parks,+1.5e3\n"-2+3",007\n'


def test_no_csv_cell_runs_as_a_formula(topla, command, tmp_path):
    topla(*command(RISKY))
    assert [row[:3] for row in rows_of(tmp_path / "out.csv")] == [
        ["comment", "'=n", "topics"],
        ["'=tax()", "-5", "'=Tax"],
        ["'@parks", "+1.5e3", "Parks"],
        ["'-2+3", "007", ""],
    ]


def test_no_workbook_cell_runs_as_a_formula(topla, command, tmp_path):
    topla(*command(RISKY + "bell\x07,\n", out="out.xlsx"))
    sheet = load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in sheet[2][:6]] == ["=tax()", -5, "=Tax", "answered", 1, 0]
    assert (sheet["B4"].value, sheet["A5"].value) == ("007", "bell ")
    assert "f" not in {cell.data_type for row in sheet for cell in row}


def test_a_workbook_keeps_its_sheets_and_formats(topla, command, tmp_path):
    day = datetime(2024, 3, 1)
    replies = [["Survey"], [], ["when", "Comment", "n"], [day, "parks", "=1+1"], [], [day, "=parks!", -5]]
    source = workbook(tmp_path / "plain.xlsx", About=[["read me", "=A1"]], Replies=replies)
    # openpyxl saves no results of formulas, as spreadsheets do.
    with zipfile.ZipFile(source) as plain, zipfile.ZipFile(tmp_path / "in.xlsx", "w") as calculated:
        for name in plain.namelist():
            calculated.writestr(
                name, plain.read(name).replace(b"<f>1+1</f>", b"<f>1+1</f><v>2</v>").replace(b"</v><v />", b"</v>")
            )
    topla(*command(tmp_path / "in.xlsx", out="out.xlsx"))
    book = load_workbook(tmp_path / "out.xlsx")
    rows = list(book["Replies"].values)
    assert rows[2] == ("when", "Comment", "n", *ADDED)
    assert (rows[3][:4], rows[4][3], rows[5][:4]) == ((day, "parks", 2, "Parks"), None, (day, "=parks!", -5, "Parks"))
    assert book["About"]["A1"].font.bold
    assert "f" not in {cell.data_type for sheet in book for row in sheet for cell in row}
    topla(*command(tmp_path / "in.xlsx"))
    assert rows_of(tmp_path / "out.csv")[5] == ["2024-03-01", "'=parks!", "-5", *PARKS]


def test_several_sheets_with_the_column(topla, command, tmp_path):
    source = workbook(tmp_path / "in.xlsx", May=[["comment"], ["rents"]], June=[["comment"], ["parks"]])
    assert "(May, June); choose one with --sheet" in topla.refuses(*command(source))
    assert "its sheets are May, June" in topla.refuses(*command(source, "--sheet", "July"))
    topla(*command(source, "--sheet", "june"))
    assert rows_of(tmp_path / "out.csv")[1] == ["parks", *PARKS]


@pytest.mark.parametrize(
    ("table", "out", "message"),
    [
        ("id,text\n1,a\n", "out.csv", "no `comment` column; it begins with 'id,text'"),
        ("Comment,COMMENT\na,b\n", "out.csv", "there twice"),
        ("id,comment\n1,\n", "out.csv", "no comments"),
        ("id,comment\n1,a, b\n", "out.csv", "line 2: a cell has no column name"),
        ("comment\na\n", "in.csv", "would overwrite"),
        ("comment\na\n", "out.json", "name a .csv"),
        ("comment\na\n", "absent/out.csv", "is missing"),
        ("comment\n" + "a" * 40_000, "out.xlsx", "row 2: a cell is longer"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_refused_before_any_call(topla, command, server, tmp_path, table, out, message):
    assert message in topla.refuses(*command(table, out=out))
    assert (server.calls, (tmp_path / "in.csv").read_text()) == ([], table)


def test_a_damaged_workbook(topla, command, tmp_path):
    (tmp_path / "in.xlsx").write_text("comment\na\n")
    assert "not an xlsx workbook" in topla.refuses(*command(tmp_path / "in.xlsx"))


def test_a_spent_budget_leaves_the_old_table(topla, server, tmp_path):
    (tmp_path / "pool.toml").write_text('[[members]]\nmodel = "openai/a"\nprice = [100000, 0]\n')
    old = "c,topics,status,confidence,entropy\na,,error,,\n"
    for name, text in {"in.csv": "c\na\nb\nd\ne\n", "topics.txt": "Parks\nRents", "out.csv": old}.items():
        (tmp_path / name).write_text(text)
    files = ("--pool", tmp_path / "pool.toml", "--topics", tmp_path / "topics.txt", "--out", tmp_path / "out.csv")
    topla(
        "label", tmp_path / "in.csv", "--column", "c", *files, "--api-base", server.api_base, "--max-cost", 2, status=1
    )
    assert (server.samples_served, (tmp_path / "out.csv").read_text()) == (2, old)


def test_a_saved_ensemble_with_a_threshold(topla, server, tmp_path):
    server.reply = lambda call: "Parks" if call.model == "a" or "sure" in call.prompt else "Rents"
    TopicClassifier([server.member("a"), server.member("b")], {"Parks": "greens", "Rents": None}).save(tmp_path / "e")
    (tmp_path / "in.csv").write_text("c\nsure\nsplit\n")
    arguments = (
        "label",
        tmp_path / "in.csv",
        "--column",
        "c",
        "--ensemble",
        tmp_path / "e",
        "--out",
        tmp_path / "o.csv",
    )
    topla(*arguments, "--min-confidence", 0.6)
    assert rows_of(tmp_path / "o.csv")[1:] == [["sure", *PARKS], ["split", "", "undecided", "0.5", "0.693"]]
    assert "Parks: greens" in server.calls[0].prompt
    assert "leave out -k" in topla.refuses(*arguments, "-k", 3)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "\ufeff# Ours\r\n- Parks: greens: all\r\n\r\n2. Arts, Music \r\n"),
        ("t.txt", "Parks\tgreens: all\nArts, Music:"),
        ("t.csv", "Topic;Description\nParks;greens: all\n;\nArts, Music\n"),
        ("t.json", '{"Parks": "greens: all", "Arts, Music": null}'),
    ],
)
def test_topic_files(topla, command, server, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    counts = topla(*command("comment\nparks\n", "--topics", tmp_path / name))
    assert [line.split("|")[1].strip() for line in counts.partition("\n\n")[0].splitlines()[2:]] == [
        "Parks",
        "Arts, Music",
    ]
    assert "Parks: greens: all\n" in server.calls[0].prompt and "Arts, Music:" not in server.calls[0].prompt


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.txt", "\n", "has no topics"),
        ("t.txt", "Parks, Rents", "a line of its own"),
        ("t.txt", "Tax: local\nTax: state", "line 2: the topic 'Tax' is there twice; for names that hold a colon"),
        ("t.csv", "Parks\nRents", "no `topic` column"),
        ("t.json", "[1]", "a list of names"),
    ],
)
def test_bad_topic_files(topla, command, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    assert message in topla.refuses(*command("comment\nparks\n", "--topics", tmp_path / name))


OTHERS = ("-m", "openai/b", "-m", "openai/c")


def outvoting_a(fault):
    """Only a says Rents. The others fail on the late comments."""
    return lambda call: "Rents" if call.model == "a" else fault if fault and "late" in call.prompt else "Parks"


@pytest.mark.parametrize("fault", [Fault(401, "Incorrect API key"), Fault(400, "too long")], ids=["key", "row"])
@pytest.mark.parametrize(
    ("quorum", "cells"), [((), ["", "incomplete", "", ""]), (("--quorum", 2), ["", "error", "", ""])]
)
def test_rows_on_which_members_failed_are_marked_and_filled_later(
    topla, command, server, tmp_path, fault, quorum, cells
):
    server.reply = outvoting_a(fault)
    arguments = command("comment\nearly\nlate one\nlate two\n", *OTHERS, *quorum)
    summary = " ".join(topla(*arguments, status=1).split())
    _, early, *late = rows_of(tmp_path / "out.csv")
    assert (early[1:3], [row[1:] for row in late]) == (["Parks", "answered"], [cells] * 2)
    assert f"{cells[1]} | 2" in summary and "Rents | 0" in summary and "answered | 1" in summary
    assert fault.message in topla.err and "run this again" in topla.err
    server.reply, served = outvoting_a(None), server.samples_served
    topla(*arguments)
    assert [row[1:] for row in rows_of(tmp_path / "out.csv")[1:]] == [early[1:]] * 3
    assert server.samples_served - served == 4


def test_a_member_that_gave_only_some_samples_makes_a_row_incomplete(topla, command, server, tmp_path):
    first = {}  # Each sample has its own order of the topics, and so its own prompt.
    server.reply = lambda call: "Parks" if first.setdefault(0, call.prompt) == call.prompt else Fault(400, "not this")
    topla(*command("comment\nparks\n", "-k", 2), status=1)
    assert rows_of(tmp_path / "out.csv")[1] == ["parks", "Parks", "incomplete", "", ""]


def test_a_quorum_that_cannot_be_met_is_a_mistake(topla, command, server, tmp_path):
    assert "quorum must be from 1 to the 1" in topla.refuses(*command("comment\nlate\n", "--quorum", 2))
    server.reply = outvoting_a(Fault(401, "Incorrect API key"))
    topla(*command("comment\nlate\n", *OTHERS, "--quorum", 2), status=2)
    assert "Incorrect API key" in topla.err and not (tmp_path / "out.csv").exists()
