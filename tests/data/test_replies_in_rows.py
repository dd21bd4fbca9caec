"""A fine-tuning file or a trace ends with the assistant's reply, which the members must not see."""

import json

import pytest
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder

from tests.support import read_jsonl, says
from topla_lc import ChatEnsemble, UsageError

CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"sum": 777}'}}
ASKING = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
REPLIES = {
    "words": [{"role": "assistant", "content": "777"}],
    "a call": [{"role": "assistant", "content": None, "tool_calls": [CALL]}],
    "both": [{"role": "assistant", "content": "777"}, {"role": "assistant", "content": "", "tool_calls": [CALL]}],
}


def rows(reply, count=1):
    return [{"messages": [*ASKING, {"role": "user", "content": f"Sum {n}?"}, *reply], "gold": 4} for n in range(count)]


def sent(member):
    return [[message.text for message in messages] for messages, *_ in member.prompts]


@pytest.mark.parametrize("reply", REPLIES)
@pytest.mark.parametrize("method", ["predict", "evaluate", "fit", "collect"])
def test_the_reply_is_left_out(tmp_path, method, reply):
    run = getattr(ChatEnsemble(models=[member := says("4")], task="number"), method)
    result = run(rows(REPLIES[reply], 30), *[tmp_path / "out.jsonl"] * (method == "collect"), progress=False)
    if method == "predict":
        list(result)
    assert {(len(turns), turns[1], turns[2][:3]) for turns in sent(member)} == {(3, "Hi", "Sum")}


def test_collect_keeps_it_in_the_record_and_a_sheet_to_label_hides_it(tmp_path):
    llm, out = ChatEnsemble(models=[member := says("4")], task="number"), tmp_path / "out.jsonl"
    llm.collect([row | {"gold": None} for row in rows(REPLIES["words"])], out, progress=False)
    assert read_jsonl(out.read_text())[0]["messages"][-1]["content"] == "777"
    llm.collect(out, out, progress=False)
    assert (len(member.prompts), llm.suggest_labels(out)[0]["question"][-6:]) == (1, "Sum 0?")


@pytest.mark.parametrize(
    ("prompt", "ending"),
    [
        (ChatPromptTemplate([MessagesPlaceholder("messages")]), ["Hi", "Sum 0?"]),
        (ChatPromptTemplate([MessagesPlaceholder("messages"), ("user", "Be brief")]), ["Sum 0?", "Be brief"]),
        (ChatPromptTemplate([MessagesPlaceholder("messages"), ("ai", "It is")]), ["Sum 0?", "It is"]),
        (lambda row: [(turn["role"], turn["content"]) for turn in json.loads(row["chat"])], ["Hi", "Sum 0?"]),
        (lambda row: f"Grade {row['messages'][-1]['content']}", ["Grade 777"]),
    ],
)
def test_a_prompt_may_quote_the_reply_but_not_pass_it_on(prompt, ending, recwarn):
    (row,) = rows(REPLIES["words"])
    llm = ChatEnsemble(models=[member := says("4")])
    list(llm.predict([row | {"chat": json.dumps(row["messages"])}], prompt=prompt, progress=False))
    assert sent(member)[0][-2:] == ending


def test_a_live_calls_own_start_for_the_answer_stays_in_its_log(tmp_path):
    turns = [("user", "Sum?"), ("ai", "It is")]
    ChatEnsemble(models=[first := says("4", name="a")], log=(log := tmp_path / "log.jsonl")).invoke(turns)
    list(ChatEnsemble(models=[second := says("4", name="b")]).predict(log, progress=False))
    assert sent(first) == sent(second) == [["Sum?", "It is"]]


def test_a_row_with_nothing_but_a_reply():
    with pytest.raises(UsageError, match="example 1: the `messages` hold only the assistant's reply"):
        list(ChatEnsemble(models=[says("4")]).predict([{"messages": REPLIES["words"]}]))
