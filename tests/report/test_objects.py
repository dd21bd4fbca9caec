"""What the findings, the terminal and the page say of objects, of calls, and of rows with no gold."""

import pytest

from tests.forms import INVOICE, TOOLS, calls, invoice, records, with_verdicts
from tests.report.pools import fitted, voted
from tests.report.test_writing import words_of
from tests.support import write_jsonl
from topla_lc import ChatEnsemble
from topla_lc.decide import Abstention
from topla_lc.report import study as study_module
from topla_lc.report.charts import calibration_chart, coverage_chart
from topla_lc.report.disagreements import disagreements_of, failures_of
from topla_lc.report.findings import findings
from topla_lc.report.page import write_page
from topla_lc.report.study import Study

MARKUP = "<u id=planted>|\n</u>"


@pytest.fixture
def page(tmp_path):
    def written(*arguments):
        write_page(tmp_path / "report.html", *arguments)
        return words_of(tmp_path / "report.html")

    return written


@pytest.fixture
def evaluated(tmp_path):
    def written(rows, task, **options):
        ChatEnsemble.from_records(rows, task=task).evaluate(rows, report=tmp_path / "report.html", **options)
        return words_of(tmp_path / "report.html")

    return written


@pytest.fixture
def invoices():
    """On even rows b and c outvote a's date. Each row has six gold fields."""
    return voted(records(invoice, 12, schema=INVOICE), "object", best="a", abstention=Abstention(min_confidence=0.9))


def test_objects_are_scored_by_field_and_losses_are_named(page, invoices):
    words = page(*invoices)
    assert "its field accuracy is 91.7%, against 94.4%" in words
    assert "all right % recall % invented items missing items" in words
    assert "date 12 50.0 50.0 ▲ 100.0 50.0" in words and "total 12 100.0 100.0 66.7 33.3" in words
    assert "The best member is ahead on 1 of the 4 fields in the report, most on date: 100.0% against 50.0%" in words
    assert "It sends 22.2% of its 72 fields to review, and 0.0% of the others are wrong." in words


def test_the_charts_count_fields(invoices):
    study = Study(*invoices)
    coverage, calibration = coverage_chart(study), calibration_chart(study)
    assert "answers 77.8% of the fields" in coverage.caption
    assert coverage.plot.lines[0].path[-1] == pytest.approx((1, 6 / 72))
    assert [(point.label, point.y, point.interval) for point in calibration.plot.points] == [
        ("16", 0.625, None),
        ("56", 1.0, None),
    ]


def test_members_fail_together_by_gold_field(invoices):
    failures = failures_of(Study(*invoices))
    assert dict(zip(failures.names, failures.mistakes, strict=True)) == {"a": 4, "b": 6, "c": 12}
    a, b, c = map(failures.names.index, "abc")
    assert (failures.also_wrong[b][c], failures.also_wrong[c][b], failures.also_wrong[a][b]) == (1, 0.5, 0)


def test_a_disagreement_lists_mistakes_by_the_golds_paths(page):
    (row,) = records(invoice, 1, start=1, schema=INVOICE)
    _, lamp = row["gold"]["lines"]
    row["outputs"]["a"]["answers"] = [{"date": MARKUP, "total": 1, "lines": [{"item": "tip"}, lamp | {"qty": 5}]}]
    arguments = voted([row], "object", best="a")
    ensemble, alone = disagreements_of(Study(*arguments))[0].shown[0].sides
    assert (ensemble.mistakes, alone.model) == ([], "a")
    assert ("lines[1].qty", "5", "500") in alone.mistakes and ("lines[0].qty", None, "1") in alone.mistakes
    assert r'date is "<u id=planted>|\n</u>" (gold: "day 1" )' in page(*arguments)


def test_long_documents_are_sampled(invoices, monkeypatch):
    monkeypatch.setattr(study_module, "_MOST_FIELD_VOTES", 90)
    monkeypatch.setattr(study_module, "_FEWEST_DOCUMENTS", 2)
    assert Study(*invoices).sampling_note() == "From a random 5 of the 12 rows."


