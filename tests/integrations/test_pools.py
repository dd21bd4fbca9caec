import json
import re

import pytest

from tests import llama
from tests.chat.agents.doubles import TOOLS, calls
from tests.integrations.needs import INTEGRATIONS
from tests.servers import Reply
from topla_lc import ChatEnsemble
from topla_lc.members.api.endpoint import resolve
from topla_lc.members.api.library import load_litellm
from topla_lc.members.build import read_pool

POOLS = INTEGRATIONS / "pools"


def pointed_at(address, name, folder):
    """A copy of a pool file in which every member is at `address`."""
    text, addresses = re.subn(r"http://127\.0\.0\.1:\d+", address, (POOLS / name).read_text())
    (folder / name).write_text(text)
    assert addresses and all(member.api_base.startswith(address) for member in read_pool(folder / name))
    return folder / name


@pytest.mark.parametrize("name", ["ollama.toml", "vllm.toml", "llama_server.toml"])
def test_a_self_hosted_pool_answers_and_calls_tools(name, server, topla, tmp_path):
    server.reply = lambda call: Reply(calls=[("clock", {})]) if call.param("tools") else "The answer is 36."
    pool = pointed_at(server.url, name, tmp_path)
    result = json.loads(topla("ask", "What is 15% of 240?", "--task", "number", "--pool", pool, "--json"))
    assert (result["answer"], result["missing"], result["cost"]) == ("36", [], 0)
    reply = ChatEnsemble(models=read_pool(pool), quorum=2).bind_tools(TOOLS).invoke("When?")
    assert calls(reply) == [("clock", {})]


@pytest.mark.llama_server
def test_the_llama_server_pool_on_a_real_server(tmp_path):
    llama.require_llama_server()
    with llama.llama_server() as real:
        members = read_pool(pointed_at(real.api_base.removesuffix("/v1"), "llama_server.toml", tmp_path))
        reply = ChatEnsemble(models=members, temperature=0, max_tokens=8, quorum=2).invoke(
            "What is the capital of France?"
        )
    assert "Paris" in reply.text


def test_litellm_knows_the_hosted_models_their_prices_and_their_tools(server, monkeypatch):
    members = read_pool(POOLS / "hosted.toml")
    for member in members:
        monkeypatch.setenv(member.api_key_env, "not-a-key")
    endpoints = [resolve(member, load_litellm(), 60) for member in members]
    assert [endpoint.provider for endpoint in endpoints] == ["openai", "anthropic", "gemini"]
    assert all(endpoint.has_list_price and "tools" not in endpoint.lacks for endpoint in endpoints)
