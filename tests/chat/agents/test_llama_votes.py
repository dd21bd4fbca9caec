"""A real model on a real llama-server breaks the tie between two scripted members."""

from pathlib import Path
from typing import Literal

import pytest
from langchain_core.tools import tool
from pydantic import BaseModel

from tests import llama
from tests.chat.agents.doubles import calls, does
from tests.support import decision
from topla_lc import ChatEnsemble

pytestmark = [pytest.mark.llama_server, pytest.mark.filterwarnings("error::topla_lc.ToplaWarning")]


@tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return "sunny"


class Place(BaseModel):
    city: Literal["Rome", "Paris"]


@pytest.fixture(scope="module")
def real_member():
    llama.require_llama_server()
    template = str(Path(__file__).with_name("smol_tools.jinja"))
    with llama.llama_server(
        "HuggingFaceTB/SmolLM2-360M-Instruct", slots=1, options=["--chat-template-file", template]
    ) as real:
        yield real.member(temperature=0, max_tokens=48)


def test_a_real_tool_vote(real_member):
    rome, paris = ([("get_weather", {"city": city})] for city in ("Rome", "Paris"))
    llm = ChatEnsemble(models=[does(rome), does(paris), real_member])
    reply = llm.bind_tools([get_weather], tool_choice="any", parallel_tool_calls=False).invoke(
        "What is the weather in Paris?"
    )
    assert decision(reply)["members"]["llama"]["answers"] == ['{"get_weather":[{"city":"Paris"}]}'], decision(reply)
    assert calls(reply) == paris


def test_a_real_structured_vote_is_held_to_the_schema(real_member):
    llm = ChatEnsemble(models=[does('{"city": "Rome"}'), does('{"city": "Paris"}'), real_member], quorum=3)
    result = llm.with_structured_output(Place, method="json_schema", include_raw=True).invoke("Name a city in Peru.")
    assert decision(result["raw"])["members"]["llama"]["answers"] == [result["parsed"].model_dump_json()]
