"""What was fitted or paid for with a schema or tools is still known by them."""

import warnings

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from tests.chat.agents.doubles import TOOLS
from tests.chat.agents.test_structured import Trip, TripDict
from tests.tasks.objects.test_schemas import COUNT, Home, Node, Person
from topla_lc import ChatEnsemble, ToplaWarning
from topla_lc.chat.binding import question_for, structure_for
from topla_lc.members.identity import request_digest


class Mail(BaseModel):
    sender: str = Field("", alias="from")


class Options(TypedDict, total=False):
    size: int


MAIL = StructuredTool(name="mail", description="Send.", args_schema=Mail)


def loaded_after_a_fit(folder, value, **form):
    rows = [
        {"question": f"q{n}", "gold": value, "outputs": {name: {"answers": [value]} for name in "ab"}}
        for n in range(40)
    ]
    ChatEnsemble.from_records(rows).fit(rows, progress=False, **form).save(folder)
    return ChatEnsemble.load(folder)


def is_known(bind):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", ToplaWarning)
        bind()
    return not any("differed" in str(one.message) for one in warned)


@pytest.mark.parametrize("tool", [Node, MAIL, Options, {"name": "count", "inputSchema": COUNT}])
def test_a_fit_on_langchains_description_of_a_tool_holds_for_that_tool(tmp_path, tool):
    """It is what earlier releases saved."""
    function = convert_to_openai_function(tool)
    llm = loaded_after_a_fit(
        tmp_path, [{"name": function["name"], "args": {"size": 1, "sender": ""}}], tools=[function]
    )
    assert is_known(lambda: llm.bind_tools([tool]))
    assert not is_known(lambda: llm.bind_tools([{"name": function["name"], "parameters": Home.model_json_schema()}]))


@pytest.mark.parametrize("strict", [None, True])
@pytest.mark.parametrize("key", ["schema", "tools"])
@pytest.mark.parametrize(("schema", "value"), [(Node, {"size": 1}), (Person, {"fullName": "Ann"})])
def test_a_loaded_ensemble_asks_and_reads_as_its_class_did(tmp_path, key, strict, schema, value):
    value, given = (value, schema) if key == "schema" else ([{"name": schema.__name__, "args": value}], [schema])
    llm = loaded_after_a_fit(tmp_path, value, **{key: given}, bind_options={"strict": strict})
    assert is_known(lambda: llm.with_structured_output(schema) if key == "schema" else llm.bind_tools(given))
    rows = [{"question": "new", "outputs": {name: {"answers": [value]} for name in "ab"}}]
    assert next(iter(llm.predict(rows, progress=False)))["status"] == "answered"


@pytest.mark.parametrize(
    ("schema", "strict", "digests"),
    [
        (TOOLS[0], None, ["1ed52bd9dfb5120150c3118876b130ec", "11eb67498a0b99dd0a689c3d416df25c"]),
        (Trip, True, ["c788872ab3774c78d83545837f2e499e", "35645ca2a6d7c6454bfcc5632331a465"]),
        (TripDict, None, ["406e265d62dd51646beffa01944a5c41", "7505379a29ea4764a6fe3cdc5dd9fe54"]),
        (Mail, None, ["354c7b729b474c12e7b02b31a0fc711f", "efc4ebdcc99c0f66fc51821e9eb6257f"]),
        (
            {"name": "orders.ship", "parameters": COUNT},
            None,
            ["a7f52a2d1cd2b62801b712c0876c2942", "f83dc149367fa97d4b402f188f8dfc1e"],
        ),
        (
            COUNT | {"title": "Ship order"},
            True,
            ["0e4927f656b58d360c828317987f66c8", "72acb861e069e439f66fbd8d1fb94a9e"],
        ),
    ],
)
def test_requests_keep_the_keys_that_the_second_release_gave_them(schema, strict, digests):
    llm = ChatEnsemble(models=["openai/any"])
    options = [llm.bind_tools([schema], strict=strict).kwargs]
    options += [{"structure": structure_for(llm._state, schema, {"strict": strict})}]
    assert [
        request_digest(question_for(llm._state, [HumanMessage("q")], (), one).request) for one in options
    ] == digests
