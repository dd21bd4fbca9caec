"""Fitting on what an application sends: a prompt, or whole conversations."""

import json
import warnings
from itertools import count
from operator import itemgetter

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough

from tests.servers import ScriptedServer
from tests.support import Scripted, decision, read_jsonl, write_jsonl
from topla_lc import ChatEnsemble, ToplaWarning, UsageError

pytestmark = pytest.mark.filterwarnings("error::topla_lc.ToplaWarning")

PROMPT = ChatPromptTemplate([("system", "Be brief."), ("user", "{context}\n\n{question}")])
ROWS = [{"question": "How many?", "context": f"There are {n}", "gold": n} for n in range(30)]
METHODS = ("collect", "prune", "fit", "evaluate", "tune", "predict")


def text(words):
    return {"type": "text", "text": words}


def picture(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}", "detail": "low"}}


CONVERSATIONS = {
    "system": [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": " Two? ", "name": "ann"}],
    "image": [{"role": "user", "content": [text("How many?"), picture("AAAA")]}],
    "only an image": [{"role": "user", "content": [picture("AAAA")]}],
    "audio": [{"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AA", "format": "wav"}}]}],
    "tool result": [
        {"role": "user", "content": "How many?"},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "call_1", "type": "function", "function": {"name": "count", "arguments": "{}"}}],
        },
        {"role": "tool", "tool_call_id": "call_1", "content": "2"},
    ],
}


class Pages(BaseRetriever):
    asked: list

    def _get_relevant_documents(self, query, *, run_manager):
        self.asked.append(query)
        return [Document(f"There are {query.split()[-1]}")]


def reader(name):
    """It knows the number only if it is shown the context."""
    return Scripted(name=name, reply=lambda words: words.split("\n")[0].removeprefix("There are ").strip("?"))


@pytest.fixture
def members():
    return [reader("a"), reader("b")]


@pytest.fixture
def llm(members):
    return ChatEnsemble(models=members, task="number")


@pytest.fixture
def run(llm, tmp_path):
    def run(method, rows, **options):
        out = [tmp_path / "records.jsonl"] if method == "collect" else []
        result = getattr(llm, method)(rows, *out, progress=False, **options)
        return list(result) if method == "predict" else result

    return run


def sent(member):
    return sorted([(message.type, message.content) for message in messages] for messages, *_ in member.prompts)


@pytest.mark.parametrize("method", METHODS)
def test_members_get_what_the_chain_sends_and_the_prompt_runs_once_without_labels(method, run, members):
    given, rows = [], [row | {"correct": True} for row in ROWS]
    run(method, rows, prompt=(lambda row: given.append(row) or row) | PROMPT)
    assert given == [{"question": row["question"], "context": row["context"]} for row in ROWS]
    live = reader("a")
    (PROMPT | ChatEnsemble(models=[live], task="number")).batch(ROWS)
    assert sent(members[0]) == sent(live)


def test_a_retriever_is_part_of_the_prompt(llm):
    pages, rows = Pages(asked=[]), [{"question": f"Count shelf {n}", "gold": n} for n in range(30)]
    prompt = RunnablePassthrough.assign(context=itemgetter("question") | pages | (lambda d: d[0].page_content)) | PROMPT
    fitted = llm.fit(rows, prompt=prompt, progress=False)
    assert pages.asked == [row["question"] for row in rows]
    assert fitted.report["ensemble"]["accuracy"] == 1
    assert decision((prompt | fitted).invoke({"question": "Count shelf 77"}))["answer"] == "77"


@pytest.mark.parametrize(
    "prompt",
    [
        PromptTemplate.from_template("{context}"),
        itemgetter("context"),
        lambda row: HumanMessage(row["context"]),
        lambda row: [("user", row["context"])],
        lambda row: [{"role": "user", "content": row["context"]}],
    ],
)
def test_a_prompt_may_return_all_that_a_chat_model_takes(prompt, run):
    assert run("predict", [{"context": "There are 4"}], prompt=prompt)[0]["answer"] == "4"


def test_samples_are_kept_by_what_is_sent(run, members, tmp_path):
    options = {"samples": tmp_path / "samples.db"}
    run("evaluate", ROWS, prompt=PROMPT, **options)
    as_messages = [{"messages": PROMPT.invoke(row).to_messages(), "gold": row["gold"]} for row in ROWS]
    run("evaluate", as_messages, **options)
    assert len(members[0].prompts) == 30
    run("evaluate", ROWS, prompt=PROMPT + HumanMessage("There are 3"), **options)
    assert len(members[0].prompts) == 60


