"""Copies of an ensemble do what their fields say, and LangChain's cache tells ensembles apart."""

import copy
import pickle

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import ConfigurableField, RunnableLambda

from tests.servers import ScriptedServer
from tests.support import Scripted, decision, number_records, says
from tests.tasks.meaning.scripted import judge_of
from topla_lc import ChatEnsemble, Member, Rating, Task, ToplaWarning, UsageError

SKILLS = {"expert": 0.9, "weak": 0.4, "poor": 0.35}


def pool(**settings):
    members = [says(reply, name=name) for name, reply in zip(SKILLS, "123", strict=True)]
    return ChatEnsemble(models=members[::-1], task="number", **settings)


@pytest.fixture(scope="module")
def fitted():
    return pool().fit(number_records(600, SKILLS), min_models=3, max_error=0.3, progress=False)


def by_copy(llm, **changes):
    return llm.model_copy(update=changes)


def by_configuration(llm, **changes):
    configurable = llm.configurable_fields(**{key: ConfigurableField(id=key) for key in changes})
    return configurable.with_config(configurable=changes)


each_way = pytest.mark.parametrize("changed", [by_copy, by_configuration])


@each_way
def test_a_changed_copy_keeps_the_fit_and_applies_the_change(fitted, changed):
    before = decision(fitted.invoke("q"))
    loose, strict = (decision(changed(fitted, min_confidence=least).invoke("q")) for least in (0.01, 0.999))
    assert (loose["answer"], loose["confidence"]) == ("1", before["confidence"])
    assert (strict["status"], strict["confidence"]) == ("undecided", before["confidence"])
    assert decision(pool().invoke("q"))["answer"] == "3"


@each_way
@pytest.mark.parametrize(
    ("changes", "key", "value"),
    [({"k": 3}, "calls", 9), ({"max_support": 2}, "status", "undecided"), ({"models": [says("8")]}, "answer", "8")],
)
def test_every_setting_of_an_unfitted_copy_applies(changed, changes, key, value):
    assert decision(changed(pool(), **changes).invoke("q"))[key] == value


def test_a_guarantee_goes_only_with_what_it_was_shown_for(fitted):
    assert "guarantee" in by_copy(fitted, tags=["x"], deadline=30, timeout=30).report
    assert "guarantee" in by_copy(fitted, min_confidence=0.999).report
    stricter = by_copy(fitted, quorum=2)
    assert "guarantee" in stricter.report
    with pytest.raises(UsageError, match="a looser `quorum` would void"):
        by_copy(stricter, quorum=1)


@each_way
def test_other_sampling_applies_to_a_fitted_ensemble_with_a_warning(changed):
    with ScriptedServer("4") as server:
        llm = ChatEnsemble(models=[server.member(name, name=name) for name in SKILLS], task="number")
        fitted = llm.fit(number_records(60, SKILLS), method="vote", progress=False)
        with pytest.warns(ToplaWarning, match="another `temperature`"):
            changed(fitted, temperature=0.1).invoke("q")
    assert {call.param("temperature") for call in server.calls} == {0.1}


@each_way
@pytest.mark.parametrize("changes", [{"task": "short"}, {"models": [says("1")]}, {"adaptive": True}])
def test_what_a_fit_rests_on_cannot_be_swapped(fitted, changed, changes):
    with pytest.raises(UsageError, match=f"cannot change its `{min(changes)}`"):
        changed(fitted, **changes).invoke("q")


def test_a_bad_value_is_refused_in_a_copy_too(fitted):
    with pytest.raises(UsageError, match="min_confidence must be"):
        by_copy(fitted, min_confidence=2)
    with pytest.raises(UsageError, match="deadline must be"):
        by_copy(fitted, deadline=-1)


