"""The cookbook's agent, extraction and retrieval recipes, given a user's models."""

import json
import runpy
import sys

import pytest

from tests.integrations.needs import ROOT
from tests.servers import Reply


@pytest.fixture
def recipe(server, monkeypatch, capsys):
    """Runs one with three models, of which `wrong` is, and gives its lines."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.api_base)
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")

    def run(name):
        monkeypatch.setattr(sys, "argv", [name, "openai/wrong", "openai/a", "openai/b"])
        runpy.run_path(str(ROOT / "cookbook" / name))
        return capsys.readouterr().out.splitlines()

    return run


def test_agent(recipe, server):
    def reply(call):
        results = [turn["content"] for turn in call.body["messages"] if turn["role"] == "tool"]
        if call.model == "wrong":
            return Reply(calls=[("price", {"item": "desk"})])
        if not results:
            return Reply(calls=[("price", {"item": "chair"})])
        return f"It is {results[1]}." if results[1:] else Reply(calls=[("multiply", {"a": 7, "b": int(results[0])})])

    server.reply = reply
    assert recipe("agent.py") == ["67% price({'item': 'chair'})", "67% multiply({'a': 7, 'b': 55})", "67% It is 385.0."]


def test_extraction(recipe, server):
    person = {"name": "Maria", "age": 34, "city": "Oslo"}
    server.reply = lambda call: json.dumps(person | {"age": 43} if call.model == "wrong" else person)
    assert recipe("extraction.py")[::2] == ["name='Maria' age=34 city='Oslo'", "  age: 67% agree"]


def test_retrieval(recipe, server):
    server.reply = lambda call: "Rotterdam" if "Rotterdam" in call.prompt and call.model != "wrong" else "Paris"
    assert recipe("retrieval.py") == ["Rotterdam (67% of the vote; see warehouse)"]