@pytest.mark.parametrize("messages", CONVERSATIONS.values(), ids=CONVERSATIONS)
def test_a_conversation_is_sent_and_recorded_as_in_a_live_call(messages, tmp_path):
    first, second = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    with ScriptedServer("Final answer: 2") as server:
        llm = ChatEnsemble(models=[server.member("a")], task="number")
        llm.invoke(messages)
        llm.collect([{"messages": messages}], first, progress=False)
        llm.collect(first, second, progress=False)
    live, collected = server.calls
    assert collected.body == live.body
    assert second.read_text() == first.read_text()
    (name,) = llm.team
    assert decision(ChatEnsemble(models=[f"recording:{first}#{name}"], task="number").invoke(messages))["answer"] == "2"


def test_rows_that_differ_only_in_their_images_are_different_questions(tmp_path):
    def reply(call):
        return call.body["messages"][0]["content"][0]["image_url"]["url"][-4:]

    rows = [{"messages": [{"role": "user", "content": [picture(1000 + n)]}], "gold": 1000 + n} for n in range(25)]
    with ScriptedServer(reply) as server:
        fitted = ChatEnsemble(models=[server.member("a")], task="number").fit(rows[:24], progress=False)
        scores = fitted.evaluate(rows, progress=False)
    assert (scores["left_out"] + scores["rows"], scores["ensemble"]["accuracy"], len(server.calls)) == (25, 1, 25)
    assert scores["left_out"] > 0


def test_a_recording_tells_conversations_with_one_question_apart(tmp_path):
    def conversation(n):
        return [{"role": "system", "content": f"There are {n}"}, {"role": "user", "content": "How many?"}]

    rows = [{"messages": conversation(n), "outputs": {"a": {"samples": [str(n)]}}} for n in (1, 2)]
    llm = ChatEnsemble(models=[f"recording:{write_jsonl(tmp_path / 'r.jsonl', rows)}#a"], task="number")
    assert [decision(llm.invoke(conversation(n)))["answer"] for n in (2, 1)] == ["2", "1"]


def test_records_collected_with_a_prompt_are_replayed_with_it_or_without(run, members, tmp_path):
    run("collect", ROWS, prompt=PROMPT)
    records = tmp_path / "records.jsonl"
    first = read_jsonl(records.read_text())[0]
    assert first.items() >= ROWS[0].items()
    assert first["messages"][-1] == {"role": "user", "content": "There are 0\n\nHow many?"}
    assert run("evaluate", records) == run("evaluate", records, prompt=PROMPT)
    assert len(members[0].prompts) == 30


def test_outputs_of_another_prompt_are_not_replayed(run, members, tmp_path):
    run("collect", ROWS, prompt=PROMPT)
    with pytest.warns(ToplaWarning, match="`outputs` of 30 rows .* asked again.*line 1$"):
        scores = run("evaluate", tmp_path / "records.jsonl", prompt=lambda row: f"There are 7\n{row['context']}")
    assert (scores["ensemble"]["accuracy"], len(members[0].prompts)) == (pytest.approx(1 / 30), 60)


def test_a_prompt_over_a_rows_own_messages_is_not_applied_twice(run, members, tmp_path):
    prompt = ChatPromptTemplate([("system", "Be brief."), MessagesPlaceholder("messages")])
    run("collect", [{"messages": [{"role": "user", "content": "There are 4"}]}], prompt=prompt)
    assert run("predict", tmp_path / "records.jsonl", prompt=prompt)[0]["answer"] == "4"
    assert [[kind for kind, _ in messages] for messages in sent(members[0])] == [["system", "human"]]


def test_fitted_rows_are_left_out_though_the_prompt_now_gives_other_text(llm):
    clock = count()
    prompt = ChatPromptTemplate([("system", "It is {now}."), ("user", "{context}\n{question}")])
    prompt = prompt.partial(now=lambda: str(next(clock)))
    fitted = llm.fit(ROWS[:25], prompt=prompt, progress=False)
    again = llm.fit(ROWS[:25], prompt=PROMPT, progress=False)
    left_out = fitted.evaluate(ROWS, prompt=prompt, progress=False)["left_out"]
    assert left_out == again.evaluate(ROWS, prompt=PROMPT, progress=False)["left_out"] > 0


