"""A program that uses LiteLLM itself must see no change when it also has members."""

import os
from itertools import takewhile
from queue import SimpleQueue

import pytest

from tests.members.drawing import draw, prepared
from tests.servers import PATIENCE
from topla_lc import ChatEnsemble
from topla_lc._util import background
from topla_lc.members.api import library
from topla_lc.members.api.library import load_litellm


@pytest.fixture
def logged(monkeypatch):
    """The models of the calls that a LiteLLM callback hears of."""
    litellm, models = load_litellm(), SimpleQueue()

    class Listener(litellm.integrations.custom_logger.CustomLogger):
        async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
            models.put(kwargs["model"])

    monkeypatch.setattr(litellm, "_async_success_callback", [Listener()])
    return iter(lambda: models.get(timeout=PATIENCE), None)


def test_a_users_litellm_callback_hears_of_members_calls(server, logged):
    draw(prepared(server.member("heard")))
    assert "heard" in logged


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "responses"])
def test_the_proxy_hides_only_its_own_members_calls(server, logged, dialect):
    from topla_lc.proxy import EnsembleProvider

    provider = EnsembleProvider({"e": ChatEnsemble(models=[server.member("inner", dialect)])})
    messages = [{"role": "user", "content": "Why?"}]

    async def call_both():
        assert [chunk async for chunk in provider.astreaming("e", messages, optional_params={})]
        await load_litellm().acompletion("openai/own", messages, api_base=server.api_base, api_key="x")

    background.run(call_both())
    assert not [model for model in takewhile(lambda model: model != "own", logged) if "inner" in model]
    assert "no-log" not in str(server.calls[0].body)


def test_loading_litellm_leaves_the_choice_of_price_list_to_the_program(monkeypatch):
    load_litellm()  # While the tests' own variables still keep it off the network.
    for name in [name for name in os.environ if name.startswith("LITELLM_")]:
        monkeypatch.delenv(name)
    before = dict(os.environ)
    library._import.__wrapped__()
    assert os.environ.keys() == before.keys()
