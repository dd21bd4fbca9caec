"""Rows with conversations, objects, calls and verdicts read the same from every kind of source."""

import json

import numpy as np
import pandas as pd
import pytest
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from pydantic import BaseModel

from tests.data.reading import golds_in, records_in
from tests.support import read_jsonl, write_jsonl
from topla_lc import ChatEnsemble, Member, UsageError

TOOLS = [{"type": "function", "function": {"name": "ship", "parameters": {"type": "object", "required": []}}}]
SCHEMA = {"type": "object", "additionalProperties": False}
CALLS = [{"name": "ship", "args": {"city": "Århus", "fast": True}}, {"name": "ship", "args": {"city": None}}]
ASKING = [{"role": "system", "content": 'Be brief, it\'s "late".'}, {"role": "user", "content": "Ship;\nnow"}]
ROWS = [
    {"id": "a", "group": 7, "messages": ASKING, "tools": TOOLS, "gold": CALLS},
    {"id": "b", "group": 7, "question": "Hello", "tools": TOOLS, "gold": []},
    {"id": "c", "question": "Read it", "schema": SCHEMA, "gold": {"total": 1.5, "lines": [{"n": 1}]}},
]


def as_json_cells(frame):
    return frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list | dict) else cell)


def saved(write, name):
    def source(frame, folder):
        write(frame, folder / name)
        return folder / name

    return source


SOURCES = {
    "frame": lambda frame, _: frame,
    "indexed frame": lambda frame, _: frame.set_index("id"),
    "nullable frame": lambda frame, _: frame.convert_dtypes(),
    "frame of text": lambda frame, _: as_json_cells(frame),
    "a frame's dicts": lambda frame, _: frame.to_dict("records"),
    "dicts of text": lambda frame, _: as_json_cells(frame).to_dict("records"),
    "jsonl": saved(lambda frame, path: frame.to_json(path, orient="records", lines=True), "rows.jsonl"),
    "csv": saved(lambda frame, path: as_json_cells(frame).to_csv(path, sep=";", index=False), "rows.csv"),
    "csv of reprs": saved(pd.DataFrame.to_csv, "rows.csv"),
    "xlsx": saved(lambda frame, path: as_json_cells(frame).rename(columns=str.title).to_excel(path), "rows.xlsx"),
}


def only(row, **options):
    (record,) = records_in([row], **options)
    return record


def json_gold(record):
    return list(map(json.loads, record.gold))


def samples_of(entry, **options):
    return only({"outputs": {"a": entry}}, **options).outputs["a"].samples


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_source_gives_the_same_records(source, tmp_path):
    calls, no_call, an_object = records = records_in(source(pd.DataFrame(ROWS), tmp_path))
    assert [(record.id, record.group) for record in records] == [("a", "7"), ("b", "7"), ("c", None)]
    assert [message.content for message in calls.as_messages()] == [turn["content"] for turn in ASKING]
    assert (calls.fields["tools"], an_object.fields["schema"]) == (TOOLS, SCHEMA)
    assert (calls.fields.get("schema"), an_object.fields.get("tools")) == (None, None)
    assert [json_gold(record) for record in records] == [CALLS, [], [ROWS[2]["gold"]]]
    assert (no_call.gold, calls.has_json_gold, an_object.has_json_gold) == ((), True, True)
    assert [record.unused for record in records] == [(), (), ()]


