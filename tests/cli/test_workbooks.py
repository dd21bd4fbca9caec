"""`label` changes only its own cells of a workbook, whatever else the file holds."""

import gzip
import re
import zipfile
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.worksheet.datavalidation import DataValidation

from tests.cli.test_label import command, rows_of, server, workbook  # noqa: F401
from tests.data.reading import questions_in, records_in, save
from tests.support import says
from topla_lc import TopicClassifier, UsageError

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore:Unknown extension")
SOURCE = "id,comment\n1,parks for everyone\n2,rents are too high\n3,rain\n"
SHEET, MAIN = "xl/worksheets/sheet1.xml", "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
X14 = 'xmlns:x14="urn:x14" xmlns:xm="urn:xm"'
SPARKLINES = f'<ext uri="s" {X14}><x14:sparklineGroups><xm:f>Sheet!A2:A4</xm:f></x14:sparklineGroups></ext>'
UNKNOWN_PARTS = {
    "xl/media/image1.png": "a picture",
    "xl/drawings/drawing9.xml": "<wsDr><sp>A text box</sp></wsDr>",
    "xl/slicers/slicer1.xml": "<slicers />",
    "xl/threadedComments/threadedComment1.xml": "<ThreadedComments>Is this right?</ThreadedComments>",
    "customXml/item1.xml": "<mine />",
}


