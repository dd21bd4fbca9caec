import pytest
from langchain_core.messages import AIMessage

from tests.servers import ScriptedServer
from tests.support import decision, number_records, read_jsonl, says, write_jsonl
from topla_lc import ChatEnsemble, ToplaWarning

ODD = "Vastaus ei ole viisi vaan seitsemän."


def decided(replies, reader, **settings):
    llm = ChatEnsemble(models=[says(one) for one in replies], task="number", reader=reader, **settings)
    reply = llm.invoke("A secret question?")
    return decision(reply), reply.usage_metadata


@pytest.mark.parametrize("adaptive", [False, True])
def test_only_what_the_rules_cannot_read_is_read_and_only_once(adaptive):
    reader, cut = says("Final answer: 7"), AIMessage("So far", response_metadata={"finish_reason": "length"})
    got, usage = decided([ODD, "5", ODD, cut, "I cannot help with that."], reader, adaptive=adaptive)
    assert (got["answer"], got["reader"]["calls"], usage["input_tokens"]) == ("7", 1, 7 * 5)
    ((asked, *_),) = reader.prompts
    assert (ODD in asked[0].text, "secret" in asked[0].text) == (True, False)


@pytest.mark.parametrize(
    "words",
    [
        "NO_ANSWER",
        "Final answer: NO_ANSWER (2 are named)",
        "3 or 4",
        "",
        "The reply gives no final answer, only 2 steps.",
    ],
)
def test_a_reader_that_finds_nothing_adds_no_vote(words):
    assert decided([ODD], says(words))[0]["status"] == "undecided"


def test_a_reader_that_fails_costs_only_that_vote():
    with pytest.warns(ToplaWarning, match="the reader failed.*down"):
        got, _ = decided([ODD, "5"], says(RuntimeError("down")))
    assert (got["answer"], len(got["reader"]["errors"])) == ("5", 1)


def test_its_calls_are_kept_limited_and_saved(topla, tmp_path):
    rows = number_records(30, {"a": 0.6, "b": 0.6})
    for row in rows:
        row["outputs"]["odd"] = {"samples": [f"#{row['gold']}# tai #0#"]}
    records, saved, pool = write_jsonl(tmp_path / "r.jsonl", rows), tmp_path / "e", tmp_path / "pool.toml"
    with ScriptedServer(lambda call: call.prompt.split("#")[1]) as server:
        tables = "".join(f'[[members]]\nmodel = "openai/{one}"\nname = "{one}"\n' for one in ("a", "b", "odd", "r"))
        pool.write_text(f'api_base = "{server.api_base}"\nprice = [0, 200000]\n{tables}')
        fit = ("fit", records, "--task", "number", "--pool", pool, "--models", "a,b,odd", "--out", saved)
        assert "30 of 30 replies of odd cast no vote" in topla(*fit)
        fit += ("--reader", "r")
        assert "The reader r is asked besides" in topla(*fit, "--dry-run")
        topla(*fit, "--max-cost", 10, status=1)
        assert len(server.calls) == 10
        assert "leaves out the reader, which took 1 calls a row" in topla(*fit)
        got = read_jsonl(topla("predict", saved, records, "--max-cost", 0))
        assert ([one["answer"] for one in got], len(server.calls)) == ([row["gold"] for row in rows], 30)


@pytest.mark.usefixtures("no_garbage")
def test_many_replies_without_a_vote_are_pointed_out_once():
    llm = ChatEnsemble(models=[says(ODD, "4"), says("4")], task="number")
    with pytest.warns(ToplaWarning, match="5 of 9 replies of .* could not be read.*`reader`") as told:
        for _ in range(20):
            llm.invoke("2 + 2?")
    assert len(told) == 1
