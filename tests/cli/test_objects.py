"""The commands on objects and on tool calls."""

import json
import re

import pytest

from tests.forms import CITY, INVOICE, TOOLS, calls, invoice, records
from tests.servers import Fault, Reply, ScriptedServer
from tests.support import read_jsonl, write_jsonl

FUNCTION = TOOLS[0]["function"]
RESPONSE_FORMAT = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}


def replying(answer):
    def reply(call):
        value = answer(int(re.search(r"\d+", call.prompt)[0]), call.model)
        if isinstance(value, list):
            return Reply(calls=[(one["name"], one["args"]) for one in value]) if value else "No need."
        return Reply(calls=[(call.param("tools")[0]["function"]["name"], value)])

    return reply


def models_at(server):
    return ["-m", "openai/a", "-m", "openai/b", "-m", "openai/c", "--api-base", server.api_base]


@pytest.fixture
def server():
    with ScriptedServer() as scripted:
        yield scripted


@pytest.fixture
def file_of(tmp_path):
    def write(value):
        (path := tmp_path / "given.json").write_text(json.dumps(value, indent=2), encoding="utf-8-sig", newline="\r\n")
        return path

    return write


def test_objects_from_questions_to_a_saved_ensemble_that_keeps_its_schema(topla, server, tmp_path, file_of):
    server.reply, collected, folder = replying(invoice), tmp_path / "records.jsonl", tmp_path / "saved"
    rows = [{"question": f"Number {n}", "gold": invoice(n)} for n in range(60)]
    task = ["--task", "object", "--schema", file_of(INVOICE)]
    topla("collect", write_jsonl(tmp_path / "rows.jsonl", rows), *models_at(server), *task, "--out", collected)
    assert "needs `schema`" in topla.refuses("fit", collected, "--task", "object", "--out", folder)
    topla("fit", collected, *task, "--out", folder)
    assert server.samples_served == 180
    assert json.loads(topla("ask", folder, "Number 102")) == invoice(102)
    (line,) = read_jsonl(topla("predict", folder, write_jsonl(tmp_path / "new.jsonl", [{"question": "Number 102"}])))
    assert (line["object"], line["review"], line["fields"]["date"]["value"]) == (invoice(102), [], "day 102")
    assert json.loads(topla("eval", folder, collected, *task, "--json"))["fields"]["date"]["accuracy"] == 1
    assert "saved with the object task" in topla.refuses("eval", folder, collected, "--task", "tools")
    assert "takes `schema`" in topla.refuses("predict", folder, collected, "--tools", file_of(TOOLS))
    assert "leave out -k" in topla.refuses("ask", folder, "Number 1", "-k", 2)


def test_calls_from_questions_to_a_saved_ensemble_that_keeps_its_tools(topla, server, tmp_path, file_of):
    server.reply, folder = replying(calls), tmp_path / "saved"
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"question": f"Number {n}", "gold": calls(n)} for n in range(60)])
    topla("fit", rows, *models_at(server), "--task", "tools", "--tools", file_of(TOOLS), "--out", folder)
    assert topla("ask", folder, "Number 102") == 'weather(city="town 102")\n'
    assert topla("ask", folder, "Number 101") == "No need.\n"
    new = write_jsonl(tmp_path / "new.jsonl", [{"question": "Number 100"}])
    assert read_jsonl(topla("predict", folder, new))[0]["tool_calls"] == calls(100)
    assert read_jsonl(topla("predict", folder, new, "--min-call-confidence", 1))[0]["status"] == "undecided"


@pytest.mark.parametrize(
    ("task", "rows", "rule"),
    [
        ("object", records(invoice, 40, schema=INVOICE), "min_confidence"),
        ("tools", records(calls, 40, tools=TOOLS), "min_call_confidence"),
    ],
)
def test_prune_and_tune_take_rows_that_bring_their_own(topla, tmp_path, task, rows, rule):
    path = write_jsonl(tmp_path / "rows.jsonl", rows)
    assert "a" in json.loads(topla("prune", path, "--task", task, "--json"))[0]["models"]
    assert "F1" not in topla("prune", path, "--task", "text")
    assert rule in topla("tune", path, "--task", task)