def parts(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def repack(path, changes):
    """Each change is a part's new text, or what to replace in it and by what."""
    texts = parts(path)
    for name, change in changes.items():
        if not isinstance(change, str):
            change, found = re.subn(*change, texts[name])
            assert found
        texts[name] = change
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in texts.items():
            archive.writestr(name, text)
    return path


def decorate(path, change=lambda tab: None):
    tab = (book := load_workbook(path)).worksheets[0]
    tab["B2"] = CellRichText(TextBlock(InlineFont(b=True), "parks"), " for everyone")
    tab["B3"].comment = Comment("Ask again", "me")
    (chart := BarChart()).add_data(Reference(tab, 1, 2, 1, 4))
    tab.add_chart(chart, "M2")
    change(tab)
    book.save(path)
    repack(path, UNKNOWN_PARTS | {SHEET: ("</worksheet>", f"<extLst>{SPARKLINES}</extLst></worksheet>")})
    repack(path, {SHEET: ("<worksheet ", '<worksheet xmlns:mc="urn:mc" xmlns:xr="urn:xr" mc:Ignorable="xr" ')})
    return {
        name: text for name, text in parts(path).items() if re.search("chart|drawing|omment|media|slicer|item", name)
    }


def assert_whole(path, others):
    assert others.items() <= (after := parts(path)).items()
    assert SPARKLINES in after[SHEET] and 'xmlns:xr="urn:xr"' in after[SHEET] and "<drawing " in after[SHEET]
    assert load_workbook(path, rich_text=True).worksheets[0]["B2"].value[0].font.b


def test_running_again_keeps_all_that_was_added_to_the_workbook(topla, command, server, tmp_path):
    topla(*command(SOURCE, out="out.xlsx"))
    others = decorate(out := tmp_path / "out.xlsx", lambda tab: [tab.cell(2, 7, "ok"), tab.cell(3, 7, "Parks")])
    server.reply = "Rents"
    for turn in range(3):
        topla(*command(SOURCE + "4,more\n" * turn, "--temperature", 1, out="out.xlsx"))
        assert_whole(out, others)
        rows = list(load_workbook(out).worksheets[0].values)[1:]
        assert [(row[2], row[6]) for row in rows] == [("Rents", "Parks")] * 2 + [("Rents", None)] * (1 + turn)


def test_the_first_copy_has_them_too(topla, command, tmp_path):
    source = workbook(tmp_path / "in.xlsx", Sheet=[line.split(",") for line in SOURCE.splitlines()])
    others, before = decorate(source), source.read_bytes()
    topla(*command(source, out="out.xlsx"))
    assert_whole(tmp_path / "out.xlsx", others)
    assert source.read_bytes() == before


@pytest.mark.parametrize("name", ["out.xlsm", "out.xlsx"])
def test_macros_go_only_into_a_file_that_may_hold_them(topla, command, tmp_path, name):
    link = '<Relationship Id="m" Type="urn:x/vbaProject" Target="vbaProject.bin" /></Relationships>'
    changes = {"xl/vbaProject.bin": "macros", "xl/_rels/workbook.xml.rels": ("</Relationships>", link)}
    source = repack(workbook(tmp_path / "in.xlsm", Sheet=[["comment"], ["parks"]]), changes)
    for _ in range(2):
        topla(*command(source, out=name))
    saved = parts(tmp_path / name)
    found = "xl/vbaProject.bin" in saved, "vbaProject" in str(saved.values()), "macroEn" in saved["[Content_Types].xml"]
    assert set(found) == {name == "out.xlsm"}


def test_a_persons_formulas_and_their_results_stay(topla, command, server, tmp_path):
    topla(*command(SOURCE, out="out.xlsx"))
    first = '<c r="G2" t="str"><f t="shared" ref="G2:G3" si="0">IF(A2,"ok")</f><v>ok</v></c><c r="I2"'
    second = '<c r="G3" t="str"><f t="shared" si="0" /><v>ok</v></c><c r="I3"'
    repack(repack(out := tmp_path / "out.xlsx", {SHEET: ('<c r="I2"', first)}), {SHEET: ('<c r="I3"', second)})
    server.reply = "Rents"
    topla(*command(SOURCE, "--temperature", 1, out="out.xlsx"))
    for data_only, kept in ((False, '=IF(A3,"ok")'), (True, "ok")):
        assert [cell.value for cell in load_workbook(out, data_only=data_only).worksheets[0]["G"][1:3]] == [
            "Parks",
            kept,
        ]


def test_a_formula_shows_no_result_from_before_the_labels_changed(topla, command, server, tmp_path):
    topla(*command(SOURCE, out="out.xlsx"))
    (book := load_workbook(out := tmp_path / "out.xlsx")).create_sheet("Counts", 1)["A1"] = formula = (
        "=COUNTA(Sheet!C:C)"
    )
    book.save(out)
    repack(out, {"xl/worksheets/sheet2.xml": ("<v ?/>|<v></v>", "<v>3</v>")})
    server.reply = "Rents"
    for more, result in (((), 3), (("--temperature", 1), None)):
        topla(*command(SOURCE, *more, out="out.xlsx"))
        assert [load_workbook(out, data_only=only)["Counts"]["A1"].value for only in (False, True)] == [formula, result]


def test_a_persons_own_list_stays_and_ours_is_never_there_twice(topla, command, tmp_path):
    topla(*command(SOURCE, out="out.xlsx"))
    moved = f'<ext uri="v" {X14}><x14:dataValidations><x14:dataValidation><xm:sqref>G2:G4</xm:sqref>'
    moved = f"<extLst>{moved}</x14:dataValidation></x14:dataValidations></ext>{SPARKLINES}</extLst>"
    repack(out := tmp_path / "out.xlsx", {SHEET: ("<dataValidations.*</dataValidations>", moved)})
    topla(*command(SOURCE, out="out.xlsx"))
    assert f"<extLst>{SPARKLINES}</extLst>" in parts(out)[SHEET] and parts(out)[SHEET].count("G2:G4") == 1
    (book := load_workbook(out)).worksheets[0].data_validations.dataValidation = [DataValidation(sqref="G2:G9 J2:J9")]
    book.save(out)
    topla(*command(SOURCE, out="out.xlsx"))
    assert re.findall('sqref="(G.*?)"', parts(out)[SHEET]) == ["G2:G9 J2:J9"]


def test_a_workbook_with_prefixes_and_no_cell_names_or_styles(topla, command, tmp_path):
    rows = "".join(
        f'<x:row><x:c t="inlineStr"><x:is><x:t>{text}</x:t></x:is></x:c></x:row>' for text in ("comment", "parks")
    )
    changes = {
        SHEET: f'<x:worksheet xmlns:x="{MAIN}"><x:sheetData>{rows}</x:sheetData></x:worksheet>',
        "xl/_rels/workbook.xml.rels": ("<Relationship [^>]*styles[^>]*>", ""),
    }
    topla(*command(repack(workbook(tmp_path / "in.xlsx", Sheet=[["x"]]), changes), out="out.xlsx"))
    assert questions_in(tmp_path / "out.xlsx", column="topics", with_gold=False) == ["Parks"]


def test_new_rows_keep_their_kinds_of_values(topla, command, tmp_path):
    rows = [["comment", "when", "sure"], ["parks", None, None], ["rents", datetime(2024, 3, 1, 9, 30), True]]
    for count in (2, 3):
        topla(*command(workbook(tmp_path / "in.xlsx", Sheet=rows[:count]), out="out.xlsx"))
    assert list(list(load_workbook(tmp_path / "out.xlsx").worksheets[0].values)[2][:3]) == rows[2]


def test_a_summary_keeps_its_chart_and_is_not_written_over_a_note(topla, command, tmp_path):
    topla(*command(SOURCE, out="out.xlsx"))
    topla(*(shares := ("shares", tmp_path / "out.xlsx")))
    others = decorate(summary := tmp_path / "out.shares.xlsx")
    topla(*shares, "--where", "id=2")
    assert others.items() <= parts(summary).items()
    book = load_workbook(summary)
    assert [cell.value for cell in book.active[2][:2]] == ["Rents", 100]
    book.active["A9"] = "Sent to the council"
    book.save(summary)
    assert "shares did not write" in topla.refuses(*shares)


def test_a_workbook_that_is_saved_while_it_is_written_is_left_alone(topla, command, tmp_path, monkeypatch):
    topla(*command(SOURCE, out="out.xlsx"))
    out, close = tmp_path / "out.xlsx", zipfile.ZipFile.close

    def close_and_save(archive):
        if archive.mode == "w" and archive.fp:
            out.write_text("newer")
        close(archive)

    monkeypatch.setattr(zipfile.ZipFile, "close", close_and_save)
    topla(*command(SOURCE, out="out.xlsx"), status=1)
    assert (out.read_text(), "run the same command again" in topla.err) == ("newer", True)


def with_strings(path, *texts):
    """A table of two columns with shared strings, as Excel writes them."""
    cells = [f'<c t="s"><v>{at}</v></c>' for at in range(len(texts))]
    rows = "".join(f"<row>{one}{other}</row>" for one, other in zip(cells[::2], cells[1::2], strict=True))
    link = f'<Relationship Id="s" Type="{LINKS}/sharedStrings" Target="sharedStrings.xml" /></Relationships>'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    changes = {
        SHEET: ("<sheetData>.*</sheetData>", f"<sheetData>{rows}</sheetData>"),
        "xl/sharedStrings.xml": f'<sst xmlns="{MAIN}">{"".join(f"<si><t>{text}</t></si>" for text in texts)}</sst>',
        "xl/_rels/workbook.xml.rels": ("</Relationships>", link),
        "[Content_Types].xml": (
            "</Types>",
            f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>',
        ),
    }
    return repack(workbook(path, Sheet=[["x"]]), changes)


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        ("a_x000D_\nb_x000d_c_x000D_", "a\nb\nc"),
        ("a_x000D__x000A_b_x0009_c", "a\nb\tc"),
        ("a_x005F_x000D_b x005F_", "a_x000D_b x005F_"),
        ("_xD83D__xDE00_ _xD83D_ a_x0000_b _x00G0_", "😀 \ufffd a b _x00G0_"),
    ],
)
def test_escapes_are_read_as_their_characters(tmp_path, stored, text):
    (record,) = records_in(with_strings(tmp_path / "t.xlsx", "question_x000D_", "gold", stored, stored))
    assert (record.question, record.gold) == (text, (text,))


