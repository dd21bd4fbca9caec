"""What the findings, the terminal and the page say of objects, of calls, and of rows with no gold."""

import pytest

from tests.forms import INVOICE, TOOLS, calls, invoice, records, with_verdicts
from tests.report.pages import lie_at
from tests.support import write_jsonl
from topla_lc import ChatEnsemble

MARKUP = "<u id=planted>|\n</u>"


@pytest.fixture
def evaluated(page):
    def words(rows, task, **options):
        return page.of_scoring(ChatEnsemble.from_records(rows, task=task), rows, **options).words

    return words


@pytest.fixture
def invoices(page):
    """On even rows b and c outvote a's date. Each row has six gold fields."""
    return page.of_vote(records(invoice, 12, schema=INVOICE), "object", best="a", min_confidence=0.9)


def test_objects_are_scored_by_field_and_losses_are_named(invoices):
    words = invoices.words
    assert "its field accuracy is 91.7%, against 94.4%" in words
    assert "all right % recall % invented items missing items" in words
    assert "date 12 50.0 50.0 ▲ 100.0 50.0" in words and "total 12 100.0 100.0 66.7 33.3" in words
    assert "The best member is ahead on 1 of the 4 fields in the report, most on date: 100.0% against 50.0%" in words
    assert "It sends 22.2% of its 72 fields to review, and 0.0% of the others are wrong." in words


def test_the_charts_count_fields(invoices):
    assert "answers 77.8% of the fields" in invoices.part("coverage")
    assert lie_at(invoices.chart("coverage").line("curve")[-1:], (100, 600 / 72))
    calibration = invoices.chart("calibration")
    assert lie_at(calibration.points("ensemble"), (200 / 3, 62.5), (100, 100))
    assert calibration.labels == ["16", "56"] and not calibration.has_intervals


def test_members_fail_together_by_gold_field(invoices):
    assert "of gold fields 1 a 0 0 4 2 b 0 100 6 3 c 0 50 12 its usual" in invoices.part("failures")


def test_a_disagreement_lists_mistakes_by_the_golds_paths(page):
    (row,) = records(invoice, 1, start=1, schema=INVOICE)
    _, lamp = row["gold"]["lines"]
    row["outputs"]["a"]["answers"] = [{"date": MARKUP, "total": 1, "lines": [{"item": "tip"}, lamp | {"qty": 5}]}]
    words = page.of_vote([row], "object", best="a").part("disagreements")
    assert "Ensemble 100.0% right, 0 mistakes a " in words
    assert r'date is "<u id=planted>|\n</u>" (gold: "day 1" )' in words
    assert "lines[1].qty is 5 (gold: 500 )" in words and "lines[0].qty is missing (gold: 1 )" in words


def test_long_documents_are_sampled(page, monkeypatch):
    monkeypatch.setattr("topla_lc.report.study._MOST_FIELD_VOTES", 90)
    monkeypatch.setattr("topla_lc.report.study._FEWEST_DOCUMENTS", 2)
    assert "From a random 5 of the 12 rows." in page.of_vote(records(invoice, 12, schema=INVOICE), "object").words


def test_a_fit_shows_whom_it_trusts_and_bounds_fields(page):
    shown = page.of_fit(records(invoice, 150, schema=INVOICE), "object", max_error=0.2, min_models=3)
    trust, words = shown.report["fields"]["date"]["trust"], shown.words
    assert next(iter(trust)) == "a" and sum(trust.values()) == pytest.approx(1)
    assert "trusts most" in words and f"a {trust['a']:.0%}" in words
    assert "Of the fields that it gives at a confidence of" in words and "its error rate on questions" not in words


def test_a_vote_on_whole_objects_says_so(evaluated):
    words = evaluated(records(invoice, 12, schema=INVOICE), "object", bind_options={"by_field": False})
    assert "An object counts as right only if all of it is." in words and "on whole objects (without" in words
    assert "rows answered" in words and "to review" not in words


def test_calls_are_scored_by_tool_and_written_as_calls(page):
    words = page.of_vote(records(calls, 12, tools=TOOLS), "tools", best="a").words
    assert "weather 4 50.0 50.0 ▲ 100.0 0.0" in words and "(no call) 4 100.0 100.0 100.0 0.0" in words
    assert 'Gold weather(city="town 0") Ensemble weather(city="Bern")' in words
    assert "At a call confidence of" in page.of_fit(records(calls, 150, tools=TOOLS), "tools", max_error=0.3).words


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