async def test_configured_copies_share_their_members_limits():
    with ScriptedServer("4", delay=0.02) as server:
        llm = ChatEnsemble(models=[server.member(max_concurrency=2)], task="number")
        await by_configuration(llm, min_confidence=0.5).abatch([f"q{n}" for n in range(12)])
    assert server.peak_concurrency <= 2


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda llm: pickle.loads(pickle.dumps(llm))])
def test_a_clone_is_still_fitted(clone):
    rows = number_records(100, SKILLS)
    fitted = ChatEnsemble.from_records(rows, task="number").fit(rows, progress=False)
    twin = clone(fitted).with_abstention(min_margin=0)
    same = fitted.with_abstention(min_margin=0)
    assert list(twin.predict(rows[:5], progress=False)) == list(same.predict(rows[:5], progress=False))


class CountingCache(InMemoryCache):
    updates = 0

    def update(self, *entry):
        self.updates += 1
        super().update(*entry)


def closure(answer):
    return RunnableLambda(lambda _: answer)


def own_task(answer):
    class Own(Task):
        def read(self, reply):
            return answer

    return Own()


@pytest.mark.parametrize(
    "settings_for",
    [
        lambda answer: {"models": [closure(answer)]},
        lambda answer: {"models": [GenericFakeChatModel(messages=iter([answer]))]},
        lambda answer: {"models": [Member(closure(answer) | StrOutputParser(), name="m")]},
        lambda answer: {"models": [Scripted(reply=lambda _: answer)]},
        lambda answer: {"models": [ChatEnsemble(models=[closure(answer)])]},
        lambda answer: {"models": [says("x")], "task": own_task(answer)},
        lambda answer: {"models": [says("x"), says("y")], "fuser": closure(answer)},
        lambda answer: {
            "models": list(map(says, ("six", answer, "same"))),
            "task": "short",
            "judge": judge_of([answer, "same"]),
        },
    ],
)
def test_ensembles_that_look_alike_get_their_own_cached_replies(settings_for):
    cache = CountingCache()
    ensembles = [ChatEnsemble(cache=cache, **settings_for(answer)) for answer in ("one", "two")]
    assert [decision(llm.invoke("q"))["answer"] for llm in ensembles * 2] == ["one", "two"] * 2
    assert cache.updates == 2


def test_equal_ensembles_with_a_task_object_share_cached_replies():
    cache = InMemoryCache()
    with ScriptedServer("4") as server:
        for _ in range(2):
            ChatEnsemble(models=[server.member()], task=Rating(1, 5), cache=cache).invoke("q")
    assert len(server.calls) == 1


def saved_timeouts(llm, folder):
    llm.save(folder)
    return [member.timeout for member in ChatEnsemble.load(folder).models]


def test_a_changed_default_leaves_a_members_own_setting_and_the_stored_samples(tmp_path):
    rows = [{"question": f"q{number}", "gold": 4} for number in range(20)]
    with ScriptedServer("4") as server:
        models = [server.member("own", name="own", timeout=300), server.member("other", name="other")]
        fitted = ChatEnsemble(models=models, task="number").fit(rows, method="vote", out=tmp_path, progress=False)
        changed = by_copy(fitted, timeout=50)
        changed.evaluate(rows, progress=False)
    assert saved_timeouts(changed, tmp_path / "changed") == [300, 50] and len(server.calls) == 40
    assert saved_timeouts(by_copy(ChatEnsemble.load(tmp_path), timeout=5), tmp_path / "loaded") == [5, 5]


def test_a_changed_default_reaches_recorded_members_and_a_loaded_fuser(tmp_path):
    rows = number_records(1, SKILLS, k=3)
    (result,) = by_copy(ChatEnsemble.from_records(rows, task="number"), k=1).predict(rows, progress=False)
    assert result["calls"] == 3
    with ScriptedServer(lambda call: call.model) as server:
        ChatEnsemble(models=[server.member("a"), server.member("b")], fuser=server.member("f")).save(tmp_path)
        by_copy(ChatEnsemble.load(tmp_path, {}), max_tokens=7).invoke("q")
    assert [call.param("max_tokens") for call in server.calls] == [7] * 3
