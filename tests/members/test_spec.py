"""A member's settings: what is refused, what is stored, and what replaces a saved member."""

import copy
import json
import pickle
import traceback
from dataclasses import FrozenInstanceError, replace
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from tests.servers import Fault
from tests.support import read_jsonl, write_jsonl
from topla_lc import ChatEnsemble, Member, UsageError
from topla_lc.members.identity import member_digest
from topla_lc.members.redact import Redactor

SECRET = "sk-very-secret-value"
TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("setting", "values"),
    [
        ("name", ["", " ", 1]),
        ("k", [0, 1001, 2.0, True, "2"]),
        ("temperature", [-0.1, float("nan"), float("inf"), True, "1", Decimal(1)]),
        ("seed", [-1, 0.5]),
        ("probabilities", [1, "no"]),
        ("timeout", [0, -1]),
        ("retries", [None, -1]),
        ("max_concurrency", [None, 0]),
        ("price", [1, (1,), (1, 2, 3, 4), (1, 2, -1), (-1, 1), (True, 1), {1, 2}]),
        ("api_base", [f"user:{SECRET}@host"]),
        ("api_key", [SECRET.encode(), " "]),
        ("params", [None, [("api_key", SECRET)]]),
    ],
)
def test_a_wrong_value_is_refused_in_one_line_that_shows_no_secret(setting, values):
    for value in values:
        with pytest.raises(UsageError, match=rf"\A{setting} must be [^\n]+\Z") as caught:
            Member("openai/m", **{setting: value})
        assert caught.value.__context__ is None
        assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("host", ["127.0.0.1:9", "[::1]:8000", "h:8000", "llm.example.com:443", "h"])
@pytest.mark.parametrize("path", ["/run/@cf/model", "/m@2024", "/small@1.5", "/models/small@1.5/v1", "/u/a@b.org/v1"])
def test_an_at_sign_in_a_path_is_no_login(host, path):
    address = f"http://{host}{path}"
    assert Member("openai/m", api_base=address).describe()["api_base"] == address


@pytest.mark.parametrize("host", ["127.0.0.1", "example.com", "localhost:8000", "gpu:8000", "[::1]"])
@pytest.mark.parametrize("login", ["me:12/{}", "me:1234/{}", "a.b:7/x/{}", "me:123/x/{}", "me:p@ss/{}", "me:x/{}"])
def test_a_password_with_a_slash_is_not_taken_for_a_path(host, login):
    with pytest.raises(UsageError, match="percent escapes") as caught:
        Member("openai/m", api_base=f"http://{login.format(SECRET)}@{host}/v1")
    assert SECRET not in str(caught.value)


def test_values_keep_their_type_and_a_member_stays_a_frozen_dataclass():
    member = Member("openai/m", temperature=1, timeout=2.0, price=[1, 2.5], retries=4)
    described = '{"model": "openai/m", "temperature": 1, "timeout": 2.0, "price": [1, 2.5]}'
    for twin in (member, replace(member), pickle.loads(pickle.dumps(member))):
        assert (twin, json.dumps(twin.describe())) == (member, described)
    with pytest.raises(FrozenInstanceError):
        member.k = 2
    with pytest.raises(UsageError, match="k must be"):
        replace(member, k=0)


@pytest.mark.parametrize(
    "copied",
    [
        lambda member: member,
        lambda member: replace(member, seed=1).with_defaults(k=2),
        lambda member: pickle.loads(pickle.dumps(member)),
        copy.deepcopy,
    ],
)
@pytest.mark.parametrize(
    ("given", "expected"), [({}, (0, 2)), ({"retries": 4}, (4, 2)), ({"max_concurrency": 32}, (0, 32))]
)
def test_a_setting_given_at_its_default_replaces_the_saved_one(tmp_path, copied, given, expected):
    ChatEnsemble(models=[Member("openai/m", name="m", retries=0, max_concurrency=2)]).save(tmp_path)
    member = copied(Member("openai/m", **given))
    assert (member.retries, member.max_concurrency) == (4, 32)
    (loaded,) = ChatEnsemble.load(tmp_path, members={"m": member}).models
    assert (loaded.retries, loaded.max_concurrency) == expected


def test_a_pool_file_can_restore_the_default_retries(server, no_backoff, topla, tmp_path):
    ChatEnsemble(models=[server.member("m", retries=0)], task="number").save(tmp_path / "saved")
    (tmp_path / "pool.toml").write_text('[[members]]\nmodel = "openai/m"\nname = "m"\nretries = 4\n')
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"question": "2 + 2?"}])
    server.reply, server.faults = "4", [Fault(500)] * 4
    topla("predict", tmp_path / "saved", rows, "--pool", tmp_path / "pool.toml")
    assert [row["answer"] for row in read_jsonl(topla.out)] == ["4"]


class Auth(BaseModel):
    password: str
    token: int | None = None


class Notes(BaseModel):
    key_points: list[str] = Field(default=["none"], description="The main points.")
    key: str = "C major"
    auth: Auth
    headers: list[dict[str, str]] = Field(examples=[[{"key": "Name"}]])


SCHEMAS = [
    Notes.model_json_schema(),
    {"type": "OBJECT", "properties": {"secret": {"type": "STRING", "nullable": True}, "keys": True, "auth": {}}},
    {"patternProperties": {"key_.*": TEXT}, "dependentRequired": {"password": ["user"]}},
    {"discriminator": {"propertyName": "kind", "mapping": {"token": "#/$defs/Token"}}, "$defs": {"Token": TEXT}},
]
PLACES = [
    lambda schema: {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}},
    lambda schema: {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]},
    lambda schema: {"extra_body": {"guided_json": schema}},
]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_schema_is_saved_whole_and_its_words_are_not_hidden(tmp_path, place, schema):
    params = place(schema)
    ChatEnsemble(models=[Member("openai/m", params=params | {"extra_headers": {"X-Id": SECRET}})]).save(tmp_path)
    assert ChatEnsemble.load(tmp_path).models[0].params == params
    assert Redactor(params)("a string, not an array") == "a string, not an array"


@pytest.mark.parametrize(
    "body",
    [
        {"list": [{"deep": {"api_key": SECRET}}]},
        {"auth": {"type": "string", "description": SECRET}},
        {"default": {"key": SECRET}},
        {"mapping": {"token": SECRET}},
        {"properties": {"password": SECRET}},
        {"properties": {"keys": [SECRET]}},
        {"properties": {"auth": {"user": "me", "pass": SECRET}}},
        {"properties": {"auth": {"type": "bearer", "description": SECRET}}},
        {"properties": {"key": {"type": "string", "value": SECRET}}},
        {"properties": {"api_key": {"type": "string", "default": SECRET}}},
        {"type": "object", "properties": {"a": TEXT}, "secret": SECRET},
        {"type": "object", "examples": [{"access_token": SECRET}]},
    ],
)
def test_a_credential_is_neither_stored_nor_shown_even_among_schemas(body):
    member = Member("openai/m", params={"extra_body": body})
    assert SECRET not in json.dumps(member.describe())
    assert Redactor(member.params)(f"bad: {SECRET}") == "bad: [hidden]"


def test_samples_that_the_first_release_kept_for_such_a_schema_are_found():
    schema = {"type": "object", "properties": {"title": TEXT, "key_points": TEXT}}
    assert (
        member_digest(Member("openai/m", name="m", temperature=1, params=PLACES[0](schema)))
        == "c117eec74ecf6c9d8cce7b85fddd32ea"
    )