def test_escapes_reach_neither_the_prompt_nor_the_output(topla, command, server, tmp_path):
    source = with_strings(tmp_path / "in.xlsx", "comment", "note", "parks_x000D_\nnow", "a_x005F_x000D_")
    for name in ("out.csv", "out.xlsx"):
        topla(*command(source, out=name))
    assert server.calls[0].prompt.startswith("parks\nnow")
    assert rows_of(tmp_path / "out.csv")[1][:2] == ["parks\nnow", "a_x000D_"]
    assert load_workbook(tmp_path / "out.xlsx").worksheets[0]["A2"].value.split() == ["parks", "now"]


pieces = st.sampled_from(["_x000D_", "_x005F_", "_x0041", "_", "x005F_", "<&>", "'\"", "\n", " ", "=", "é😀", "7"])


@settings(max_examples=25)
@given(st.lists(st.lists(pieces).map(lambda parts: f"@{''.join(parts)}!"), min_size=1, max_size=4))
def test_any_text_that_is_written_is_read_back(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("any")
    source, out = save(folder / "in.csv", [["question"], *([text] for text in texts)], ","), folder / "out.xlsx"
    TopicClassifier([says("Parks")], ["Parks", "Rents"]).label(source, out, column="question", progress=False)
    assert questions_in(out) == texts


def test_declared_sizes_cost_nothing(topla, command, tmp_path):
    far = '<row r="1048576"><c r="XFD1048576" s="1" /></row></sheetData>'
    merged = '<mergeCells><mergeCell ref="A9:XFD1048576" /></mergeCells>'
    source = repack(
        workbook(tmp_path / "in.xlsx", Sheet=[["comment"], ["parks"]]), {SHEET: ("</sheetData>", far + merged)}
    )
    topla(*command(repack(source, {SHEET: ("A1:A2", "A1:XFD1048576")}), out="out.xlsx"))
    assert questions_in(tmp_path / "out.xlsx", column="topics", with_gold=False) == ["Parks"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('<row><c r="XFD9"><v>1</v></c></row>' * 1600, "limit of 25,000,000 cells"),
        ('<row><c r="XFD3"><v>1</v></c></row>', "more rows or columns than a workbook holds"),
        ('<row r="2000000000"><c><v>1</v></c></row>', "limit of 1,048,576"),
    ],
    ids=["cells", "columns", "rows"],
)
def test_values_that_lie_too_far_off_are_refused_before_any_call(topla, command, server, tmp_path, rows, message):
    source = workbook(tmp_path / "in.xlsx", Sheet=[["comment"], ["parks"]])
    assert message in topla.refuses(
        *command(repack(source, {SHEET: ("</sheetData>", rows + "</sheetData>")}), out="o.xlsx")
    )
    assert server.calls == []


def test_a_workbook_that_unpacks_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(path := workbook(tmp_path / "t.xlsx", Sheet=[["question"], ["a"]]), "a") as archive:
        archive.writestr("xl/media/film.bin", "")
        archive.getinfo("xl/media/film.bin").file_size = 500_000_000
    with pytest.raises(UsageError, match="limit of 500 MB"):
        records_in(path)


def test_entities_are_refused(tmp_path):
    changes = {SHEET: ("<worksheet", '<!DOCTYPE w [<!ENTITY a "b">]><worksheet')}
    with pytest.raises(UsageError, match="damaged: it declares a document type"):
        records_in(repack(workbook(tmp_path / "t.xlsx", Sheet=[["question"], ["a"]]), changes))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.jsonl.gz"])
def test_a_gzip_file_that_unpacks_past_the_limit_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(b"\n" * 10**7) * 51)
    with pytest.raises(UsageError, match="limit of 500 MB and 100 times its size"):
        records_in(tmp_path / name)
