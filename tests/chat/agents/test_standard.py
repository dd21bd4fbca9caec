"""LangChain's standard suites, with three LiteLLM members on a scripted server. One of them is always wrong."""

import json
import re

import httpx
import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from tests.servers import Reply
from topla_lc import ChatEnsemble

NO_OVERRIDE = "an ensemble has no one model to override, so `model=` is refused"


def follow_the_prompt(call):
    """Fills the first tool's arguments from the question, as a model would."""
    question = call.prompt
    if call.model == "wrong":
        return Reply(calls=[("no_such_tool", {})]) if call.param("tools") else "Bananas."
    if not call.param("tools") or call.body["messages"][-1]["role"] == "tool":
        return json.dumps({"setup": "Why?", "punchline": "Because."}) if "JSON" in question else "Hello there."
    function = call.param("tools")[0]["function"]
    number, quoted = re.search(r"\d+|$", question)[0], re.search(r"(?<=')[^']+|$", question)[0]
    fields = function["parameters"].get("properties", {})
    arguments = {name: int(number or 0) if fields[name].get("type") == "integer" else quoted or "x" for name in fields}
    return Reply(calls=[(function["name"], arguments)])


class Ensemble:
    chat_model_class = ChatEnsemble
    supports_json_mode = supports_anthropic_inputs = True
    supports_image_inputs = supports_image_urls = supports_image_tool_message = True
    supports_pdf_inputs = supports_pdf_tool_message = supports_audio_inputs = True
    model_override_value = "another"

    @property
    def standard_chat_model_params(self):
        """Without `api_key` and `max_retries`, which are each member's own."""
        return {"temperature": 0, "max_tokens": 100, "timeout": 60, "stop": []}


class TestUnit(Ensemble, ChatModelUnitTests):
    @property
    def chat_model_params(self):
        return {"models": ["openai/a", "anthropic/b"]}


class TestIntegration(Ensemble, ChatModelIntegrationTests):
    @pytest.fixture(autouse=True)
    def _serve(self, server, monkeypatch):
        # The suite would download its pictures, sounds and documents.
        monkeypatch.setattr(httpx, "get", lambda *_, **__: httpx.Response(200, content=b"media"))
        server.reply, self._server = follow_the_prompt, server

    @property
    def chat_model_params(self):
        return {"models": [self._server.member(name) for name in ("wrong", "a", "b")]}

    @pytest.mark.xfail(reason=NO_OVERRIDE, strict=True)
    def test_invoke_with_model_override(self, model):
        super().test_invoke_with_model_override(model)

    @pytest.mark.xfail(reason=NO_OVERRIDE, strict=True)
    async def test_ainvoke_with_model_override(self, model):
        await super().test_ainvoke_with_model_override(model)

    @pytest.mark.xfail(reason=NO_OVERRIDE, strict=True)
    def test_stream_with_model_override(self, model):
        super().test_stream_with_model_override(model)

    @pytest.mark.xfail(reason=NO_OVERRIDE, strict=True)
    async def test_astream_with_model_override(self, model):
        await super().test_astream_with_model_override(model)
