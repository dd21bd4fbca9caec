"""The forms in which real servers answer, and the routes that LiteLLM takes to them."""

import json
from importlib import import_module

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from tests.batch_server import BatchServer
from tests.servers import Fault, Reply
from tests.support import Scripted, decision, read_jsonl, says
from topla_lc import ChatEnsemble, MemberError, ToplaWarning, UsageError
from topla_lc.members.api.library import load_litellm
from topla_lc.pipeline import batches

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Looks.", "parameters": PARAMETERS}}
OSLO = ("weather", {"city": "Oslo"})


class Place(BaseModel):
    city: str


def calls_of(message):
    return [(call["name"], call["args"]) for call in message.tool_calls]


def completion(*choices, **usage):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15} | usage
    body = {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": choices, "usage": usage}
    return Fault(200, body=json.dumps(body).encode())


def choice(index, text=None, city=None, finish="stop"):
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    calls = {"tool_calls": [{"id": f"c{city}", "type": "function", "function": function}]} if city else {}
    return {"index": index, "finish_reason": finish, "message": {"role": "assistant", "content": text, **calls}}


@pytest.fixture
def as_openai(monkeypatch):
    """LiteLLM chooses the route by the host, so the scripted server stands in for OpenAI's."""
    load_litellm()
    monkeypatch.setattr(import_module("litellm.responses.bridge_check"), "_targets_openai_api", lambda _: True)


@pytest.mark.parametrize(("commentary", "text", "answer"), [("42", "42", "42"), ("7", "42", "42"), ("7", "", None)])
def test_commentary_is_not_a_part_of_the_answer(server, commentary, text, answer):
    server.reply = Reply(text, commentary=commentary)
    blocks = [{"type": "text", "text": commentary, "phase": "commentary"}, {"type": "text", "text": text}]
    newer = [{"type": "text", "text": commentary, "extras": {"phase": "commentary"}}, blocks[1]]
    for member in (server.member(dialect="responses"), says(AIMessage(blocks)), says(AIMessage(newer))):
        assert decision(ChatEnsemble(models=[member], task="number").invoke("q"))["answer"] == answer


def test_messages_without_a_phase_do_not_run_together():
    blocks = [{"type": "text", "text": text, "id": name} for name, text in (("a", "4"), ("a", "2"), ("b", "42"))]
    assert ChatEnsemble(models=[says(AIMessage(blocks))]).invoke("q").content == "42\n\n42"


def test_commentary_does_not_take_the_place_of_an_object(server):
    server.reply = Reply('{"city": "Oslo"}', commentary='{"city": "Rome"}')
    llm = ChatEnsemble(models=[server.member(dialect="responses")])
    assert llm.with_structured_output(Place, method="json_schema").invoke("q") == Place(city="Oslo")


@pytest.mark.usefixtures("no_backoff")
def test_a_response_that_failed_or_is_empty_is_asked_again(server):
    replies = [Reply("3", finish="server_error"), Reply(""), Fault(500), Reply("4")]
    server.reply = lambda call: replies[call.number]
    assert ChatEnsemble(models=[server.member(dialect="responses")]).invoke("q").content == "4"


def test_the_responses_route_keeps_endings_stops_and_costs(server):
    server.reply = Reply("So it is 4", finish="length")
    llm = ChatEnsemble(models=[server.member("gpt-6-luna", "responses", k=2)], task="number")
    made = decision(llm.invoke("q"))
    assert made["members"]["gpt-6-luna"]["unreadable_because"] == {"cut_off": 2}
    assert made["cost"] == pytest.approx(2 * (10 * 1e-7 + 5 * 5e-7))
    server.reply = "4 END 5"
    assert decision(llm.invoke("q", stop=["END"]))["answer"] == "4"


@pytest.mark.usefixtures("as_openai")
@pytest.mark.parametrize("strict", [None, True])
def test_gpt_6_with_tools_is_strict_only_if_asked_and_has_no_seed(server, strict):
    server.reply = Reply("", calls=[OSLO], commentary="I will look.")
    tool = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
    llm = ChatEnsemble(models=[server.member("gpt-6-luna", k=2, seed=1)]).bind_tools([tool], strict=strict)
    with pytest.warns(ToplaWarning, match="does not take `seed`"):
        assert calls_of(llm.invoke("q")) == [OSLO]
    assert [(call.dialect, call.body["tools"][0]["strict"]) for call in server.calls] == [
        ("responses", bool(strict))
    ] * 2


@pytest.mark.usefixtures("as_openai")
@pytest.mark.parametrize(
    ("dialect", "model"),
    [
        ("openai", "gpt-6-luna"),
        ("anthropic", "claude-haiku-4-5"),
        ("anthropic", "claude-sonnet-5-5"),
        ("gemini", "gemini-3.5-flash-lite"),
    ],
)
def test_the_readmes_models_answer_every_kind_of_question(server, dialect, model):
    def reply(call):
        sent = json.dumps(call.body)
        if "tool_result" in sent or "function_call_output" in sent or "function_response" in sent or "Response" in sent:
            return "Rain"
        if "tools" in call.body:
            return Reply("", calls=[OSLO if "weather" in sent else ("Place", OSLO[1])])
        return '{"city": "Oslo"}' if "city" in sent else "Final answer: 4"

    server.reply, member = reply, server.member(model, dialect, api_key="k", k=2)
    made = decision(ChatEnsemble(models=[member], task="number").invoke("q"))
    assert (made["answer"], made["calls"], made["cost"] > 0) == ("4", 2, True)
    llm = ChatEnsemble(models=[member])
    for method in ("function_calling", "json_schema"):
        assert llm.with_structured_output(Place, method=method).invoke("q") == Place(city="Oslo")
    called = llm.bind_tools([WEATHER]).invoke("q")
    result = {"role": "tool", "content": "rain", "tool_call_id": called.tool_calls[0]["id"]}
    assert (calls_of(called), llm.bind_tools([WEATHER]).invoke(["q", called, result]).content) == ([OSLO], "Rain")


@pytest.mark.parametrize("way", ["listed", "dropped", "refused"])
def test_where_a_call_cannot_be_forced_the_prompt_asks(server, way):
    member = {
        "listed": server.member("claude-opus-5-5", "anthropic"),
        "dropped": server.member("claude-sonnet-5-5", "anthropic", params={"drop_params": True}),
        "refused": server.member(),
    }[way]
    server.refuses, llm = ["tool_choice"], ChatEnsemble(models=[member])
    server.reply = lambda call: '{"city": "Oslo"}' if "city" in call.prompt else "It is in Oslo."
    assert llm.with_structured_output(Place, method="function_calling").invoke("Where?") == Place(city="Oslo")
    server.reply = lambda call: Reply("", calls=[OSLO]) if "must be a call" in call.prompt else "It rains."
    assert calls_of(llm.bind_tools([WEATHER], tool_choice="any").invoke("Rain?")) == [OSLO]
    assert server.samples_served == 2


def test_a_langchain_model_that_drops_the_choice_is_asked_too():
    class Dropping(Scripted):
        def bind_tools(self, tools, **_):
            return self.bind(tools=tools)

    called = AIMessage("", tool_calls=[{"name": "Place", "args": OSLO[1], "id": "1"}])
    model = Dropping(reply=lambda text: called if "must be a call" in text else "It is in Oslo.")
    llm = ChatEnsemble(models=[model]).with_structured_output(Place, method="function_calling")
    assert (llm.invoke("Where?"), len(model.prompts)) == (Place(city="Oslo"), 1)


@pytest.mark.parametrize("price", [None, (2, 10)])
def test_reasoning_that_only_the_total_counts_is_paid_for(server, price):
    server.reply = completion(choice(0, "4"), total_tokens=915)
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 915}
    models = [server.member("gpt-6-sol", price=price), says(AIMessage("4", usage_metadata=usage), name="own")]
    members = decision(ChatEnsemble(models=models, task="number").invoke("q"))["members"]
    assert [one["output_tokens"] for one in members.values()] == [905, 905]
    assert members["gpt-6-sol"]["cost"] == pytest.approx((10 * 2 + 905 * 10) / 1e6)


