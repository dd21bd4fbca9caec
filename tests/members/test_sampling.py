"""K samples are K samples, whatever the server does with `n`."""

import threading
from http.server import BaseHTTPRequestHandler

import pytest

from tests.members.drawing import draw, prepared
from tests.servers import DIALECTS, INPUT_TOKENS, OUTPUT_TOKENS, PATIENCE, Fault, Reply
from topla_lc.members.api.library import load_litellm

pytestmark = pytest.mark.filterwarnings("error::topla_lc.errors.ToplaWarning")


def sizes(server):
    """The `n` of each request since the last look, largest first."""
    found = sorted((call.n for call in server.calls), reverse=True)
    server.calls.clear()
    return found


@pytest.mark.parametrize(
    ("n", "first", "later"),
    [
        ("honoured", [5], [5]),
        ("ignored", [5, 1, 1, 1, 1], [1] * 5),
        ("refused", [5, 1, 1, 1, 1, 1], [1] * 5),
        (2, [5, 2, 1], [2, 2, 1]),
    ],
)
def test_k_distinct_samples_in_the_fewest_requests(server, n, first, later):
    server.n = n
    backend = prepared(server.member())
    for expected in (first, later):
        drawn = draw(backend, 5)
        assert sorted(drawn.samples) == [0, 1, 2, 3, 4]
        assert len(set(drawn.texts)) == 5
        assert drawn.usage.output_tokens == 5 * OUTPUT_TOKENS
        assert sizes(server) == expected
    assert server.samples_served == 10


@pytest.mark.parametrize("dialect", DIALECTS[1:])
def test_a_provider_without_n_gets_all_requests_at_once(server, dialect):
    together = threading.Barrier(12, timeout=PATIENCE)
    server.reply = lambda call: f"reply {together.wait()}"
    drawn = draw(prepared(server.member(dialect=dialect)), 12)
    assert len(set(drawn.texts)) == 12
    assert drawn.usage.input_tokens == 12 * INPUT_TOKENS
    assert sizes(server) == [1] * 12


@pytest.mark.parametrize(("n", "missing"), [("ignored", 4), ("refused", 5)])
def test_missing_samples_are_drawn_side_by_side(server, n, missing):
    together = threading.Barrier(missing, timeout=PATIENCE)
    server.n, server.reply = n, lambda call: "first" if call.n > 1 else f"reply {together.wait()}"
    assert len(set(draw(prepared(server.member()), 5).texts)) == 5


@pytest.mark.parametrize(
    ("refusal", "later"),
    [
        (Fault(400, "'n' : number must be at most 1"), [1] * 5),
        (Fault(400, "Field 'n': Value must be between 1 <= value <= 2, but got 5"), [2, 2, 1]),
        (Fault(422, "n must be less than or equal to 2"), [2, 2, 1]),
        (Fault(500, "Only one completion choice is allowed"), [1] * 5),
        (Fault(400, "Multiple candidates is not enabled for this model"), [1] * 5),
        (Fault(400, "Bad request"), [1] * 5),
    ],
)
def test_refusals_of_n_as_servers_word_them(server, refusal, later):
    server.faults = lambda call: refusal if call.n > later[0] else None
    backend = prepared(server.member())
    assert len(set(draw(backend, 5).texts)) == 5
    assert sizes(server) == [5, *later]
    assert len(set(draw(backend, 5).texts)) == 5
    assert sizes(server) == later


def test_a_bad_prompt_is_not_blamed_on_n(server):
    server.faults = [Fault(400, "Bad request")] * 2
    backend = prepared(server.member())
    assert "Bad request" in str(draw(backend, 5).error)
    assert sizes(server) == [5, 1]
    server.faults = ()
    assert len(draw(backend, 5).samples) == 5
    assert sizes(server) == [5]


def test_one_short_response_does_not_undo_an_n_that_works(server):
    backend = prepared(server.member())
    for server.n in ("honoured", 2, "honoured"):
        sizes(server)
        assert len(draw(backend, 3).samples) == 3
    assert sizes(server) == [3]


def test_the_user_can_say_that_a_server_has_no_n(server):
    draw(prepared(server.member(params={"additional_drop_params": ["n"]})), 3)
    assert sizes(server) == [1, 1, 1]


