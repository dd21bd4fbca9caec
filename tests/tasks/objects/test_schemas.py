"""The classes, schemas and names that users write: what providers are sent, and what comes back."""

import copy
import json
import pickle
import re
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, NotRequired, Required, TypedDict, TypeVar

import pytest
from jsonschema import Draft202012Validator
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, tool
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_camel
from typing_extensions import ReadOnly

from tests.chat.agents.doubles import calls, does, team
from tests.servers import Reply
from tests.support import decision
from tests.tasks.objects.voting import WAYS, shaped, winner
from topla_lc import ChatEnsemble, UsageError

every_way = pytest.mark.parametrize("way", WAYS)


def sent(schema, **options):
    """The function that a member is offered."""
    member = does("{}")
    ChatEnsemble(models=[member]).with_structured_output(schema, include_raw=True, **options).invoke("q")
    return member.seen[0]["tools"][0]["function"]


class Extras(TypedDict, total=False):
    gift: bool
    code: Required[str]


class Parcel(TypedDict):
    """A parcel.

    Args:
        kilos: Its weight.
    """

    kilos: ReadOnly[Annotated[int, Field(gt=0)]]
    note: NotRequired[Annotated[str | None, ..., "Anything else."]]
    copy: Annotated[NotRequired[int], 1, "How many."]
    extras: "NotRequired[list[Extras]]"


@every_way
def test_a_typed_dict_needs_only_its_required_keys(way):
    for good in ({"kilos": 1}, {"kilos": 1, "note": None, "copy": 2, "extras": [{"code": "a"}]}):
        for bad in ({"note": "a"}, {"kilos": 0}, {"kilos": 1, "extras": [{"gift": True}]}):
            assert winner(way, Parcel, bad, bad, good)[0] == good
    assert winner(way, Extras, {"code": "a"})[0] == {"code": "a"}


def test_a_typed_dicts_descriptions_are_sent():
    function = sent(Parcel)
    about = {name: one.get("description") for name, one in function["parameters"]["properties"].items()}
    assert (function["name"], function["description"]) == ("Parcel", "A parcel.")
    assert about == {"kilos": "Its weight.", "note": "Anything else.", "copy": "How many.", "extras": None}
    assert function["parameters"]["required"] == ["kilos"]


class Node(BaseModel):
    size: int
    parts: list["Node"] = []


class NodeDict(TypedDict):
    size: int
    parts: NotRequired[list["NodeDict"]]


def local_node():
    class Local(TypedDict, total=False):
        size: Required[int]
        parts: list["Local"]

    return Local


@tool
def plant(size: int, parts: list[Node]) -> str:
    """Plant a tree."""
    return "planted"


def prune(size: int, parts: list[Node]) -> str:
    """Prune a tree."""
    return "pruned"


def tree(leaf, depth=4):
    return {"size": depth, "parts": [tree(leaf, depth - 1)]} if depth else {"size": leaf}


@every_way
@pytest.mark.parametrize("schema", [Node, NodeDict, local_node(), Node.model_json_schema(), plant, prune])
def test_a_recursive_schema_holds_at_every_depth(way, schema):
    value, confidence = winner(way, schema, tree("x"), tree("x"), tree("x"), tree(7), tree("7"))
    assert (value, confidence) == (tree(7), pytest.approx(2 / 5))


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
@pytest.mark.parametrize("schema", [Node, NodeDict])
def test_a_provider_is_sent_the_whole_of_a_recursive_schema(server, schema, dialect):
    server.reply = Reply(calls=[(schema.__name__, tree(1))])
    ChatEnsemble(models=[server.member(dialect=dialect)]).with_structured_output(schema).invoke("q")
    (offered,) = server.calls[0].body["tools"]
    parameters = offered.get("input_schema") or offered["function"]["parameters"]
    assert [Draft202012Validator(parameters).is_valid(tree(leaf)) for leaf in (1, "x")] == [True, False]
    assert (parameters["type"], list(parameters["properties"])) == ("object", ["size", "parts"])


def test_the_schema_of_a_recursive_class_is_a_tool_too():
    llm = team([("Node", tree("x"))], [("Node", tree(1))]).bind_tools([Node.model_json_schema()])
    assert calls(llm.invoke("q")) == [("Node", tree(1))]


class Address(BaseModel):
    zip_code: str = Field("none", validation_alias=AliasChoices("zip", "postcode"))


class Person(BaseModel):
    full_name: str = Field("nobody", validation_alias="name", serialization_alias="fullName")
    age: int = Field(0, validation_alias=AliasPath("facts", 1))
    homes: list[Address] = []


