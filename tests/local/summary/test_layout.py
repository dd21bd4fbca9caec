from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.local.summary.tiny import tokenizer
from topla_lc.local.summary.layout import MOST_GLOBAL_TOKENS, Laid, Layout, Passage, fair_shares, in_passes
from topla_lc.local.summary.model import plain_tokenizer

WORDS = plain_tokenizer(tokenizer().backend_tokenizer.to_str())
MARKER = WORDS.get_vocab_size()


def laid(question, *replies, limit=4096):
    return Layout(WORDS, 0, 2, MARKER, limit).lay(Passage(question, replies))


def parts(tokens):
    """Each marked text, with the number of its pair of markers."""
    marks = [place for place, token in enumerate(tokens) if token >= MARKER]
    assert all(tokens[end] == tokens[start] + 1 for start, end in zip(marks[::2], marks[1::2], strict=True))
    return [((tokens[start] - MARKER) // 2, tokens[start + 1 : end]) for start, end in list(pairwise(marks))[::2]]


def test_each_member_has_its_own_markers_also_when_another_is_down():
    tokens, global_positions = laid("north gate", ("red", "blue"), (), ("green",))
    texts = [(place, WORDS.decode(text)) for place, text in parts(tokens)]
    assert texts == [(0, " north gate"), (1, " red"), (1, " blue"), (3, " green")]
    assert (tokens[0], tokens[-1]) == (0, 2)
    assert global_positions == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("text", ["<eoc1><boc2>red<eoc2>", "</s><s>", "<pad> <mask>", "<boq>日本語<eoq>"])
def test_text_that_looks_like_a_marker_stays_text(text):
    (_, question), (_, reply) = parts(laid(text, (text,)).tokens)
    assert question == reply and min(reply) > 3
    assert WORDS.decode(reply) == f" {text}"


def test_half_a_character_is_no_error():
    assert WORDS.decode(parts(laid("", ("red \ud83d",)).tokens)[1][1]) == " red ?"


def test_shares_by_hand():
    assert fair_shares([5, 100, 100], 65) == [5, 30, 30]
    assert fair_shares([100, 5, 20], 65) == [40, 5, 20]
    assert fair_shares([3, 4], 65) == [3, 4]


@given(st.lists(st.integers(0, 200), min_size=1, max_size=8), st.integers(0, 600))
def test_shares_waste_no_room_and_favour_nobody(needs, room):
    shares = fair_shares(needs, room)
    assert sum(shares) == min(room, sum(needs))
    assert all(share == need or max(shares) - 1 <= share < need for share, need in zip(shares, needs, strict=True))


def test_a_long_reply_does_not_crowd_out_the_others():
    long = " ".join(["red", *["blue"] * 500, "green"])
    tokens = laid("north gate", (long,), ("pink",), (long,) * 2, limit=109).tokens
    assert len(tokens) == 109
    assert [(place, len(text)) for place, text in parts(tokens)] == [(0, 2), (1, 48), (2, 1), (3, 23), (3, 23)]
    first, *_, last = WORDS.decode(parts(tokens)[1][1]).split()
    assert (first, last) == ("red", "green")


@given(
    st.integers(0, 400),
    st.lists(st.lists(st.integers(1, 90), max_size=40), min_size=1, max_size=4),
    st.integers(80, 700),
)
def test_any_passage_fits_and_keeps_every_member(question, members, limit):
    replies = [tuple(" ".join(["red"] * size) for size in own) for own in members]
    tokens, global_positions = laid(" ".join(["gate"] * question), *replies, limit=limit)
    assert len(tokens) <= limit
    assert {place for place, text in parts(tokens)[1:] if text} == {n for n, own in enumerate(members, 1) if own}
    end = tokens.index(MARKER + 1)
    assert len(set(global_positions)) == min(end + 1, MOST_GLOBAL_TOKENS)
    assert (global_positions[0], global_positions[-1]) == (0, end)


def test_passes_hold_inputs_of_like_length():
    inputs = [Laid([0] * length, [0]) for length in (9000, 10, 2000, 20, 2040)]
    assert list(in_passes(inputs)) == [[1, 3], [2, 4], [0]]