@pytest.mark.parametrize("dialect", ["openai", "ollama_chat"])
@pytest.mark.parametrize("settings", [{"seed": 7}, {"params": {"seed": 7}}, {"params": {"extra_body": {"seed": 7}}}])
def test_each_slot_has_its_own_seed_also_when_resumed(server, dialect, settings):
    server.reply = lambda call: f"seed {call.param('seed')}"
    backend = prepared(server.member(dialect=dialect, **settings))
    assert draw(backend, 3).texts == ["seed 7", "seed 8", "seed 9"]
    assert draw(backend, [1, 4]).texts == ["seed 8", "seed 11"]


def test_litellms_cache_is_neither_read_nor_written(server, monkeypatch):
    litellm = load_litellm()
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    backend = prepared(server.member())
    try:
        assert len({draw(backend).texts[0] for _ in range(4)}) == 4
        assert not litellm.cache.cache.cache_dict
    finally:
        litellm.disable_cache()


def test_only_what_is_asked_for_is_sent(server):
    draw(prepared(server.member(max_tokens=9, params={"top_p": 0.5})))
    messages = [{"role": "user", "content": "What is 2 + 2?"}]
    expected = {"model": "scripted", "messages": messages, "temperature": 0.7, "max_tokens": 9, "top_p": 0.5}
    assert server.calls[0].body == expected


@pytest.mark.parametrize("dialect", DIALECTS)
def test_empty_and_cut_off_replies_are_samples(server, dialect):
    server.reply = Reply("")
    sample = draw(prepared(server.member(dialect=dialect))).samples[0]
    assert (sample.text, sample.finish) == ("", "stop")
    server.reply = Reply("So the", "length")
    sample = draw(prepared(server.member(dialect=dialect, max_tokens=OUTPUT_TOKENS))).samples[0]
    assert (sample.text, sample.finish) == ("So the", "length")
    assert len(server.calls) == 2


@pytest.mark.parametrize(
    ("dialect", "reply"),
    [
        ("openai", Reply(None, "content_filter")),
        ("openai", Reply(None, message={"refusal": "I can't help with that."})),
        ("openai", Fault(400, "The prompt triggered the content management policy.", "content_filter")),
        ("anthropic", Reply("", "content_filter")),
    ],
)
def test_refusals_are_marked(server, dialect, reply):
    server.reply = reply
    drawn = draw(prepared(server.member(dialect=dialect)), 2)
    assert [sample.finish for sample in drawn.samples.values()] == ["refusal"] * 2


def test_half_a_character_is_replaced(server):
    server.reply = "4 \ud83d"
    assert draw(prepared(server.member())).texts == ["4 ?"]


def test_a_list_price_counts_the_prompt_once_per_request(server):
    backend = prepared(server.member("gpt-4o-mini"))
    usage = draw(backend, 3).usage
    listed = load_litellm().model_cost["gpt-4o-mini"]
    assert backend.has_price()
    assert (usage.input_tokens, usage.output_tokens) == (INPUT_TOKENS, 3 * OUTPUT_TOKENS)
    assert usage.cost == pytest.approx(
        INPUT_TOKENS * listed["input_cost_per_token"] + 3 * OUTPUT_TOKENS * listed["output_cost_per_token"]
    )


@pytest.mark.parametrize("model", ["gpt-4o-mini", "unlisted"])
def test_the_members_price_wins(server, model):
    server.n = "ignored"
    backend = prepared(server.member(model, price=(1000, 2000)))
    assert backend.has_price()
    assert draw(backend, 3).usage.cost == pytest.approx(3 * (INPUT_TOKENS * 0.001 + OUTPUT_TOKENS * 0.002))


@pytest.mark.parametrize(
    ("dialect", "model", "cost"),
    [("openai", "unlisted", None), ("anthropic", "claude-unlisted-9", None), ("ollama_chat", "unlisted", 0.0)],
)
def test_cost_is_known_exactly_where_a_price_is(server, dialect, model, cost):
    backend = prepared(server.member(model, dialect))
    assert backend.has_price() == (cost is not None)
    assert draw(backend, 2).usage.cost == cost


def test_cost_is_unknown_where_the_server_counts_no_tokens(server):
    server.reply = Fault(200, body=b'{"choices": [{"message": {"content": "4"}, "finish_reason": "stop"}]}')
    drawn = draw(prepared(server.member(price=(1, 1))))
    assert (drawn.texts, drawn.usage.cost) == (["4"], None)


def test_llama_server_is_known_by_its_header_and_then_gets_no_n(server, monkeypatch):
    monkeypatch.setattr(BaseHTTPRequestHandler, "version_string", lambda _: "llama.cpp")
    backend = prepared(server.member())
    assert [len(draw(backend, 2).samples) for _ in range(2)] == [2, 2]
    assert [call.param("n") for call in server.calls] == [2, None, None]