ANN = Person(name="Ann", facts=[None, 40], homes=[{"zip": "1"}])
SPELLINGS = [
    {"name": "Ann", "age": 40, "homes": [{"zip": "1"}]},
    {"fullName": "Ann", "facts": [0, 40], "homes": [{"postcode": "1"}]},
    {"full_name": "Ann", "age": "40", "homes": [{"zip_code": "1"}]},
]


@pytest.mark.parametrize("by_field", [False, True])
def test_all_of_a_fields_names_vote_together(by_field):
    llm = team(*map(json.dumps, [{"name": "Bob"}] * 2 + SPELLINGS))
    result = llm.with_structured_output(Person, by_field=by_field, include_raw=True).invoke("q")
    assert (result["parsed"], decision(result["raw"])["confidence"]) == (ANN, pytest.approx(3 / 5))


def test_a_tool_gets_the_values_of_its_aliased_arguments():
    greet = StructuredTool.from_function(lambda **given: given, name="greet", description="Hi.", args_schema=Person)
    arguments, confidence = winner("call", greet, {"name": "Bob"}, {"name": "Bob"}, *SPELLINGS)
    assert (greet.invoke(arguments), confidence) == (dict(ANN), pytest.approx(3 / 5))
    assert list(sent(greet)["parameters"]["properties"]) == ["name", "age", "homes"]
    assert "topla" not in json.dumps([sent(greet), sent(Person)])


def test_a_tool_with_an_injected_argument_gets_its_aliased_one():
    class Arguments(BaseModel):
        sender: str = Field("nobody", alias="from")
        call: Annotated[str, InjectedToolCallId]

    @tool(args_schema=Arguments)
    def mail(sender, call):
        """Send a mail."""
        return sender

    mail.metadata = {"free_text": ["sender"]}
    reply = team([("mail", {"sender": "ann"})], [("mail", {"from": "Ann"})]).bind_tools([mail]).invoke("q")
    assert (mail.invoke(reply.tool_calls[0]).content, decision(reply)["confidence"]) == ("ann", 1)


def test_a_tool_that_reads_its_names_too_is_still_called_by_them():
    class Arguments(BaseModel):
        model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
        page_size: int = 10

    pages = tool("pages", args_schema=Arguments, description="List.")(lambda page_size: page_size)
    assert winner("call", pages, {"pageSize": 3}, {"page_size": 3}) == ({"page_size": 3}, 1)


def test_aliases_that_are_other_fields_names_are_not_mixed_up():
    class Row(BaseModel):
        id: int = Field(0, alias="_id")
        outer: int = Field(0, alias="id")

    assert team('{"id": 5}').with_structured_output(Row).invoke("q") == Row(id=5)


COUNT = shaped(["n"], n="integer")


class McpTool(BaseModel):
    name: str
    title: str | None = None
    input_schema: dict = Field(alias="inputSchema")


@pytest.mark.parametrize(
    "given",
    [
        {"name": "count", "title": "Counter", "inputSchema": COUNT, "annotations": {}},
        McpTool(name="count", inputSchema=COUNT),
        {"type": "function", "name": "count", "parameters": COUNT},
    ],
)
def test_a_tool_of_mcp_or_of_the_responses_api_has_its_arguments(server, given):
    server.reply = lambda call: Reply(calls=[("count", {"n": call.model})])
    llm = ChatEnsemble(models=[server.member(name) for name in ("x", "y", "3")])
    assert calls(llm.bind_tools([given]).invoke("q")) == [("count", {"n": 3})]
    assert server.calls[0].body["tools"] == [{"type": "function", "function": {"name": "count", "parameters": COUNT}}]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]


