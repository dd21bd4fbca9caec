import asyncio
import json

import numpy as np
import pytest
from pydantic import BaseModel

from tests.literal import calibration_error
from tests.pipeline.test_chat_judge import by_last_word
from tests.servers import ScriptedServer
from tests.support import number_records, read_jsonl, says, write_jsonl
from topla_lc import ChatEnsemble, UsageError


def ensemble(*replies, **settings):
    return ChatEnsemble(models=[says(one) for one in replies], **settings)


def test_unfitted_it_is_the_replys_share_of_the_vote():
    llm = ensemble("4", "4", "4.0", "5", task="number")
    got = [llm.check("2 + 2?", reply) for reply in ("So the answer is 4.", 5, "six")]
    assert [(one["checked"], one["confidence"], one["agrees"]) for one in got] == [
        ("4", 0.75, True),
        ("5", 0.25, False),
        ("6", 0.0, False),
    ]
    assert {(one["answer"], one["answer_confidence"]) for one in got} == {("4", 0.75)}
    assert asyncio.run(llm.acheck([("user", "2 + 2?")], "5"))["confidence"] == 0.25
    assert ensemble("B", task="choice").check("Which?", "y", choices=["x", "y"])["confidence"] == 1


def test_a_reply_with_no_answer_or_a_veto():
    got = ensemble("4", task="number").check("2 + 2?", "Either 3 or 4.")
    assert (got["status"], got["confidence"], got["checked"], got["answer"]) == ("undecided", 0, None, "4")
    vetoed = ensemble("4", "5", task="number", verifier=lambda _, one: one == "4").check("2 + 2?", "5")
    assert (vetoed["confidence"], vetoed["reason"]) == (0, "the verifier did not pass the reply")


def test_text_is_compared_by_the_words_that_it_adds_to_the_question():
    llm = ensemble("The capital of Norway is Oslo.", "Oslo", "The capital of Norway is Bergen.")
    oslo, rome = (
        llm.check("What is the capital of Norway?", f"The capital of Norway is {one}.") for one in ("Oslo", "Rome")
    )
    assert (oslo["confidence"] > 0.5, rome["confidence"]) == (True, 0)
    for reply in ("Bergen, not Oslo.", "It is Bergen, Tromsø or Oslo."):
        assert not llm.check("What is the capital of Norway?", reply)["agrees"]
    assert not ensemble("Oslo is bigger than Bergen").check(
        "Is Oslo bigger than Bergen?", "Bergen is bigger than Oslo"
    )["agrees"]


def test_a_judge_compares_by_meaning():
    with ScriptedServer(by_last_word) as server:
        llm = ensemble("Paris", "Paris", task="short", judge=server.member("judge"))
        got = llm.check("Where?", "the city Paris")
    assert (got["confidence"], got["judge"]["calls"]) == (1, 2)


class Order(BaseModel):
    item: str
    count: int


def test_an_object_is_checked_by_field():
    llm = ensemble(*(json.dumps({"item": "lamp", "count": n}) for n in (2, 2, 2, 3)))
    for reply in (Order(item="lamp", count=3), {"item": "lamp", "count": 3}, 'Sure: {"item": "lamp", "count": 3}'):
        got = llm.check("Order it.", reply, schema=Order)
        assert {path: one["confidence"] for path, one in got["fields"].items()} == {"item": 1, "count": 0.25}
        assert (got["review"], got["object"], got["confidence"]) == (["count"], {"item": "lamp", "count": 2}, 0.25)
    assert "count" in llm.check("Order it.", {"item": "lamp"}, schema=Order)["reason"]


def test_fitted_it_is_calibrated(tmp_path, topla):
    skills = dict.fromkeys(["a", "b", "c", "author"], 0.6)
    rows, new = number_records(300, skills), number_records(600, skills, seed=1, start=1000)
    ChatEnsemble.from_records(rows, ["a", "b", "c"], task="number").fit(rows, progress=False).save(tmp_path / "e")
    new = [row | {"reply": row["outputs"]["author"]["samples"][0]} for row in new]
    got = read_jsonl(topla("check", tmp_path / "e", write_jsonl(tmp_path / "new.jsonl", new)))
    chance = np.array([one["confidence"] for one in got])
    right = np.array([one["checked"] == row["gold"] for one, row in zip(got, new, strict=True)])
    assert chance.max() <= 301 / 302
    assert calibration_error(chance, right) < 0.06
    assert (chance.mean(), chance[right].mean() > 0.8) == (pytest.approx(right.mean(), abs=0.05), True)


def test_one_reply_on_the_command_line(topla):
    with ScriptedServer(lambda call: "4") as server:
        pool = ("-m", "openai/a", "--api-base", server.api_base, "--task", "number")
        assert topla("check", "2 + 2?", "It is 5.", *pool) == "0.000\n"
        assert "own answer: 4" in topla.err
        assert json.loads(topla("check", "2 + 2?", "4", *pool, "--json"))["confidence"] == 1


def test_rows_without_replies_are_refused_before_any_call():
    member = says("4")
    with pytest.raises(UsageError, match="no row has a `reply`"):
        ChatEnsemble(models=[member]).predict([{"question": "A?", "replies": "x"}, {"question": "B?"}], check="reply")
    assert not member.prompts