@pytest.mark.parametrize(
    ("k", "choices", "cities"),
    [
        (1, [choice(0, "I will look."), choice(1, city="Oslo")], ["Oslo"]),
        (1, [choice(0, "I will look."), choice(1, city="Oslo"), choice(2, city="Rome")], ["Oslo", "Rome"]),
        (1, [choice(0, city="Oslo"), choice(1, "I will look.", city="Oslo")], ["Oslo"]),
        (2, [choice(0, "I will look."), choice(0, city="Oslo")], ["Oslo"]),
        (2, [choice(0, "I will look.", finish="tool_calls"), choice(1, city="Oslo")], ["Oslo"]),
        (3, [choice(0, "I will look."), choice(1, city="Oslo")], ["Oslo"]),
    ],
)
def test_one_reply_over_several_choices_keeps_its_calls(server, k, choices, cities):
    server.reply = completion(*choices)
    reply = ChatEnsemble(models=[server.member(k=k)]).bind_tools([WEATHER]).invoke("q")
    assert sorted(args["city"] for _, args in calls_of(reply)) == cities
    assert (decision(reply)["confidence"], decision(reply)["calls"], len(server.calls)) == (1, k, k)


def test_replies_that_differ_stay_apart(server):
    server.reply = completion(choice(0, "It rains."), choice(1, city="Oslo"), choice(2, city="Oslo"))
    made = decision(ChatEnsemble(models=[server.member(k=3)]).bind_tools([WEATHER]).invoke("q"))
    assert (made["confidence"], len(server.calls)) == (pytest.approx(2 / 3), 1)