class Owner(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    friend: "Owner | None" = None


class Home(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]


def objects_in(schema):
    if isinstance(schema, dict | list):
        yield from [schema] if isinstance(schema, dict) and schema.get("type") == "object" else ()
        for inner in schema.values() if isinstance(schema, dict) else schema:
            yield from objects_in(inner)


def strictly_asked(server, how, schema, value):
    """The value that comes back, and the schema and the `strict` that the provider saw."""
    server.reply = Reply(json.dumps(value), calls=[(schema.__name__, value)] * (how != "json_schema"))
    llm = ChatEnsemble(models=[server.member()])
    if how == "tools":
        result = schema(**llm.bind_tools([schema], strict=True).invoke("q").tool_calls[0]["args"])
    else:
        result = llm.with_structured_output(schema, method=how, strict=True).invoke("q")
    body = server.calls[0].body
    asked = body["tools"][0]["function"] if "tools" in body else body["response_format"]["json_schema"]
    return result, asked.get("parameters") or asked["schema"], asked["strict"]


@pytest.mark.parametrize("how", ["tools", "function_calling", "json_schema"])
@pytest.mark.parametrize(("schema", "value"), [(Owner, {"pet": {"kind": "cat"}}), (Home, {"pets": [{"kind": "cat"}]})])
def test_a_tagged_union_is_sent_as_a_strict_mode_takes_it(server, how, schema, value):
    result, parameters, strict = strictly_asked(server, how, schema, value)
    assert (result, strict) == (schema(**value), True)
    assert not re.search("oneOf|discriminator", json.dumps(parameters))
    for one in objects_in(parameters):
        assert (one["additionalProperties"], one["required"]) == (False, list(one["properties"]))


@pytest.mark.parametrize("how", ["tools", "function_calling", "json_schema"])
@pytest.mark.parametrize("kind", [dict, dict[str, int], dict[str, Any] | None])
def test_a_mapping_is_not_sent_to_a_strict_mode(server, how, kind):
    schema, value = create_model("Stock", counts=(kind, ...)), {"counts": {"lamp": 3}}
    result, parameters, strict = strictly_asked(server, how, schema, value)
    assert (result, strict, Draft202012Validator(parameters).is_valid(value)) == (schema(**value), False, True)


SAFE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
NAMES = ["orders.ship", "orders_ship", "orders ship", "Page[int]", "3d", "寄送", "取消", "x" * 70, "x" * 71]


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_a_provider_gets_safe_names_and_the_agent_its_own(server, dialect):
    def reply(call):
        names = [one.get("function", one)["name"] for one in call.body["tools"]]
        return "Done." if call.number else Reply(calls=[(name, {}) for name in names])

    server.reply = reply
    tools = [StructuredTool.from_function(lambda name=name: "ok", name=name, description="A tool.") for name in NAMES]
    agent = create_agent(ChatEnsemble(models=[server.member(dialect=dialect)]), tools)
    _, called, *results, _ = agent.invoke({"messages": [HumanMessage("Go.")]})["messages"]
    assert [name for name, _ in calls(called)] == NAMES
    assert [(one.name, one.content) for one in results] == [(name, "ok") for name in NAMES]
    offered, second = (
        re.findall(r'"name": "(.*?)"', json.dumps(server.calls[1].body[key])) for key in ("tools", "messages")
    )
    assert all(map(SAFE.fullmatch, offered)) and len(set(offered)) == len(NAMES) and set(second) == set(offered)


def test_a_tools_own_name_is_the_one_for_its_options_and_is_read_too():
    tools = [{"name": name, "parameters": shaped(why="string")} for name in NAMES[:2]]
    llm = team([("orders.ship", {"why": "a"})], [("orders_ship", {"why": "b"})])
    reply = llm.bind_tools(tools, tool_choice="orders.ship", free_text=["orders.ship.why"]).invoke("q")
    assert (calls(reply), decision(reply)["confidence"]) == ([("orders.ship", {"why": "a"})], 1)


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    n: T


@pytest.mark.parametrize(
    ("schema", "name"), [(Page[int], "Page[int]"), (COUNT | {"title": "Ship order"}, "Ship order")]
)
def test_a_schema_is_sent_under_a_safe_name(server, schema, name):
    server.reply = lambda call: Reply(calls=[(call.body["tools"][0]["function"]["name"], {"n": 1})])
    result = ChatEnsemble(models=[server.member()]).with_structured_output(schema, include_raw=True).invoke("q")
    assert calls(result["raw"]) == [(name, {"n": 1})]
    assert SAFE.fullmatch(server.calls[0].body["tools"][0]["function"]["name"])


def test_a_dataclass_is_a_schema():
    @dataclass
    class Point:
        x: int

    assert winner("object", Point, {"x": "a"}, {"x": "1"})[0] == {"x": 1}


def test_bound_tools_can_be_copied_and_pickled():
    tools = team("4").bind_tools([plant], strict=True).kwargs["tools"]
    for again in (copy.deepcopy(tools), pickle.loads(pickle.dumps(tools))):
        reply = team([("plant", tree("x"))], [("plant", tree(1))]).invoke("q", tools=again)
        assert (again, calls(reply)) == (tools, [("plant", tree(1))])


def test_a_tool_that_was_changed_in_place_is_prepared_again():
    member, described, made = does("4"), {"name": "f", "parameters": shaped(a="integer")}, copy.copy(plant)
    for about in ("First.", "Second."):
        described["description"] = made.description = about
        ChatEnsemble(models=[member]).bind_tools([described, made]).invoke("q")
        assert [one["function"]["description"] for one in member.seen[-1]["tools"]] == [about] * 2


def test_many_tools_are_prepared_once(monkeypatch):
    checked = []
    monkeypatch.setattr(Draft202012Validator, "check_schema", lambda schema, **_: checked.append(schema))
    tools = [{"name": f"one_of_many_{n}", "parameters": COUNT} for n in range(600)]
    for _ in range(2):
        assert calls(team([("one_of_many_7", {"n": 1})]).bind_tools(copy.deepcopy(tools)).invoke("q"))
    assert len(checked) == 600


def nested(depth, leaf, wrap):
    for _ in range(depth):
        leaf = wrap(leaf)
    return leaf


@every_way
def test_a_schema_at_the_limit_works(way):
    value = nested(63, 1, lambda inner: {"a": inner})
    assert winner(way, nested(63, "integer", lambda inner: shaped(a=inner)), value, value)[0] == value


@every_way
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nested(150, "integer", lambda inner: shaped(a=inner)), "64 levels"),
        (lambda: nested(5000, "integer", lambda inner: shaped(a=inner)), "64 levels"),
        (lambda: nested(150, int, lambda inner: TypedDict("Level", {"a": inner})), "64 levels"),
        (lambda: shaped(**{f"f{n}": "integer" for n in range(20_001)}), "20,000 fields"),
    ],
)
def test_a_schema_past_the_limits_is_refused(way, make, message):
    with pytest.raises(UsageError, match=message):
        winner(way, make(), {})


