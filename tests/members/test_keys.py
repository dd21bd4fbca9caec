"""A provider's variable goes only to that provider, or to the address in its own base-URL variable."""

import re
from contextlib import suppress

import pytest

from tests.batch_server import BatchServer
from tests.servers import Fault, ScriptedServer
from topla_lc import ChatEnsemble, Member, ToplaError, UsageError
from topla_lc.members.api.library import load_litellm
from topla_lc.members.providers import belongs_to

PROVIDERS = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "azure": "AZURE_API_KEY",
    "azure_ai": "AZURE_AI_API_KEY",
    "groq": "GROQ_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "mistral": "MISTRAL_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "together_ai": "TOGETHER_AI_API_KEY",
    "xai": "XAI_API_KEY",
    "cerebras": "CEREBRAS_API_KEY",
    "hosted_vllm": "HOSTED_VLLM_API_KEY",
    "litellm_proxy": "LITELLM_PROXY_API_KEY",
    "ollama_chat": "OLLAMA_API_KEY",
}
ROWS = [{"question": "q"}]


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in (*PROVIDERS.values(), "ANTHROPIC_AUTH_TOKEN", "AZURE_AD_TOKEN", "MY_KEY"):
        monkeypatch.setenv(name, f"made-up-{name}")


@pytest.fixture
def server():
    with ScriptedServer(lambda call: call.body.get("model", "4")) as server:
        yield server


def arrived(server):
    assert server.calls
    return set(re.findall(r"made-up-(\w+)", str([(call.headers, call.body) for call in server.calls])))


def ask(model, **settings):
    with suppress(ToplaError):  # The server does not speak every dialect.
        ChatEnsemble(models=[Member(model, retries=0, **settings)]).invoke("q")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_another_server_gets_only_the_key_that_its_member_names(server, provider):
    ask(f"{provider}/m", api_base=server.api_base)
    assert arrived(server) == set()
    ask(f"{provider}/m", api_base=server.api_base, api_key_env="MY_KEY")
    assert arrived(server) == {"MY_KEY"}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_address_in_its_base_variable_gets_a_providers_key(server, monkeypatch, provider):
    monkeypatch.setenv(PROVIDERS[provider].replace("_KEY", "_BASE"), f"{server.api_base}/")
    ask(f"{provider}/m", api_base=f"{server.url}/other/v1")
    assert arrived(server) == set()
    ask(f"{provider}/m", api_base=server.api_base)
    assert arrived(server) == {PROVIDERS[provider]}


def test_a_provider_without_a_key_does_not_get_openais(server, monkeypatch):
    monkeypatch.setenv("CEREBRAS_API_BASE", server.api_base)
    monkeypatch.delenv("CEREBRAS_API_KEY")
    ask("cerebras/m")
    assert arrived(server) == set()


def test_litellms_own_globals_stay_at_home(server, monkeypatch):
    for name in ("api_key", "openai_key"):
        monkeypatch.setattr(load_litellm(), name, f"made-up-{name}")
    ask("openai/m", api_base=server.api_base)
    assert arrived(server) == set()


@pytest.mark.parametrize("provider", ["openai", "ollama_chat", "hosted_vllm"])
def test_a_key_in_a_header_still_arrives(server, provider):
    ask(f"{provider}/m", api_base=server.api_base, params={"extra_headers": {"Authorization": "Bearer made-up-own"}})
    assert arrived(server) == {"own"}


@pytest.mark.parametrize(("role", "task"), [("judge", "short"), ("reader", "number"), ("fuser", "text")])
def test_helpers_get_no_key_either(server, role, task):
    models = [server.member("red"), server.member("green")]
    ChatEnsemble(models=models, task=task, **{role: server.member("helper")}).invoke("q")
    assert "helper" in {call.model for call in server.calls} and arrived(server) == set()


def test_a_batch_job_gets_no_key_either(tmp_path):
    keys = set()
    with BatchServer("4") as server:

        class Noting(server._listener.RequestHandlerClass):
            def end_headers(self):
                keys.add(self.headers["authorization"])
                super().end_headers()

        server._listener.RequestHandlerClass = Noting
        ChatEnsemble(models=[server.member()]).collect(ROWS, tmp_path / "out.jsonl", batch=True)
    assert len(server.batched) == 1 and keys == {"Bearer no-key-needed"}


@pytest.mark.parametrize(
    ("model", "variable"), [("vertex_ai/gemini-x", "A"), ("databricks/m", "DATABRICKS_CLIENT_SECRET")]
)
def test_a_login_that_cannot_be_withheld_is_refused(server, monkeypatch, model, variable):
    monkeypatch.setenv(variable, "made-up")
    with pytest.raises(UsageError, match=r"would send your \w+ credentials to .* put it in \w+_API_BASE"):
        ChatEnsemble(models=[Member(model, api_base=server.api_base)]).invoke("q")
    assert server.calls == server.other_paths == []


@pytest.mark.parametrize(
    ("provider", "host"),
    [
        ("openai", "api.openai.com"),
        ("anthropic", "api.anthropic.com"),
        ("gemini", "generativelanguage.googleapis.com"),
        ("azure", "team.openai.azure.com"),
        ("bedrock", "bedrock-runtime.eu-west-1.amazonaws.com"),
        ("groq", "api.groq.com"),
        ("deepseek", "api.deepseek.com"),
        ("ollama_chat", "ollama.com"),
    ],
)
def test_a_providers_own_host_is_told_from_those_that_look_like_it(provider, host):
    """Only texts are compared here."""
    litellm = load_litellm()
    assert belongs_to(provider, f"https://{host}/v1", litellm) and not belongs_to("xai", f"https://{host}/v1", litellm)
    for other in (f"http://{host}", f"https://{host}.test", f"https://a.test/{host}", f"https://{host}@a.test"):
        assert not belongs_to(provider, f"{other}/v1", litellm)


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_a_server_that_wants_a_key_is_explained(server, dialect):
    server.reply = Fault(401, "Invalid API Key")
    with pytest.raises(ToplaError, match=f"`api_key` or `api_key_env`, as {PROVIDERS[dialect]} goes only to"):
        ChatEnsemble(models=[server.member(dialect=dialect)]).invoke("q")
