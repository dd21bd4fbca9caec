"""What was fitted or paid for with a schema or tools is still known by them."""

import warnings

import pytest
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from tests.chat.agents.doubles import TOOLS
from tests.chat.agents.test_structured import Trip, TripDict
from tests.servers import ScriptedServer
from tests.support import read_jsonl
from tests.tasks.objects.test_schemas import COUNT, Home, Node, Person
from topla_lc import ChatEnsemble, ToplaWarning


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
        (TOOLS[0], None, ["75cbdb3d317bbfabe7a9d35b7777d269", "f594caedb614a4e97a3b2565835fbe8a"]),
        (Trip, True, ["c60e1314d21966a2b5e43805e1ea7ca5", "dda19333d8445227bf5da3ff0657bc1e"]),
        (TripDict, None, ["d8e38d2b33dfcedef22b0f2f3472a51b", "a162cdefa22d8b2706e160cd47432ad4"]),
        (Mail, None, ["9e644de078a00fe2f522c4f3dd7642fd", "ea8a0d5041031e84f9b4b54e06c2ea2e"]),
        (
            {"name": "orders.ship", "parameters": COUNT},
            None,
            ["f3b689ee0ef01e01cc4ab626e8903939", "8c1e703ad343c0cd293e2723a9bbbca9"],
        ),
        (
            COUNT | {"title": "Ship order"},
            True,
            ["bf4fc4bbeac86eb088348f8d9fdd6648", "ab926acc3e4fae9e0a6e896bcbc0e649"],
        ),
    ],
)
def test_requests_keep_the_keys_that_the_second_release_gave_them(tmp_path, monkeypatch, schema, strict, digests):
    with ScriptedServer() as server:
        monkeypatch.setenv("OPENAI_API_BASE", server.api_base)  # A member's own address would be part of the key.
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        for key, given in {"tools": [schema], "schema": schema}.items():
            llm = ChatEnsemble(models=["openai/any"])
            llm.collect([{"question": "q"}], tmp_path / f"{key}.jsonl", bind_options={"strict": strict}, **{key: given})
    records = [read_jsonl((tmp_path / f"{key}.jsonl").read_text())[0] for key in ("tools", "schema")]
    assert [record["outputs"]["openai/any"]["request"] for record in records] == digests
