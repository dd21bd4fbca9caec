from hypothesis import given
from hypothesis import strategies as st

from topla_lc.local.core.assistant import AssistantPrompt
from topla_lc.local.core.row import copy_ahead
from topla_lc.local.reply_text import ReplyText

LETTERS = "ab é日🙂"


@given(st.text(LETTERS, max_size=20), st.text(LETTERS, min_size=1, max_size=3), st.integers(1, 5))
def test_what_is_shown_is_always_a_start_of_the_text_before_the_stop(text: str, stop: str, size: int) -> None:
    reply, data, expected = ReplyText([stop], False), text.encode(), text.partition(stop)[0]
    for start in range(0, len(data), size):
        reply.add(data[start : start + size], last=start + size >= len(data))
        assert expected.startswith(reply.shown)
        if reply.stopped:
            break
    assert (reply.shown, reply.stopped) == (expected, stop in text)


def test_only_what_could_become_a_stop_is_held_back() -> None:
    reply = ReplyText(["END", "\n\n"], True)
    shown = []
    for piece in (b" an", b" E", b"N", b"T\n", b"\xe6\x97"):
        reply.add(piece)
        shown.append(reply.shown)
    reply.add(b"", last=True)
    assert [*shown, reply.shown] == ["an", "an ", "an ", "an ENT", "an ENT", "an ENT\n\ufffd"]


def test_an_assistant_sees_the_reply_spaced_as_its_own_template_would() -> None:
    assert AssistantPrompt.beside("assistant\n", "Assistant:").followed_by("Paris") == "Assistant: Paris"
    assert AssistantPrompt.beside("assistant\n", "Assistant:").followed_by("") == "Assistant:"
    assert AssistantPrompt.beside("[reply]", "assistant\n").followed_by(" Paris") == "assistant\nParis"
    assert AssistantPrompt.beside("A:", "A:").followed_by(" Paris") == "A: Paris"


def test_guesses_follow_the_longest_match_while_they_are_likely() -> None:
    text = [1, 2, 3, 4, 5, 9, 2, 7, 1, 2]
    assert copy_ahead(text, 0.35) == [3, 4]
    assert copy_ahead(text, 0.9) == copy_ahead([1, 2, 3], 0) == []
