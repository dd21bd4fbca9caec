"""Failed requests: which are sent again, how often, and what the error says."""

import logging
import socket
import traceback

import pytest

from tests.members.drawing import QUESTION, adraw, draw, prepared
from tests.servers import DIALECTS, DISCONNECT, HANG, INPUT_TOKENS, PATIENCE, Fault
from topla_lc._util import background
from topla_lc.members.api.faults import retry_after
from topla_lc.members.api.library import load_litellm
from topla_lc.members.spec import Member

pytestmark = pytest.mark.usefixtures("no_backoff")

PASSING = [
    *(Fault(status) for status in (408, 409, 429, 500, 502, 503, 529)),
    *(Fault(200, body=body) for body in (b"", b"{}", b"<html>", b'{"choices": []}', b'{"choices": [{"mess', b"null")),
    Fault(200, body=b'{"error": {"message": "upstream failed"}}'),
    Fault(502, body=b"<html>Bad gateway</html>"),
    Fault(429, "You exceeded your current quota: GenerateRequestsPerMinutePerProjectPerModel"),
    Fault(503, "No capacity, and n requests are waiting"),
    Fault(503, "No available API key in the pool"),
    Fault(500, "Context size has been exceeded."),
    DISCONNECT,
]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_passing_faults_are_retried_and_counted_once(server, dialect):
    server.faults = PASSING
    drawn = draw(prepared(server.member(dialect=dialect, retries=len(PASSING))))
    assert (drawn.error, drawn.texts) == (None, [f"reply {len(PASSING)}.0"])
    assert drawn.usage.input_tokens == INPUT_TOKENS


def test_a_reply_that_the_provider_broke_off_is_drawn_again(server):
    server.faults = [Fault(200, body=b'{"choices": [{"message": {"content": "So 2"}, "finish_reason": "error"}]}')]
    assert draw(prepared(server.member())).texts == ["reply 1.0"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("fault", [Fault(429), Fault(500), DISCONNECT])
def test_retries_do_not_stack(server, monkeypatch, dialect, fault):
    monkeypatch.setattr(load_litellm(), "num_retries", 3)
    server.reply = fault
    error = draw(prepared(server.member(dialect=dialect, retries=2))).error
    assert not error.permanent
    assert len(server.calls) == 3


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("fault", "cause", "permanent"),
    [
        (Fault(401, "Who are you?"), "key", True),
        (Fault(403, "This account is disabled"), "key", True),
        (Fault(400, "API key not valid. Please pass a valid API key."), "key", True),
        (Fault(429, "You exceeded your current quota, please check your plan", "insufficient_quota"), "quota", True),
        (Fault(400, "Your credit balance is too low to access the API"), "quota", True),
        (Fault(402, "Pay first"), "quota", True),
        (Fault(404, "model 'scripted' not found, try pulling it first"), "model", True),
        (Fault(400, "Invalid model: scripted"), "model", True),
        (Fault(400, "This model's maximum context length is 8 tokens; max_tokens must be lower"), "too long", False),
        (Fault(400, "prompt is too long: 210000 tokens > 200000 maximum"), "too long", False),
        (Fault(500, "the input length exceeds the context length"), "too long", False),
        (Fault(413, "Entity too large"), "too long", False),
        (Fault(400, "Roles must alternate"), "refused", False),
    ],
)
def test_hopeless_requests_fail_at_once_with_their_cause(server, dialect, fault, cause, permanent):
    server.reply = fault
    error = draw(prepared(server.member(dialect=dialect, max_tokens=9))).error
    ours, _, theirs = str(error).partition(f" (HTTP {fault.status}): ")
    assert cause in ours
    theirs, _, advice = theirs.partition("; give the member `api_key`")
    assert (theirs, error.permanent, len(server.calls)) == (fault.message, permanent, 1)
    assert bool(advice) == (cause == "key") or dialect.startswith("ollama")


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_a_missing_key_fails_at_once(server, monkeypatch, dialect):
    monkeypatch.setenv(f"{dialect.upper()}_API_BASE", server.url)
    error = draw(prepared(Member(f"{dialect}/scripted")), 3).error
    assert error.permanent
    assert f"{dialect.upper()}_API_KEY" in str(error)
    assert not server.calls


