import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.servers import HANG, ScriptedServer
from tests.support import Scripted, decision, number_records, read_jsonl, says, write_jsonl
from topla_lc import ChatEnsemble, Member, ToplaWarning, UsageError
from topla_lc.data.ballot import Votes
from topla_lc.decide import Poll, Scorer
from topla_lc.decide.combiners import PlainVote
from topla_lc.decide.decider import Decider
from topla_lc.decide.stopping import MAX_ROUNDS, StoppingRule
from topla_lc.tasks.number import Number

SKILLS = {"a": 0.6, "b": 0.7, "c": 0.85, "d": 0.8, "e": 0.6, "f": 0.7}


def adaptive(*replies, **settings):
    members = [says(reply, name=f"m{index}") for index, reply in enumerate(replies)]
    return members, ChatEnsemble(models=members, task="number", adaptive=True, **settings)


def test_calls_that_are_not_needed_are_never_started():
    members, llm = adaptive(*"7777777777")
    result = decision(llm.invoke("q"))
    assert (result["answer"], result["calls"], result["rounds"], result["missing"]) == ("7", 3, 1, [])
    assert [len(member.prompts) for member in members] == [1] * 3 + [0] * 7


async def test_disagreement_brings_more_rounds():
    result = decision(await adaptive(*"1277777777")[1].ainvoke("q"))
    assert result["answer"] == "7"
    assert 3 < result["calls"] < 10 and result["rounds"] > 1


def test_the_cheapest_members_go_first():
    members = [Member(says("7"), name=str(price), price=(price, price)) for price in (9, 1, 2)]
    result = decision(ChatEnsemble(models=members, task="number", adaptive=True).invoke("q"))
    assert [name for name, member in result["members"].items() if member["answers"]] == ["1", "2"]


def test_a_failed_member_is_replaced_and_not_asked_again():
    members, llm = adaptive(RuntimeError("down"), "7", k=8)
    with pytest.warns(ToplaWarning):
        result = decision(llm.invoke("q"))
    assert (result["answer"], result["missing"], len(members[0].prompts)) == ("7", ["m0"], 2)


def test_it_goes_on_until_the_quorum_is_met():
    assert decision(adaptive(*"777777", quorum=5)[1].invoke("q"))["calls"] == 5


def test_the_deadline_covers_all_rounds():
    with ScriptedServer(lambda call: HANG if call.model == "m0" else "7") as server, pytest.warns(ToplaWarning):
        llm = ChatEnsemble(models=[server.member(f"m{n}") for n in range(9)], task="number", adaptive=True, deadline=3)
        made = decision(llm.invoke("q"))
    assert (made["answer"], made["missing"], made["rounds"] > 1) == ("7", ["m0"], True)
    assert "deadline" in made["members"]["m0"]["errors"][0]


@pytest.mark.parametrize(
    ("second", "settings", "calls"), [("4", {}, 2), ("5", {}, 3), ("4", {"min_confidence": 0.5}, 3)]
)
def test_a_round_ends_when_the_slow_member_could_change_nothing(second, settings, calls):
    released = threading.Event()

    def slow(_):
        released.wait(30 if calls == 2 else 0.5)
        return "4"

    models = [says("4"), Member(Scripted(reply=slow), name="slow"), says(second)]
    llm = ChatEnsemble(models=models, task="number", adaptive=True, max_rounds=1, **settings)
    result = decision(llm.invoke("q"))
    released.set()
    assert (result["answer"], result["calls"], result["rounds"], result["missing"]) == ("4", calls, 1, [])
    assert result["members"]["slow"]["errors"] == [] and result.get("cancelled", 0) == 3 - calls


def test_one_members_many_samples_do_not_settle_a_round():
    late = [Member(Scripted(reply=lambda _: time.sleep(0.4) or "5"), name=name) for name in "ab"]
    llm = ChatEnsemble(models=[Member(says("4"), k=5), *late], task="number", adaptive=True, max_rounds=1)
    assert decision(llm.invoke("q"))["answer"] == "5"


def test_the_last_allowed_round_asks_all_that_are_left(tmp_path):
    llm = ChatEnsemble(models=[says(str(n)) for n in range(9)], task="number", adaptive=True, max_rounds=2)
    result = decision(llm.invoke("q"))
    assert (result["calls"], result["rounds"]) == (9, 2)
    ChatEnsemble(models=["openai/a", "openai/b"], task="number", adaptive=True, max_rounds=2).save(tmp_path)
    assert ChatEnsemble.load(tmp_path).max_rounds == 2


def test_text_cannot_be_adaptive():
    with pytest.raises(UsageError, match="text task"):
        ChatEnsemble(models=[says("x")], adaptive=True).invoke("q")


@given(st.lists(st.lists(st.sampled_from([None, "1", "2", "3"]), min_size=1, max_size=6), min_size=1, max_size=6))
def test_rounds_and_calls_are_bounded_and_unread_samples_do_not_matter(answers):
    def replay(team):
        votes = [Votes(tuple(own), no_votes=("empty",) * own.count(None)) for own in team]
        rule = StoppingRule.on_counts(list(map(len, team)))
        return Decider(tuple("abcdef"), Scorer(PlainVote()), rule).replay([Poll(Number(), votes)])[0]

    asked, rounds = replay(answers)
    assert 1 <= rounds <= MAX_ROUNDS
    assert all(0 <= count <= len(own) for count, own in zip(asked, answers, strict=True))
    changed = [own[:count] + ["9"] * (len(own) - count) for count, own in zip(asked, answers, strict=True)]
    assert replay(changed) == (asked, rounds)


def test_a_learned_rule_saves_calls_and_runs_the_same_live_and_replayed(topla, tmp_path):
    unseen = number_records(400, SKILLS, seed=1, k=2, start=500)
    records = write_jsonl(tmp_path / "r.jsonl", number_records(500, SKILLS, k=2))
    recorded = write_jsonl(tmp_path / "unseen.jsonl", unseen)
    assert "rounds on average" in topla("fit", records, "--task", "number", "--adaptive", "--out", tmp_path / "saved")
    live = ChatEnsemble.load(tmp_path / "saved", {name: f"recording:{recorded}#{name}" for name in SKILLS})
    report = live.evaluate(recorded)
    assert report["ensemble"]["calls"] < 6 and report["ensemble"]["accuracy"] > report["vote"]["accuracy"] - 0.02
    assert report["uncertainty"]["calibration_error"] < 0.03
    replayed = read_jsonl(topla("predict", tmp_path / "saved", recorded))
    assert np.mean([line["calls"] for line in replayed]) == pytest.approx(report["ensemble"]["calls"])
    for row, line in zip(unseen[:40], replayed, strict=False):
        result = decision(live.invoke(row["question"]))
        assert all(result[key] == line[key] for key in ("answer", "calls", "rounds", "confidence"))