def test_a_fit_shows_whom_it_trusts_and_bounds_fields(page):
    arguments = fitted(records(invoice, 150, schema=INVOICE), "object", max_error=0.2, min_models=3)
    trust = arguments[2]["fields"]["date"]["trust"]
    words = page(*arguments)
    assert next(iter(trust)) == "a" and sum(trust.values()) == pytest.approx(1)
    assert "trusts most" in words and f"a {trust['a']:.0%}" in words
    assert "Of the fields that it gives at a confidence of" in words and "its error rate on questions" not in words


def test_a_vote_on_whole_objects_says_so(evaluated):
    words = evaluated(records(invoice, 12, schema=INVOICE), "object", bind_options={"by_field": False})
    assert "An object counts as right only if all of it is." in words and "on whole objects (without" in words
    assert "rows answered" in words and "to review" not in words


def test_calls_are_scored_by_tool_and_written_as_calls(page):
    arguments = voted(records(calls, 12, tools=TOOLS), "tools", best="a")
    words = page(*arguments)
    assert "weather 4 50.0 50.0 ▲ 100.0 0.0" in words and "(no call) 4 100.0 100.0 100.0 0.0" in words
    assert 'Gold weather(city="town 0") Ensemble weather(city="Bern")' in words
    bound = {"guarantee": {"max_error": 0.1, "confidence": 0.9, "min_confidence": 0.7}}
    assert "At a call confidence of 0.700 or more" in " ".join(findings(arguments[2] | bound))


@pytest.mark.parametrize(
    ("task", "answer", "shared"),
    [("tools", calls, {"tools": TOOLS}), ("object", invoice, {"schema": INVOICE})],
)
def test_verdicts_leave_no_gold_to_show(evaluated, task, answer, shared):
    words = evaluated(with_verdicts(records(answer, 12, **shared)), task)
    assert "scored by their recorded verdicts" in words and "✓ right" in words
    assert "Gold" not in words and "field accuracy" not in words


def test_a_graders_partial_scores_are_not_called_right_or_accurate(evaluated):
    said = {"a": "Oslo is in Norway", "b": "It is in Sweden", "c": "It is in Sweden now"}
    outputs = {name: {"samples": [text]} for name, text in said.items()}
    rows = [{"question": f"Where is Oslo? {n}", "outputs": outputs} for n in range(4)]
    words = evaluated(rows, "text", score=lambda row, answer: 0.9 if "Norway" in answer else 0.25)
    assert "its mean score is 25.0%" in words and "central reply of 3" in words and "score 90.0 Oslo is" in words
    assert "A score of 0.5 or more counts as right." in words
    assert not any(word in words for word in ("Gold", "✓", "ccuracy", "plain vote", "F1"))


def test_a_conversation_shows_its_last_turn(evaluated):
    rows = records(calls, 3, tools=TOOLS)
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    for row in rows:
        row["messages"] = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": row.pop("question")}]
    assert "the user's last turn in 2 messages Number 0" in evaluated(rows, "tools")
    rows[0]["messages"] = [{"role": "user", "content": image}]
    assert "asked without text" in evaluated(rows, "tools")


def test_the_terminal_has_the_same_tables_and_a_fields_name_stays_in_its_cell(topla, tmp_path):
    rows = records(lambda n, name=None: invoice(n, name) | {MARKUP: 1}, 60, schema=INVOICE)
    path = write_jsonl(tmp_path / "rows.jsonl", rows)
    topla("fit", path, "--task", "object", "--method", "vote", "--out", tmp_path / "saved")
    lines = [" ".join(line.split()) for line in topla("eval", tmp_path / "saved", path).splitlines()]
    assert "| | field accuracy % | 95% interval | all right % | recall % | invented items | missing items |" in lines[3]
    assert "| field | count | ensemble % | plain vote % | best member % | to review % |" in lines
    assert "| date | 60 | 50.0 | 50.0 | 100.0 | 0.0 |" in lines
    assert r"| <u id=planted>\|\n</u> | 60 | 100.0 | 100.0 | 100.0 | 0.0 |" in lines
    assert "| least confidence | fields answered % | error % |" in lines
