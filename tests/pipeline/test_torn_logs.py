"""A crash costs a log only the decision that was being written."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import Scripted, says
from topla_lc import ChatEnsemble, ToplaWarning, UsageError

QUESTIONS = ['Größe {"id": 1} 😀?', "第二?", "Third?"]


def questions_in(records):
    """As a member is asked them."""
    echo = ChatEnsemble(models=[Scripted(reply=str, name="echo")])
    return [one["answer"] for one in echo.predict(records, progress=False)]


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """With their characters unescaped, as a tool that filters a log writes them."""
    log = tmp_path_factory.mktemp("logs") / "log.jsonl"
    for question in QUESTIONS:
        ChatEnsemble(models=[says("4")], log=log).invoke(question)
    return [json.dumps(json.loads(line), ensure_ascii=False).encode() + b"\n" for line in log.read_bytes().splitlines()]


@given(st.integers(0, 2), st.integers(1, 160) | st.integers(1, 2000), st.sampled_from([b"", b"\n", b"\0" * 9]))
def test_every_whole_decision_is_read(tmp_path_factory, lines, torn, length, filling):
    left = lines[torn][: min(length, len(lines[torn]) - 2)] + filling
    (log := tmp_path_factory.getbasetemp() / "torn.jsonl").write_bytes(
        b"".join([*lines[:torn], left, *lines[torn + 1 :]])
    )
    with pytest.warns(ToplaWarning, match=f"line {torn + 1} of .* is torn"):
        assert questions_in(log) == QUESTIONS[:torn] + QUESTIONS[torn + 1 :]


def test_a_decision_that_lacks_only_its_line_break_is_whole(tmp_path, lines):
    (log := tmp_path / "log.jsonl").write_bytes(b"".join(lines).replace(b"\n", b""))
    with pytest.warns(ToplaWarning, match="torn"):
        assert questions_in(log) == QUESTIONS


def test_the_next_decision_starts_a_line_of_its_own(tmp_path, lines):
    (log := tmp_path / "log.jsonl").write_bytes(lines[0][:50])
    (llm := ChatEnsemble(models=[says("4")], log=log)).invoke("Next?")
    assert json.loads(log.read_bytes().splitlines()[1])["question"] == "Next?"
    with pytest.warns(ToplaWarning, match="torn"):
        assert [one["answer"] for one in llm.predict(log, progress=False)] == ["4"]


def test_other_files_and_other_encodings_are_still_refused(tmp_path, lines):
    for content, message in (
        (b'{"id": 1, "question": "a"}\n{"id": 2, "quest\n{"id": 3, "question": "c"}\n', "line 2: not valid JSON"),
        (lines[0][:50], "line 1: not valid JSON"),
        (lines[2] + lines[0].decode().encode("cp1252", "replace"), "line 2: this is not UTF-8"),
        (b"".join(lines).decode().encode("utf-16"), "line 1: this is not UTF-8"),
    ):
        (tmp_path / "rows.jsonl").write_bytes(content)
        with pytest.raises(UsageError, match=message):
            questions_in(tmp_path / "rows.jsonl")