def test_classes_that_share_their_parts_are_not_written_out_without_end():
    levels = iter(range(99))
    shared = nested(17, int, lambda one: create_model(f"L{next(levels)}", a=(one | None, None), b=(one | None, None)))
    assert len(json.dumps(sent(shared))) < 10_000


@every_way
@pytest.mark.parametrize("depth", [40, 300])
@pytest.mark.parametrize("schema", [Node, NodeDict])
def test_a_very_deep_reply_casts_no_vote(server, way, depth, schema):
    deep = '{"size": 1, "parts": [' * depth + "]}" * depth

    def reply(call):
        return Reply(calls=[(schema.__name__, deep if call.model == "deep" else tree(1))])

    server.reply = reply
    llm = ChatEnsemble(models=[server.member("deep"), server.member("flat")])
    if way == "call":
        result = decision(llm.bind_tools([schema]).invoke("q"))
    else:
        result = decision(
            llm.with_structured_output(schema, by_field=way != "object", include_raw=True).invoke("q")["raw"]
        )
    assert (result["status"], result["members"]["deep"]["unreadable_because"]) == ("answered", {"broken_json": 1})
    assert winner("object", schema, '{"size": 1, "parts": [' * 5000 + "]}" * 5000, tree(1))[0] == tree(1)


@pytest.mark.parametrize(("leaf", "is_valid"), [(1, True), ("x", False)])
def test_a_deep_value_of_a_recursive_union_is_checked_in_one_pass(leaf, is_valid):
    branches = [shaped(["op"], of={"$ref": "#/$defs/term"}, op={"const": op}) for op in "abc"]
    schema = shaped(of={"$ref": "#/$defs/term"}) | {"$defs": {"term": {"oneOf": [*branches, {"type": "integer"}]}}}
    value = {"of": nested(40, leaf, lambda inner: {"of": inner, "op": "c"})}
    assert winner("call", schema, value)[0] == (value if is_valid else None)


@pytest.mark.parametrize("options", [{"list_keys": {"lines": "sku"}}, {}])
def test_the_items_of_very_long_lists_are_matched(options):
    def lines(qty, order):
        return {"lines": [{"sku": f"s{n}", "qty": qty, "bin": n} for n in order]}

    schema = shaped(lines={"type": "array", "items": shaped(sku="string", qty="integer", bin="integer")})
    forwards, backwards = range(2010), range(2009, -1, -1)
    llm = team(*map(json.dumps, (lines(1, forwards), lines(2, backwards))))
    fields = llm.with_structured_output(schema, review=True, **options).invoke("q")["fields"]
    assert {(path.rpartition(".")[2], one["confidence"]) for path, one in fields.items()} == {
        ("sku", 1),
        ("qty", 0.5),
        ("bin", 1),
    }
