"""What a fit promised is kept, or is withdrawn in plain words."""

import json
import re
import warnings

import numpy as np
import pytest
from scipy.stats import binomtest

from tests.production import Team, questions, without_gold
from tests.servers import ScriptedServer
from tests.support import Scripted, read_jsonl, write_jsonl
from topla_lc import ChatEnsemble, Member, ToplaWarning, UsageError
from topla_lc.fitting.guarantee import AnsweredRows, is_refuted, questions_needed

GOOD = {"openai/a": 0.9, "openai/b": 0.85, "openai/c": 0.85}


@pytest.fixture(scope="module")
def promised(tmp_path_factory):
    rows, folder = Team(**GOOD).records(0, 300), tmp_path_factory.mktemp("promised")
    ChatEnsemble.from_records(rows, task="number").fit(rows, max_error=0.1, min_models=3, out=folder, progress=False)
    return folder


@pytest.mark.parametrize(
    "other",
    [
        Member("openai/other"),
        Scripted(reply=str),
        *(Member("openai/a", **one) for one in ({"temperature": 1.3}, {"k": 2}, {"max_tokens": 9}, {"system": "Hi"})),
        Member("openai/a", params={"top_p": 0.1}),
    ],
)
def test_another_model_or_sampling_withdraws_the_guarantee_for_good(promised, tmp_path, other):
    with pytest.warns(ToplaWarning, match="openai/a has another .* withdrawn"):
        loaded = ChatEnsemble.load(promised, {"openai/a": other})
    loaded.save(tmp_path)
    report = json.loads((tmp_path / "ensemble.json").read_text())["report"]
    assert ("guarantee" in loaded.report, "guarantee" in report, "withdrawn" in report["notes"][-1]) == (
        False,
        False,
        True,
    )


def test_a_key_an_address_or_a_limit_keeps_it(promised):
    own = {"api_key": "new", "api_base": "http://127.0.0.1:1/v1", "timeout": 5, "max_concurrency": 2, "price": (1, 2)}
    with warnings.catch_warnings(action="error", category=ToplaWarning):
        loaded = ChatEnsemble.load(promised, {"openai/a": Member("openai/a", params={"api_version": "2"}, **own)})
    assert "guarantee" in loaded.report


def test_another_langchain_model_is_noticed(tmp_path):
    class Named(Scripted):
        model_name: str

    def team(model_name):
        return {"a": Member(Named(reply=str, model_name=model_name), name="a")}

    rows = Team(a=0.9).records(0, 30)
    ChatEnsemble(models=list(team("first").values()), task="number").fit(rows, out=tmp_path, progress=False)
    with warnings.catch_warnings(action="error", category=ToplaWarning):
        ChatEnsemble.load(tmp_path, team("first"))
    with pytest.warns(ToplaWarning, match="a has another `model`"):
        ChatEnsemble.load(tmp_path, team("second"))


def test_eval_fails_when_its_rows_refute_the_guarantee(promised, topla, tmp_path):
    same, worse = (
        write_jsonl(tmp_path / f"{n}.jsonl", Team(**skills).records(1000, 150))
        for n, skills in enumerate((GOOD, dict.fromkeys(GOOD, 0.4)))
    )
    assert "at most 10.0%" in topla("eval", promised, same)
    assert "These rows refute its promise" in topla("eval", promised, worse, status=1)


@pytest.mark.parametrize("wrong", [0, 10, 15, 16, 40])
def test_refuting_is_a_one_sided_binomial_test(wrong):
    given = AnsweredRows(np.ones(100), np.arange(100) >= wrong)
    assert is_refuted(given, 0.1) == (binomtest(wrong, 100, 0.1, alternative="greater").pvalue < 0.05)


@pytest.mark.parametrize("seen", [30, 45, 60, 300])
def test_a_few_rows_without_an_error_ask_for_no_vast_proof(seen):
    # With no error at all, 0.98 ** n must fall below 3.5%, which takes 166 rows.
    assert 166 < questions_needed(AnsweredRows(np.ones(seen), np.ones(seen, bool)), seen, 0.02, 0.9) < 1000


def test_the_labels_that_it_asks_for_are_enough():
    team = Team(**GOOD)
    llm = ChatEnsemble.from_records(team.records(0, 1), task="number")
    with pytest.raises(UsageError, match="more random ones would probably do") as refused:
        llm.fit(team.records(0, 100), max_error=0.04, progress=False)
    more = int(re.search(r"about ([\d,]+) more", str(refused.value))[1].replace(",", ""))
    assert 100 < more < 2000
    assert "guarantee" in llm.fit(team.records(0, 100 + more), max_error=0.04, progress=False).report
    with pytest.raises(UsageError, match="better members may help more"):
        llm.fit(Team(**dict.fromkeys(GOOD, 0.2)).records(0, 100), max_error=0.01, progress=False)


def test_a_new_or_replaced_member_alone_is_asked(topla, tmp_path):
    team, records = Team(a=0.7, b=0.7, c=1), tmp_path / "r.jsonl"
    with ScriptedServer(lambda call: team.reply(call.model, call.prompt)) as server:
        old, new = ([server.member(name) for name in names] for names in ("ab", "abc"))
        ChatEnsemble(models=old, task="number").collect(questions(0, 25), records, progress=False)
        team.calls.clear()
        grown = ChatEnsemble(models=new, task="number")
        assert grown.evaluate(records, progress=False)["members"]["c"]["accuracy"] == 1
        assert (grown.fit(records, progress=False).report["best_member"], team.calls) == ("c", {"c": 25})
        swapped = ChatEnsemble(models=[old[0], Member("openai/c", name="b", api_base=server.api_base)], task="number")
        assert swapped.evaluate(records, progress=False)["members"]["b"]["accuracy"] == 1
        assert team.calls == {"c": 50}
    assert set(read_jsonl(records.read_text())[0]["outputs"]) == {"a", "b"}


def test_a_few_labels_among_many_rows_help():
    """Two members share their mistakes, so agreement alone takes them for the best."""
    rows = Team(twin=0.55, good=0.9, other=0.8).records(0, 215)
    for row in rows:
        row["outputs"]["copy"] = row["outputs"]["twin"]
    llm = ChatEnsemble.from_records(rows, task="number")
    none, few = (llm.fit([*rows[:n], *without_gold(rows[n:])], progress=False) for n in (0, 15))
    assert few.report["estimates"]["good"]["weight"] > none.report["estimates"]["good"]["weight"] + 0.05
    assert few.evaluate(rows, progress=False)["left_out"] == 15