@pytest.mark.parametrize("method", METHODS)
def test_unused_columns_are_named_before_any_call(method, run, members):
    rows = [row | {"id": n, "group": n, "note": None} for n, row in enumerate(ROWS)]
    with pytest.raises(ToplaWarning, match="do not see these columns: `context`; "):
        run(method, rows)
    assert members[0].prompts == []


def test_the_warning_points_at_the_users_line(llm, tmp_path):
    with pytest.warns(ToplaWarning) as caught:
        llm.evaluate(ROWS, progress=False)
        llm.predict(ROWS, progress=False)
        llm.collect(ROWS, tmp_path / "records.jsonl", progress=False)
    assert [one.filename for one in caught if "columns" in str(one.message)] == [__file__] * 3


@pytest.mark.parametrize(
    ("prompt", "unused"),
    [
        (PROMPT, "`source`"),
        (PromptTemplate.from_template("{context}"), "`question`, `source`"),
        (RunnablePassthrough.assign(context=itemgetter("source")) | PROMPT, "`context`"),
        ({"context": itemgetter("context"), "question": itemgetter("question")} | PROMPT.with_retry(), "`source`"),
        (lambda row: row["context"], None),
    ],
)
def test_the_columns_that_a_prompt_surely_ignores_are_named(prompt, unused, run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run("predict", [ROWS[0] | {"source": "There are 9"}], prompt=prompt)
    named = [str(one.message).split(": ")[1].split(";")[0] for one in caught if one.category is ToplaWarning]
    assert named == ([unused] if unused else [])


def test_the_columns_of_replayed_rows_are_not_named(run):
    assert run("predict", [ROWS[3] | {"outputs": {"a": {"answers": [3]}}}])[0]["answer"] == "3"


async def later(row):
    return row["context"]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("{context}", "`prompt` must be a runnable"),
        (PromptTemplate.from_template("{gold}"), "example 1: .*missing variables {'gold'}.*never the labels"),
        (lambda row: str(1 / (row["context"] != "There are 29")), "example 30: the prompt failed: ZeroDivisionError"),
        (lambda row: row, "must return messages, a prompt value or text, not dict"),
        (lambda row: AIMessage("4"), "the part of the chain that comes before the model"),
        (lambda row: [], "the messages are empty"),
        (lambda row: [Document("A page.")], "message 1 cannot be read"),
        (later, "synchronously"),
    ],
)
def test_a_bad_prompt_is_refused_before_any_call(prompt, message, run, members):
    with pytest.raises(UsageError, match=message):
        run("fit", ROWS, prompt=prompt)
    assert members[0].prompts == []


def test_every_row_is_read_before_the_prompt_runs(run):
    given = []
    with pytest.raises(UsageError, match="example 31: `choices` must be a list"):
        run("fit", [*ROWS, {"choices": 3}], prompt=given.append)
    assert given == []


def test_the_commands_take_other_columns(topla, tmp_path):
    table, records, folder = tmp_path / "rows.csv", tmp_path / "records.jsonl", tmp_path / "ensemble"
    table.write_text("Text,Label,context\n" + "".join(f"Repeat {n},{n},none\n" for n in range(30)))
    columns = ("--column", "text", "--gold-column", "label")
    with ScriptedServer(lambda call: call.prompt.split()[1]) as server:
        models = ("-m", "openai/a", "--api-base", server.api_base, "--task", "number")
        assert "no `question` column" in topla.refuses("collect", table, *models, "--out", records)
        topla("collect", table, *models, *columns, "--out", records)
        assert "do not see these columns: `context`" in topla.err
        assert read_jsonl(records.read_text())[2].items() >= {"question": "Repeat 2", "gold": "2"}.items()
        report = json.loads(topla("fit", table, *models, *columns, "--out", folder, "--json"))
        assert report["ensemble"]["accuracy"] == 1
        assert json.loads(topla("eval", folder, table, *columns, "--json"))["left_out"] > 0
        assert read_jsonl(topla("predict", folder, table, "--column", "text"))[7]["answer"] == "7"
        assert "no `answer` column" in topla.refuses("eval", folder, table, *columns[:3], "answer")


def test_collect_does_not_rename_the_columns_of_its_own_input(llm, tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"question": "A title", "text": "There are 4"}])
    before = path.read_text()
    with pytest.raises(UsageError, match="name another file"):
        llm.collect(path, path, column="text")
    assert path.read_text() == before
