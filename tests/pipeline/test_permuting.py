import json
import re

import pytest

from tests.servers import Reply, ScriptedServer
from tests.support import Scripted, decision, read_jsonl, says, write_jsonl
from topla_lc import ChatEnsemble, Member, ToplaWarning, UsageError

FRUIT = ["apple", "pear", "plum"]


def letter_of(prompt, option="pear"):
    return re.search(rf"(\w)\. {option}", prompt)[1]


def test_judges_that_pick_the_first_option_no_longer_agree():
    for question in ("Which?", "And now?", "Which is best?"):
        llm = ChatEnsemble(models=[says("A"), says("A")], task="choice", choices=FRUIT[:2], permute=True)
        assert decision(llm.invoke(question))["confidence"] == 0.5


def test_nor_do_they_in_rounds():
    models = [says("A") for _ in range(3)]
    llm = ChatEnsemble(models=models, task="choice", choices=FRUIT[:2], k=2, permute=True, adaptive=True)
    assert decision(llm.invoke("Which?"))["confidence"] < 0.7


def test_a_fit_on_rows_in_one_order_keeps_to_that_order():
    rows = [
        {"question": f"Which {n}?", "choices": FRUIT, "gold": "A", "outputs": {"m": {"samples": ["A"]}}}
        for n in range(25)
    ]
    with pytest.warns(ToplaWarning, match="`permute` is turned off"):
        assert not ChatEnsemble.from_records(rows, task="choice", permute=True).fit(rows, progress=False).permute


def test_answers_are_mapped_back_and_changes_of_mind_are_counted():
    models = [Member(says("A"), name="first"), Member(Scripted(reply=letter_of), name="fair")]
    got = decision(ChatEnsemble(models=models, task="choice", k=3, permute=True).invoke("Which?", choices=FRUIT))
    assert (got["answer"], got["letter"], got["confidence"]) == ("pear", "B", pytest.approx(4 / 6))
    assert sorted(got["members"]["first"]["answers"]) == FRUIT
    assert [one["flips"] for one in got["members"].values()] == [1, 0]


def test_the_reply_names_no_letter_of_another_order():
    llm = ChatEnsemble(models=[Scripted(reply=letter_of)], task="choice", choices=FRUIT, permute=True)
    assert {llm.invoke(f"Which, the {n}th time?").content for n in range(8)} == {"pear"}


@pytest.mark.parametrize("gives_probs", [False, True])
def test_the_order_is_kept_with_samples_and_records(topla, tmp_path, gives_probs):
    def reply(call):
        letter = "A" if call.model == "first" else letter_of(call.prompt)
        return Reply(letter, logprobs=[{letter: 1.0}]) if gives_probs else letter

    rows = [{"question": f"Question {n}?", "choices": FRUIT, "gold": "pear"} for n in range(25)]
    questions, records, saved = write_jsonl(tmp_path / "q.jsonl", rows), tmp_path / "r.jsonl", tmp_path / "e"
    with ScriptedServer(reply) as server:
        pool = ("-m", "openai/first", "-m", "openai/fair", "--api-base", server.api_base, "-k", 3)
        collect = ("collect", questions, *pool, "--task", "choice", "--permute", "--out", records)
        collect += () if gives_probs else ("--no-probabilities",)
        topla(*collect)
        first, calls = records.read_text(), len(server.calls)
        records.unlink()
        topla(*collect)
        assert (records.read_text(), len(server.calls)) == (first, calls)
    assert ("probs" in read_jsonl(first)[0]["outputs"]["openai/fair"]["reordered"][0]) == gives_probs
    told = topla("fit", records, "--task", "choice", "--method", "vote", "--out", saved)
    assert "openai/first 100.0%, openai/fair 0.0%" in told
    assert ChatEnsemble.load(saved).permute
    assert json.loads((saved / "ensemble.json").read_text())["format_version"] == 3
    assert {one["answer"] for one in read_jsonl(topla("predict", saved, records))} == {"pear"}


@pytest.mark.parametrize("order", [None, [0, 0, 1], [1, 0], "012"])
def test_a_wrong_order_is_refused(order):
    row = {
        "question": "Which?",
        "choices": FRUIT,
        "outputs": {"m": {"reordered": [{"samples": ["A"], "order": order}]}},
    }
    with pytest.raises(UsageError, match="`order`"):
        list(ChatEnsemble.from_records([row], task="choice").predict([row], progress=False))


def test_only_options_have_an_order():
    with pytest.raises(UsageError, match="`permute` belongs to the choice task"):
        ChatEnsemble(models=[says("1")], task="number", permute=True)