def test_a_frames_missing_values_and_numbers_read_as_they_were_typed():
    frame = pd.DataFrame(
        {
            "Text": ["a", "b", None],
            "label": [1, None, None],
            "choices": [np.array([1, 2]), pd.NA, None],
            "day": [pd.Timestamp("2024-01-02"), pd.NaT, pd.NaT],
            "share": np.array([0.1, np.nan, np.nan], dtype=np.float32),
        }
    )
    first, second = records_in(frame, column="text", gold_column="label")
    assert (first.question, first.gold, first.choices, first.unused) == ("a", ("1",), ("1", "2"), ("day", "share"))
    assert (second.question, second.gold, second.choices, second.unused) == ("b", None, None, ())
    golds = [golds_in(frame, column="text", gold_column=name)[0] for name in ("day", "share")]
    assert golds == [("2024-01-02",), ("0.1",)]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (pd.DataFrame({"text": ["a"]}, index=[5]), {}, "frame's row 5: .* it has text: name one with --column"),
        (pd.DataFrame([["a", "b"]], columns=["question"] * 2), {}, "the column `question` twice"),
        (pd.DataFrame({"question": []}), {}, "there are no examples"),
        ([{"question": "a", "label": 1}], {"gold_column": "lable"}, "no row has a `lable`; .* question, label"),
        ([{"question": "a"}], {"column": "x", "gold_column": "X"}, "both the question and the gold"),
        ([{"question": "a"}], {"column": " "}, "`column` must be a column's name"),
        ([{"messages": '[{"role": "user"'}], {}, "example 1: `messages` must be a list of objects"),
        ([{"messages": [ASKING[0], {"role": "user"}]}], {}, "example 1: message 2 cannot be read"),
        ([{"messages": [{"role": "robot", "content": "a"}]}], {}, "message 1 cannot be read: .*robot"),
        ([{"outputs": {"a": {"samples": ["x"], "correct": [1, 0]}}}], {}, "`correct` must hold"),
        ([{"outputs": {"a": {"samples": ["x"], "correct": ["no"]}}}], {}, "`correct` must hold"),
        ([{"outputs": {"a": {"tool_calls": [[{"args": {}}]]}}}], {}, "must have a `name`"),
        (["What is 2 + 2?"], {"prompt": str}, "example 1: a row must be an object"),
        ([{"id": 1, "text": " "}], {"prompt": PromptTemplate.from_template("Say {text}")}, "uses is empty: text"),
        ({"question": ["a"]}, {}, "a row must be an object"),
    ],
)
def test_bad_rows_are_refused_with_their_place(rows, options, message):
    with pytest.raises(UsageError, match=message):
        records_in(rows, **options)


def test_broken_messages_in_a_cell_are_refused_though_the_row_has_a_question(tmp_path):
    pd.DataFrame([{"question": "a", "messages": json.dumps(ASKING)[:-3]}]).to_csv(tmp_path / "rows.csv")
    with pytest.raises(UsageError, match="line 2: `messages` must be"):
        records_in(tmp_path / "rows.csv")


def test_columns_that_only_share_a_keys_name_stay_ordinary(tmp_path):
    (tmp_path / "rows.csv").write_text('question,schema,tools,messages,gold\nq,CREATE TABLE t,saw,3,"{""a"":1}"\n')
    (record,) = records_in(tmp_path / "rows.csv")
    assert (record.question, record.gold, record.has_json_gold) == ("q", ('{"a":1}',), False)
    assert record.unused == ("schema", "tools", "messages")


def test_a_named_column_takes_the_place_of_the_usual_one():
    row = {"question": "title", "gold": "old", "chat": ASKING, "label": "new"}
    record = only(row, column="chat", gold_column="label")
    assert (record.question, len(record.messages), record.gold) == ("Ship;\nnow", 2, ("new",))
    seen = only(row, gold_column="label", prompt=lambda row: " ".join(row))
    assert seen.question == "question chat"
    chat = ChatPromptTemplate([MessagesPlaceholder("chat")])
    prompted = only({"chat": json.dumps(ASKING)}, column="chat", prompt=chat)
    assert (prompted.messages, prompted.unused) == (record.messages, ())


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx"])
@pytest.mark.parametrize(
    ("title", "prompt"),
    [
        ([], lambda row: f"{row['subject']}:{row['body']}"),
        ([["Tickets of May", None]], PromptTemplate.from_template("{subject}:{body}")),
    ],
)
def test_a_table_for_a_prompt_needs_no_question_column(name, title, prompt, tmp_path):
    frame = pd.DataFrame([*title, ["subject", "body"], ["Leak", "It drips"], ["Noise", None]])
    (frame.to_csv if name.endswith("csv") else frame.to_excel)(tmp_path / name, header=False, index=False)
    records = records_in(tmp_path / name, prompt=prompt)
    assert [record.question for record in records] == ["Leak:It drips", "Noise:"]


def test_a_template_finds_its_columns_in_any_case():
    record = only({"Subject ": "Leak"}, prompt=PromptTemplate.from_template("{subject}"))
    assert (record.question, record.unused) == ("Leak", ())


def test_cells_may_hold_what_pandas_writes_or_a_person_types(tmp_path):
    typed = '[{"role": "user", "content": "One\ntwo"}]'
    frame = pd.DataFrame([{"messages": typed, "choices": ["a|b", "c"], "outputs": {"m": {"answers": [None]}}}])
    frame.to_csv(tmp_path / "rows.csv")
    (record,) = records_in(tmp_path / "rows.csv")
    assert (record.question, record.choices, list(record.outputs)) == ("One\ntwo", ("a|b", "c"), ["m"])


