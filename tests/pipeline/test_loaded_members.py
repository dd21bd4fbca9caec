"""What the members of a loaded ensemble may be, and when they keep its error bound."""

import json
import re
from functools import cache

import pytest
from langchain_core.runnables import RunnableLambda
from openai import OpenAI

from tests.support import Scripted, number_records
from topla_lc import ChatEnsemble, Member, ToplaWarning, UsageError

ROWS = [{"question": row["question"], "gold": row["gold"]} for row in number_records(150, {})]


def adding(step, key="made-up"):
    calls, client = [], OpenAI(api_key=key)

    def reply(messages):
        calls.append(client)
        return str(int(re.search(r"What is (\d+)", messages[-1].text)[1]) + step)

    return RunnableLambda(reply)


def chat():
    return Scripted(reply=lambda text: str(int(re.search(r"What is (\d+)", text)[1]) + 1))


@cache
def fitted():
    llm = ChatEnsemble(models=[Member(adding(1), name="code"), Member(chat(), name="chat")], task="number")
    return llm.fit(ROWS, max_error=0.2, min_models=2, read_question=False, progress=False)


def loaded(tmp_path, **members):
    fitted().save(tmp_path)
    return ChatEnsemble.load(tmp_path, {"code": adding(1), "chat": chat()} | members)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("code", lambda: adding(1, key="another-made-up")),
        ("code", lambda: adding(1).with_retry()),
        ("chat", lambda: chat().with_config(tags=["live"])),
    ],
)
def test_the_same_member_keeps_the_bound(tmp_path, name, make):
    assert "guarantee" in loaded(tmp_path, **{name: make()}).report


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("code", lambda: adding(2)),
        ("code", chat),
        ("chat", lambda: adding(1)),
        ("chat", lambda: chat().bind(temperature=2)),
    ],
)
def test_another_member_loses_the_bound(tmp_path, name, make):
    with pytest.warns(ToplaWarning, match=f"{name} has another `model`"):
        assert "guarantee" not in loaded(tmp_path, **{name: make()}).report


def saved_with(tmp_path, params):
    ChatEnsemble(models=["openai/small"]).save(tmp_path)
    manifest = json.loads((tmp_path / "ensemble.json").read_text())
    manifest["members"][0]["params"] = params
    (tmp_path / "ensemble.json").write_text(json.dumps(manifest))
    return tmp_path


@pytest.mark.parametrize(
    "params",
    [{"metadata": {"team": "search"}}, {"cache_read_input_token_cost": 1e-7}, {"supports_system_message": False}],
)
def test_settings_that_send_nothing_anywhere_need_no_permission(tmp_path, params):
    assert ChatEnsemble.load(saved_with(tmp_path, params)).models[0].params == params


@pytest.mark.parametrize(
    "params",
    [{"metadata": {"langfuse_host": "logs.invalid"}}, {"metadata": {"a": ["http://logs.invalid"]}}, {"ssl_verify": 0}],
)
def test_those_that_could_still_do(tmp_path, params):
    with pytest.raises(UsageError, match="not allowed"):
        ChatEnsemble.load(saved_with(tmp_path, params))
