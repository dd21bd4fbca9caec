"""The default temperature is ours: it causes no warning, and yields to a maker's advice. The user's does neither."""

import pytest

from topla_lc import ChatEnsemble, Member, ToplaWarning
from topla_lc.members.build import named_members
from topla_lc.members.identity import member_digest

pytestmark = pytest.mark.filterwarnings("error::topla_lc.errors.ToplaWarning")


def sent(server):
    return [call.param("temperature") for call in server.calls]


@pytest.mark.parametrize(
    ("dialect", "model", "temperature"),
    [
        ("openai", "gpt-6-luna", None),
        ("anthropic", "claude-opus-4-7", None),
        ("gemini", "gemini-3.5-flash-lite", None),
        ("gemini", "gemini-3.1-pro-preview", None),
        ("openai", "google/gemini-3-flash-preview", None),
        ("openai", "gemini-flash-latest", None),
        ("gemini", "gemini-2.5-flash-lite", 0.7),
        ("openai", "gemma-3", 0.7),
    ],
)
def test_who_gets_the_default(server, dialect, model, temperature):
    ChatEnsemble(models=[server.member(model, dialect, api_key="none")]).invoke("q")
    assert sent(server) in ([temperature], [temperature or 1.0])  # Some LiteLLM releases fill in Gemini's own default.


def test_only_the_users_own_is_missed_when_it_is_refused(server):
    server.refuses = ["temperature"]
    ChatEnsemble(models=[server.member()]).invoke("q")
    with pytest.warns(ToplaWarning, match="temperature"):
        ChatEnsemble(models=[server.member()], temperature=0.7).invoke("q")
    assert sent(server) == [0.7, None] * 2


@pytest.mark.parametrize("temperature", [None, 0.7, 0.0, 0.2])
def test_a_saved_member_is_sent_what_it_was_sent_before(server, tmp_path, temperature):
    llm = ChatEnsemble(models=[server.member("gemini-3-pro")], temperature=temperature)
    llm.collect([{"question": "q"}], tmp_path / "records.jsonl")
    llm.save(tmp_path / "saved")
    ChatEnsemble.load(tmp_path / "saved", allow=[server.url]).invoke("q")
    assert sent(server) == [temperature] * 2


@pytest.mark.parametrize("temperature", [None, 0.0])
@pytest.mark.parametrize(("role", "task"), [("judge", "short"), ("fuser", "text")])
def test_a_judge_and_a_fuser_have_a_default_too(server, tmp_path, role, task, temperature):
    server.reply = lambda call: {"a": "Oslo", "b": "Lima"}.get(call.model, "no")
    helper = {role: server.member("gemini-3-pro", temperature=temperature)}
    llm = ChatEnsemble(models=[server.member("a"), server.member("b")], task=task, **helper)
    llm.save(tmp_path)
    for one in (llm, ChatEnsemble.load(tmp_path, allow=[server.url])):
        server.calls.clear()
        one.invoke("Where?")
        assert {call.param("temperature") for call in server.calls if "gemini" in call.model} == {temperature}


@pytest.mark.parametrize("model", ["gemini/gemini-3.5-flash", "openai/gpt-6-luna", "openai/m"])
def test_samples_that_were_kept_under_the_plain_number_are_found(model):
    assert member_digest(named_members([model])[0]) == member_digest(Member(model, name=model, temperature=0.7))