def test_gold_may_be_a_pydantic_object():
    class Line(BaseModel):
        n: int

    record = only({"question": "a", "gold": Line(n=1), "schema": Line})
    assert (json_gold(record), record.has_json_gold, record.fields["schema"]) == ([{"n": 1}], True, Line)


def test_repeats_of_a_conversation_have_one_wording():
    def wording(system, question):
        return only({"messages": [("system", system), ("user", question)]}).wording

    assert wording("Be brief", "Why?") == wording("be  brief", "why? ") != wording("Be long", "Why?")
    assert only({"messages": [("user", "Why?")]}).wording == only({"question": " why?"}).wording


def test_a_sample_has_both_its_recorded_answer_and_its_words():
    entry = {"answers": [[], None], "samples": ["I cannot.", "Oops"]}
    assert [(one.text, one.words, one.already_read) for one in samples_of(entry)] == [
        ("[]", "I cannot.", True),
        ("", "Oops", True),
    ]
    assert [one.text for one in samples_of({"answers": ["A", "B"], "samples": ["one reply"]})] == ["A", "B"]


def test_calls_may_be_recorded_as_langchain_or_openai_write_them():
    as_openai = {"id": "1", "type": "function", "function": {"name": "ship", "arguments": json.dumps(CALLS[0]["args"])}}
    outputs = {"a": {"tool_calls": [CALLS[:1]]}, "b": {"tool_calls": [[as_openai]]}, "c": {"answers": [CALLS[:1]]}}
    rows = [{"question": "Go", "tools": TOOLS, "outputs": outputs}]
    (decision,) = ChatEnsemble.from_records(rows, task="tools").predict(rows, progress=False)
    assert ([call["args"] for call in decision["tool_calls"]], decision["confidence"]) == ([CALLS[0]["args"]], 1)


def test_a_recording_replays_its_calls_for_the_tools_that_were_offered(tmp_path):
    other = [{"type": "function", "function": {"name": "hold", "parameters": {"type": "object"}}}]
    rows = [
        {"question": "Go", "tools": tools, "outputs": {"a": {"tool_calls": [[{"name": name, "arguments": "{}"}]]}}}
        for tools, name in ((TOOLS, "ship"), (other, "hold"))
    ]
    llm = ChatEnsemble(models=[f"recording:{write_jsonl(tmp_path / 'r.jsonl', rows)}#a"])
    assert [llm.bind_tools(tools).invoke("Go").tool_calls[0]["name"] for tools in (other, TOOLS)] == ["hold", "ship"]


def test_verdicts_stay_on_samples_that_are_priced_or_cut_to_k():
    entry = {"tool_calls": [CALLS[:1], CALLS[:1], CALLS[1:]], "correct": [True, None, False], "input_tokens": 30}
    rows = [{"question": "Go", "tools": TOOLS, "outputs": {"a": entry}}]
    llm = ChatEnsemble(models=[Member("openai/a", name="a", k=2, price=(1, 1))], task="tools")
    line = llm.evaluate(rows, progress=False)["members"]["a"]
    assert (line["accuracy"], line["calls"], line["cost"]) == (1, 2, pytest.approx(2e-5))


def test_predict_reads_neither_gold_nor_verdicts():
    row = {"question": "a", "outputs": {"a": {"answers": [1]}}}
    labelled = {"question": "a", "gold": [[{}]], "outputs": {"a": {"answers": [1], "correct": "unreadable"}}}
    llm = ChatEnsemble.from_records([labelled], task="number")
    assert list(llm.predict([labelled], progress=False)) == list(llm.predict([row], progress=False))


def test_collecting_again_keeps_the_verdicts_of_samples_that_are_the_same(tmp_path):
    source = write_jsonl(tmp_path / "r.jsonl", [{"question": "a", "outputs": {"a": {"samples": ["1", "2"]}}}])
    rows, out = [{"question": "a"}], tmp_path / "out.jsonl"

    def collect(rows, k):
        llm = ChatEnsemble(models=[Member(f"recording:{source}#a", name="a", k=k)], task="number")
        llm.collect(rows, out, progress=False)
        return read_jsonl(out.read_text())[0]

    row = collect(rows, 1)
    row["outputs"]["a"]["correct"] = [True]
    write_jsonl(out, [row])
    assert collect(out, 1)["outputs"]["a"]["correct"] == [True]
    assert collect(rows, 1)["outputs"]["a"]["correct"] == [True]
    assert collect(rows, 2)["outputs"]["a"]["correct"] == [True, None]