@pytest.fixture
def jobs(monkeypatch):
    monkeypatch.setattr(batches, "_FIRST_PAUSE", 0.001)
    with BatchServer(lambda call: Reply("", calls=[OSLO], commentary="Hm") if "tools" in call.body else "No") as server:
        yield server


@pytest.mark.usefixtures("as_openai")
def test_a_batch_job_takes_the_route_of_a_live_call(jobs, tmp_path):
    member = jobs.member("gpt-6-luna", k=2, max_tokens=99, system="Be brief.", params={"reasoning_effort": "low"})
    rows = [{"question": "Rain?", "tools": [WEATHER]}, {"question": "Hello?", "tools": []}]
    outputs = {}
    for is_batched in (True, False):
        out = tmp_path / f"{is_batched}.jsonl"
        assert ChatEnsemble(models=[member], task="tools").collect(rows, out, batch=is_batched)["errors"] == {}
        outputs[is_batched] = [row["outputs"]["gpt-6-luna"] for row in read_jsonl(out.read_text())]
    assert sorted(job["endpoint"] for job in jobs.jobs.values()) == ["/v1/chat/completions", "/v1/responses"]
    assert sorted(json.dumps(body, sort_keys=True) for body in jobs.batched) == sorted(
        json.dumps(call.body, sort_keys=True) for call in jobs.calls
    )
    for batched, live in zip(outputs[True], outputs[False], strict=True):
        assert batched == live | {"cost": pytest.approx(live["cost"] / 2)}


def test_a_job_sends_names_that_providers_take(jobs, tmp_path):
    tool = {"type": "function", "function": WEATHER["function"] | {"name": "sky.weather"}}
    llm = ChatEnsemble(models=[jobs.member("a")], task="tools")
    llm.collect([{"question": "Rain?", "tools": [tool]}], tmp_path / "out.jsonl", batch=True)
    assert "." not in jobs.batched[0]["tools"][0]["function"]["name"]


def test_no_command_pays_for_the_samples_of_an_open_job(jobs, tmp_path):
    llm, kept = ChatEnsemble(models=[jobs.member("a")], task="short"), tmp_path / "kept.db"
    rows = [{"question": f"q{n}", "gold": "No"} for n in range(30)]
    jobs.on_request = lambda method, path: Fault(404) if method == "GET" else None
    with pytest.raises(MemberError, match="cannot collect"):
        llm.collect(rows, tmp_path / "out.jsonl", samples=kept, batch=True)
    for command in (llm.fit, llm.evaluate):
        with pytest.raises(UsageError, match="holds samples of this run"):
            command(rows, samples=kept, progress=False)
    assert not jobs.calls


@pytest.mark.parametrize(
    "broken",
    [
        {"response": None, "error": "it broke"},
        {"response": "it broke", "error": ["it broke"]},
        {"response": {"status_code": 500, "body": "it broke"}},
        {"response": {"status_code": 200, "body": {"error": "it broke"}}},
    ],
)
def test_a_broken_line_of_a_job_costs_only_its_row(jobs, tmp_path, broken):
    usual = jobs._result
    jobs._result = lambda number, line: usual(number, line) | ({} if number else broken)
    llm, rows = ChatEnsemble(models=[jobs.member("a")]), [{"question": text} for text in "xyz"]
    [error] = llm.collect(rows, tmp_path / "out.jsonl", batch=True)["errors"]["a"]
    assert "it broke" in error
