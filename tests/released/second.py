"""A user's program, written against the public interface of commit b9c596d.

That commit ran `python -m tests.released.second` and wrote `stored/second`. Commit 21906c5 ran it with the argument
`first`, and wrote `stored/at_sign`. Users have such files, so they are never written again.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import pytest
from langchain_core.runnables import RunnableLambda

from tests.released import program
from tests.servers import ScriptedServer
from topla_lc import ChatEnsemble, Member

STORED = program.STORED / "second"
AT_SIGN = program.STORED / "at_sign"
PATHS = ("/models/small@1.5/v1", "/u/a@b.org/v1", "/a@b.org/v1")
QUESTIONS = [{"question": f"What is {number} plus 1?", "gold": str(number + 1)} for number in range(3)]
QUIET = {"progress": False}
same_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="that release hashed Python 3.11's bytecode")
MODELS = [f"openai/{name}" for name in program.SKILLS]


def rows(start, stop):
    """Their members have the names that models get by default."""
    made = program.rows("number", start, stop)
    return [row | {"outputs": {f"openai/{name}": one for name, one in row["outputs"].items()}} for row in made]


def is_a_number(messages, answer):
    return answer.isdigit()


def saying(text):
    return RunnableLambda(lambda _: text)


def with_a_function(text):
    return ChatEnsemble(models=[Member(saying(text), name="own")], task="number")


FITS = {
    "bounded": ({}, {"max_error": 0.15, "min_models": 3}),
    "frontier": ({}, {"max_error": 0.15, "adaptive": True}),
    "verified": ({"verifier": is_a_number}, {"max_error": 0.15, "min_models": 3}),
}


def loaded(name, folder=None):
    return ChatEnsemble.load(folder or STORED / name, **FITS[name][0])


def unfitted():
    """Between them they have each setting that made a folder's version 2."""
    from topla_lc import Rating

    settings = {
        "plain": {"task": "number"},
        "calls": {"min_call_confidence": 0.5},
        "rounds": {"task": "number", "adaptive": True, "max_rounds": 2},
        "permuted": {"task": "choice", "choices": ["red", "green"], "permute": True},
        "rating": {"task": Rating(1, 5)},
        "read": {"task": "number", "reader": "openai/reader"},
        "checked": {"task": "number", "verifier": is_a_number},
    }
    return {name: ChatEnsemble(models=MODELS[:2], **own) for name, own in settings.items()}


def nested():
    inner = unfitted() | {name: loaded(name) for name in FITS}
    return ChatEnsemble(models=[Member(one, name=name) for name, one in inner.items()], task="number")


def _store_first(server):
    address = server.url.replace("127.0.0.1", "localhost")
    models = [Member("openai/m", name=path, api_base=address + path) for path in PATHS]
    llm = ChatEnsemble(models=models, task="number")
    llm.save(AT_SIGN / "saved")
    for one in (llm, with_a_function("4")):
        one.evaluate(QUESTIONS, samples=AT_SIGN / "samples.sqlite", **QUIET)


def _store_second():
    decisions = {}
    for name, (settings, options) in FITS.items():
        ChatEnsemble.from_records(rows(0, 9), task="number", **settings).fit(
            rows(0, 400), out=STORED / name, **options, **QUIET
        )
        decisions[name] = [one["answer"] for one in loaded(name).predict(rows(400, 430), **QUIET)]
    (STORED / "answers.json").write_text(json.dumps(decisions) + "\n")
    logging = ChatEnsemble.load(STORED / "bounded", log=STORED / "log.jsonl")
    for row in QUESTIONS:
        logging.invoke(row["question"])
    for llm in (nested(), with_a_function("4")):
        llm.evaluate(QUESTIONS, samples=STORED / "samples.sqlite", **QUIET)
    with tempfile.TemporaryDirectory() as scratch:
        with_a_function("4").collect(QUESTIONS, STORED / "records.jsonl", samples=Path(scratch, "kept.db"), **QUIET)


if __name__ == "__main__":
    with ScriptedServer("Final answer: 2") as scripted:
        os.environ.update(OPENAI_API_BASE=scripted.api_base, OPENAI_API_KEY="none")
        _store_first(scripted) if sys.argv[1:] == ["first"] else _store_second()