def test_a_bad_key_is_not_tried_for_every_sample(server):
    server.reply = Fault(401)
    assert draw(prepared(server.member(dialect="anthropic", max_concurrency=2)), 20).error.permanent
    assert len(server.calls) == 2


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_server_that_is_down(dialect):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        error = draw(prepared(Member(f"{dialect}/scripted", api_base=address, retries=1)), 3).error
    assert str(error).startswith("the connection failed")
    assert address.rpartition(":")[2] in str(error)
    assert not error.permanent


def test_samples_are_kept_when_another_call_fails(server):
    server.faults = [Fault(400)]
    drawn = draw(prepared(server.member(dialect="anthropic")), 4)
    assert len(drawn.samples) == 3
    assert "scripted fault" in str(drawn.error)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_hanging_server_is_left_at_the_timeout(server, dialect):
    server.reply = HANG
    drawn = draw(prepared(server.member(dialect=dialect, timeout=0.3, max_concurrency=2)), 10)
    assert str(drawn.error) == "no reply within its timeout of 0.3 s"
    server.wait_until(lambda: server.in_flight == 0)
    assert len(server.calls) <= 2


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_retry_after_beyond_the_timeout_stops_the_member(server, dialect):
    server.faults = [Fault(429, headers={"Retry-After": "600"})]
    backend = prepared(server.member(dialect=dialect))
    for _ in range(2):
        assert "Retry-After" in str(draw(backend).error)
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": "1", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:30 GMT", "Date": "Wed, 21 Oct 2015 07:28:00 GMT"}, 30),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:30 GMT"}, 0),
        ({"Retry-After": "-3"}, 0),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "nan"}, None),
        ({}, None),
    ],
)
def test_forms_of_retry_after(headers, seconds):
    assert retry_after(headers) == seconds


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_cancelling_closes_the_requests_and_empties_the_queue(server, dialect):
    server.faults = [HANG, HANG]
    backend = prepared(server.member(dialect=dialect, max_concurrency=2))
    drawing = [background.submit(adraw(backend)) for _ in range(6)]
    server.wait_until(lambda: server.in_flight == 2)
    for future in reversed(drawing):
        future.cancel()
    server.wait_until(lambda: server.in_flight == 0)
    assert draw(backend).texts == ["reply 2.0"]


def test_a_failure_to_keep_a_sample_stops_the_other_calls(server):
    def full_disk(slot, sample):
        raise OSError("No space left on device")

    server.faults = lambda call: HANG if call.number else server.wait_until(lambda: server.in_flight == 3)
    backend = prepared(server.member(dialect="anthropic"))
    with pytest.raises(OSError, match="No space"):
        background.submit(backend.draw(QUESTION, [0, 1, 2], full_disk)).result(PATIENCE / 2)
    server.wait_until(lambda: server.in_flight == 0)


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
@pytest.mark.parametrize("source", ["api_key", "api_key_env", "environment", "headers"])
def test_an_echoed_key_is_shown_nowhere(server, monkeypatch, caplog, recwarn, capfd, dialect, source):
    key = "plum-4217/lantern"
    monkeypatch.setenv({"environment": f"{dialect.upper()}_API_KEY", "api_key_env": "MINE"}.get(source, "A"), key)
    monkeypatch.setenv(f"{dialect.upper()}_API_BASE", server.url)
    settings = {
        "api_key": {"api_key": key},
        "api_key_env": {"api_key_env": "MINE"},
        "headers": {"params": {"extra_headers": {"X-Gateway": f"Bearer {key}"}}},
    }
    server.faults = [
        Fault(400, f"temperature is unsupported for {key}"),
        Fault(200, body=f"<html>{key}".encode()),
        Fault(500, f"{key} broke it"),
        Fault(401, f"{'long ' * 57}{key}"),
    ]
    backend = prepared(server.member(dialect=dialect, retries=0, **settings.get(source, {})))
    with caplog.at_level(logging.DEBUG):
        errors = [draw(backend).error for _ in range(3)]
    assert key in str(server.calls[0].headers)
    assert "[hidden] broke it" in str(errors[1])
    assert all(error.__context__ is None and error.__cause__ is None for error in errors)
    shown = [*map(traceback.format_exception, errors), *(str(w.message) for w in recwarn), *capfd.readouterr()]
    assert "plum" not in str(shown) + caplog.text
