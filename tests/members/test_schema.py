"""A request's schema goes out as `response_format`, where the server takes it."""

from dataclasses import replace

import pytest

from tests.members.drawing import QUESTION, draw, prepared
from tests.servers import Fault
from topla_lc import ToplaWarning

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": False}
HELD = replace(QUESTION, schema=SCHEMA)
OTHER = replace(QUESTION, schema={"type": "object"})


def formats(server):
    return [call.param("response_format") is not None for call in server.calls]


def test_the_schema_is_sent_as_strict(server):
    assert len(draw(prepared(server.member()), 3, HELD).samples) == 3
    [call] = server.calls
    assert call.body["response_format"]["json_schema"] == {"name": "reply", "schema": SCHEMA, "strict": True}


def test_ollama_gets_it_as_its_format(server):
    draw(prepared(server.member(dialect="ollama_chat")), 1, HELD)
    assert server.calls[0].body["format"] == SCHEMA


@pytest.mark.usefixtures("no_garbage")
def test_a_server_without_the_parameter_is_asked_once(server):
    server.refuses = ["response_format"]
    backend = prepared(server.member())
    with pytest.warns(ToplaWarning, match="does not take `response_format`") as warned:
        assert [len(draw(backend, 2, request).samples) for request in (HELD, OTHER)] == [2, 2]
    assert (formats(server), len(warned)) == ([True, False, False], 1)


@pytest.mark.parametrize("words", ["Invalid schema for response_format 'reply': In context=(), ...", "Bad request"])
def test_a_refused_schema_does_not_rule_out_another(server, words):
    server.faults = lambda call: Fault(400, words) if "required" in str(call.param("response_format")) else None
    backend = prepared(server.member())
    with pytest.warns(ToplaWarning, match="response_format"):
        assert [len(draw(backend, 1, request).samples) for request in (HELD, HELD, OTHER)] == [1, 1, 1]
    assert formats(server) == [True, False, False, True]


def test_a_refusal_for_another_cause_teaches_nothing(server):
    server.faults = [Fault(400, "Bad request")] * 3
    backend = prepared(server.member())
    assert "refused" in str(draw(backend, 2, HELD).error)
    assert len(draw(backend, 2, HELD).samples) == 2
    assert (formats(server)[3:], server.calls[3].n) == ([True], 2)


def test_the_users_own_format_stands(server):
    draw(prepared(server.member(params={"response_format": {"type": "json_object"}})), 1, HELD)
    assert server.calls[0].body["response_format"] == {"type": "json_object"}
