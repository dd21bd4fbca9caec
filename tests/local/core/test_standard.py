"""LangChain's standard suites. Those for tools, structured output and media skip themselves."""

from typing import Any

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from tests.local.core.conftest import Folders
from topla_lc import ChatCoRE


class Fusion:
    params: dict[str, Any]

    @pytest.fixture(autouse=True)
    def tiny_models(self, folders: Folders) -> None:
        self.params = {"main": folders.chat, "assistants": [folders.base]}

    @property
    def chat_model_class(self) -> type[ChatCoRE]:
        return ChatCoRE

    @property
    def chat_model_params(self) -> dict[str, Any]:
        return self.params

    @property
    def supports_model_override(self) -> bool:
        return False


class TestUnit(Fusion, ChatModelUnitTests):
    @property
    def standard_chat_model_params(self) -> dict[str, Any]:
        """Without the key, timeout and retries of an API model."""
        return {"temperature": 0, "max_tokens": 100, "stop": []}

    @pytest.mark.xfail(reason="Unknown options are refused, and `stream` needs no `streaming` switch.", strict=True)
    def test_init_streaming(self) -> None:
        super().test_init_streaming()

    @pytest.mark.xfail(reason="A call cannot swap the models.", strict=True)
    def test_standard_params_model_override(self, model: BaseChatModel) -> None:
        super().test_standard_params_model_override(model)


class TestIntegration(Fusion, ChatModelIntegrationTests):
    @property
    def standard_chat_model_params(self) -> dict[str, Any]:
        return {"max_tokens": 8}