def test_predict_counts_the_fields_to_check(topla, tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", records(invoice, 30, schema=INVOICE))
    topla("fit", path, "--task", "object", "--method", "vote", "--min-confidence", 0.9, "--out", tmp_path / "saved")
    lines = read_jsonl(topla("predict", tmp_path / "saved", path))
    assert (lines[2]["status"], lines[2]["review"], lines[2]["object"]["total"]) == ("undecided", ["date"], 2)
    assert f"{sum(len(line['review']) for line in lines)} fields to check" in topla.err


def test_ask_names_the_fields_in_doubt_and_its_json_stays_json(topla, server, file_of):
    server.reply = lambda call: json.dumps({"city": "\x1b[2J\x9bÅs", "why": call.model})
    asking = ["ask", "Where?", *models_at(server), "--task", "object", "--schema", file_of(RESPONSE_FORMAT)]
    assert json.loads(topla(*asking)) == {"city": "\x1b[2J\x9bÅs", "why": "a"}
    assert "\x1b" not in topla.out and "\x9b" not in topla.out
    assert 'check why: "a" (confidence 0.33)' in topla.err
    assert server.calls[0].param("response_format")["json_schema"]["schema"] == CITY
    assert json.loads(topla(*asking, "--free-text", "why", "--json"))["review"] == []


def test_ask_holds_calls_to_their_own_threshold(topla, server, file_of):
    server.reply = lambda call: Reply(calls=[("weather", {"city": "Oslo", "why": call.model})])
    asking = ["ask", "Warm?", *models_at(server), "--task", "tools", "--tools", file_of(TOOLS)]
    assert topla(*asking, "--min-call-confidence", 0.9).startswith("undecided: the confidence is 0.333")
    assert topla(*asking, "--min-call-confidence", 0.9, "--free-text", "weather.why").startswith('weather(city="Oslo"')
    assert "as in search.query" in topla.refuses(*asking, "--free-text", "why")


def test_ask_fails_in_one_line_when_no_member_replies(topla, server, tmp_path):
    server.reply, pool = Fault(500), tmp_path / "pool.toml"
    pool.write_text(f'[[members]]\nmodel = "openai/a"\napi_base = "{server.api_base}"\nretries = 0\n')
    assert topla("ask", "Hi", "--pool", pool, status=1) == ""
    assert topla.err.startswith("error: no member replied")
    assert "in quotes" in topla.refuses("ask", "what", "now", "--pool", pool)


@pytest.mark.parametrize(
    ("flag", "saved"),
    [
        ("--schema", CITY),
        ("--schema", RESPONSE_FORMAT),
        ("--schema", RESPONSE_FORMAT["json_schema"]),
        ("--schema", {"model": "m", "response_format": RESPONSE_FORMAT}),
        ("--schema", {"type": "json_schema", "name": "place", "schema": CITY}),
        ("--schema", TOOLS[0]),
        ("--tools", TOOLS[0]),
        ("--tools", [FUNCTION]),
        ("--tools", [{"type": "function", **FUNCTION}]),
        ("--tools", {"model": "m", "tools": TOOLS, "tool_choice": "weather"}),
        ("--tools", {"functions": [FUNCTION]}),
        ("--tools", [{"name": "weather", "input_schema": CITY}]),
        ("--tools", {"tools": [{"name": "weather", "inputSchema": CITY}]}),
    ],
)
def test_files_as_people_save_them(topla, server, file_of, flag, saved):
    server.reply = '{"city": "Oslo"}'
    topla("ask", "Where?", "-m", "openai/a", "--api-base", server.api_base, flag, file_of(saved))
    if wanted := server.calls[0].param("response_format"):
        assert wanted["json_schema"]["schema"] == CITY
    else:
        assert [tool["function"]["parameters"] for tool in server.calls[0].param("tools")] == [CITY]


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--schema", b'{"city": "Oslo"}', "holds no JSON Schema"),
        ("--schema", b'{"type": "json_object"}', "holds no JSON Schema"),
        ("--schema", json.dumps(TOOLS).encode(), "tools go in --tools"),
        ("--schema", b'{"type": "object",\n}', "line 2: not valid JSON"),
        ("--schema", b'{"properties": {"city": {"type": "text"}}}', "not valid JSON Schema"),
        ("--schema", json.dumps(CITY).encode("utf-16"), "save the file as UTF-8"),
        ("--tools", json.dumps(CITY).encode(), "a schema goes in --schema"),
        ("--tools", b'{"tools": []}', "holds no list of tools"),
        ("--tools", b"", "not valid JSON"),
    ],
)
def test_a_file_that_holds_something_else_is_refused_before_any_call(topla, server, tmp_path, flag, content, message):
    (path := tmp_path / "given.json").write_bytes(content)
    assert message in topla.refuses("ask", "Where?", *models_at(server), flag, path)
    assert server.calls == []
