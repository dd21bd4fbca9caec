"""Reasoning in the formats of Gemma, gpt-oss, Command and Granite reaches neither a vote nor an output parser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser

from tests.support import says
from tests.tasks.reading import Number, Short, answer_in, reading_of, visible_in
from topla_lc import ChatEnsemble

ANALYSIS = "<|channel|>analysis<|message|>THOUGHT<|end|><|start|>assistant"
FORMATS = [
    "<|channel>thought\nTHOUGHT<channel|>REPLY",
    "<|channel>thought\nTHOUGHT\n<channel|>REPLY<turn|>",
    "THOUGHT<channel|>REPLY",
    "analysisTHOUGHTassistantfinalREPLY",
    "analysisTHOUGHTassistantcommentaryTHOUGHTassistantfinalREPLY",
    f"{ANALYSIS}<|channel|>final<|message|>REPLY<|return|>",
    f"<|start|>assistant{ANALYSIS}<|channel|>final <|constrain|>json<|message|>REPLY",
    "<|channel|>commentary<|message|>THOUGHT<|end|><|start|>assistant<|channel|>final<|message|>REPLY",
    "<|START_THINKING|>THOUGHT<|END_THINKING|><|START_RESPONSE|>REPLY<|END_RESPONSE|>",
    "<|begin_of_thought|>THOUGHT<|end_of_thought|>\n<|begin_of_solution|>REPLY<|end_of_solution|>",
    "<think>THOUGHT</think><response>REPLY</response>",
]
prose = st.text("abcWXY 019.,:\n{}é", max_size=30)


def written(form, thought, reply):
    return form.replace("THOUGHT", thought).replace("REPLY", reply)


@given(st.sampled_from(FORMATS), prose, prose)
def test_only_the_reply_is_visible(form, thought, reply):
    assert visible_in(written(form, thought, reply)) == reply.strip()


@pytest.mark.parametrize("form", FORMATS)
def test_votes_and_parsers_see_only_the_reply(form):
    assert answer_in(Number(), written(form, "Try it. The answer is 3", "26")) == "26"
    llm = ChatEnsemble(models=[says(written(form, 'Maybe {"qty": 1}', '{"qty": 2}'))])
    assert (llm | JsonOutputParser()).invoke("How many?") == {"qty": 2}
    assert "".join((llm | StrOutputParser()).stream("How many?")) == '{"qty": 2}'


@pytest.mark.parametrize(
    "reply", ["<|channel>thought\nThe answer is 3.\n", "analysisWe need a sum. The answer is 3.\n", ANALYSIS]
)
def test_reasoning_that_never_ends_casts_no_vote(reply):
    assert reading_of(Number(), reply) == (None, "cut_off")


@pytest.mark.parametrize(
    "reply",
    [
        "analysis of variance",
        "analysisId",
        "Gemma ends it with `<channel|>` there.",
        "<response>Lima</response>",
    ],
)
def test_what_only_looks_like_a_channel_stays(reply):
    assert visible_in(reply) == reply


def test_response_tags_are_no_part_of_an_answer_but_xml_keeps_its_root():
    assert Short().read("<response>Lima</response>") == "Lima"
    assert visible_in("<think>a</think><response><ok/></response>") == "<response><ok/></response>"
