"""Option probabilities from logprobs, and sampling where they cannot be had."""

import json
import math
import string
import warnings
from dataclasses import replace

import pytest

from tests.members.drawing import CHOICE, draw, prepared
from tests.servers import INPUT_TOKENS, Fault, Reply
from topla_lc.errors import ToplaWarning
from topla_lc.members.api.letters import ScoredToken, option_probabilities

pytestmark = pytest.mark.filterwarnings("error::topla_lc.errors.ToplaWarning", "ignore:.*letter alone")

LETTER = Reply("B", logprobs=[{"B": 0.4, " B": 0.1, "b": 0.05, "(B": 0.05, "A": 0.2, "The": 0.1}])


def asked(server):
    return [(call.prompt, call.n, bool(call.param("logprobs"))) for call in server.calls]


def read(reply, letters="ABC"):
    """`reply` has | between tokens, and ^ before the one at which C is a rival."""
    tokens = [
        ScoredToken(text[1:], [(text[1:], math.log(0.6)), ("C", math.log(0.2))])
        if text[0] == "^"
        else ScoredToken(text, [(text, 0)])
        for text in reply.split("|")
    ]
    return option_probabilities(tokens, letters, ["red", "Vitamin C", *letters[2:]])


@pytest.mark.parametrize(
    "reply",
    [
        "^B",
        "^ b|.",
        "^(B|)",
        "**|^B|**|\n",
        "^▁B|</s>",
        "^B|.| A| fine| colour",
        "^B|)| Vitamin| C",
        "Answer|:|^ B",
        "A|nswer|:| (|^b|)",
        "A| good| guess|:| the| answer| is|^ B|.",
        "I| think| the| correct| option| is| **|^B|**| because| it| fits",
        "Option| A| fails|.| Final| answer|:|^ B",
        "<think>|The| answer| is| A|.|</think>|\n|^B",
        "\\|boxed|{|^B|}",
        '{"|answer|":| "|^B|"}',
    ],
)
def test_the_answer_letters_token_is_found(reply):
    assert read(reply) == pytest.approx((0, 0.75, 0.25))


def test_a_and_i_can_be_answers():
    assert read("^A|.") == read("The| answer| is|^ A| because| it| fits") == pytest.approx((0.75, 0, 0.25))
    assert read("^I", "ABCDEFGHI")[-1] == pytest.approx(0.75)


@pytest.mark.parametrize(
    "reply",
    [
        "^A| good| question",
        "^A|nswer",
        "^I| cannot| say",
        "^I|'m| unsure",
        "The| answer| is|^ a| colour",
        "The| answer| is|^ A| or| B",
        "^B|.| No|,| wait|:| A|.",
        "Option|^ B| is| wrong",
        "<think>|The| answer| is|^ B",
        "^Z",
        "^Answer: B",
        " ",
    ],
)
def test_a_doubtful_reply_gives_no_probabilities(reply):
    assert read(reply, "ABCDEFGHI") is None


def test_one_call_stands_for_all_k(server):
    server.reply = LETTER
    [sample] = draw(prepared(server.member()), 5, CHOICE).samples.values()
    assert sample.probs == pytest.approx((0.25, 0.75, 0))
    assert (sample.text, sample.usage.input_tokens) == ("B", INPUT_TOKENS)
    assert asked(server) == [("The letter alone.", 1, True)]
    assert server.calls[0].param("max_tokens") is None


def test_too_little_mass_on_letters_means_sampling_for_that_question(server):
    server.reply = Reply("B", logprobs=[{"B": 0.2, "Well": 0.7}])
    backend = prepared(server.member())
    assert [sample.probs for sample in draw(backend, 3, CHOICE).samples.values()] == [None] * 3
    server.reply = LETTER
    assert draw(backend, 3, CHOICE).samples[0].probs
    assert [call.n for call in server.calls] == [1, 3, 1]


def test_with_ignored_logprobs_the_letter_is_paid_for_but_is_no_sample(server):
    backend = prepared(server.member())
    with pytest.warns(ToplaWarning, match="logprobs"):
        drawn = draw(backend, 3, CHOICE)
    assert (drawn.texts, drawn.usage.input_tokens) == (["reply 1.0", "reply 1.1", "reply 1.2"], 2 * INPUT_TOKENS)
    assert len(draw(backend, 3, CHOICE).samples) == 3
    thinking = "Think, then choose."
    assert asked(server) == [("The letter alone.", 1, True), (thinking, 3, False), (thinking, 3, False)]


def certain(*tokens, **fields):
    return Reply(**{"text": "".join(tokens), "logprobs": [{token: 0.999999} for token in tokens]} | fields)


def with_hidden_reasoning():
    token = {"token": "B", "logprob": 0.0}
    choice = {"message": {"content": "B"}, "logprobs": {"content": [token | {"top_logprobs": [token]}]}}
    usage = {"prompt_tokens": 9, "completion_tokens": 65, "completion_tokens_details": {"reasoning_tokens": 64}}
    return Fault(200, body=json.dumps({"choices": [choice], "usage": usage}).encode())


@pytest.mark.parametrize(
    "reply",
    [
        certain("<think>", "Green", ".", "</think>", "B"),
        certain("Green", "</think>", "B"),
        certain("<think>", "Green", "</think>", "B", text="B"),
        certain("<|channel>", "thought", "\nGreen", "<channel|>", "B"),
        certain("B", message={"reasoning_content": "Green."}),
        certain("B", message={"reasoning": "Green."}),
        certain("B", message={"content": [{"type": "thinking", "thinking": "Green."}, {"type": "text", "text": "B"}]}),
        with_hidden_reasoning(),
    ],
)
def test_a_thinking_model_is_sampled(server, reply):
    server.reply = lambda call: "Final answer: C" if call.number else reply
    backend = prepared(server.member())
    for _ in range(2):
        assert [sample.probs for sample in draw(backend, 9, CHOICE).samples.values()] == [None] * 9
    assert [(n, logprobs) for _, n, logprobs in asked(server)] == [(1, True), (8, False), (9, False)]


@pytest.mark.parametrize("block", [("<think>", "\n\n", "</think>"), ("<|channel>", "thought", "\n", "<channel|>")])
def test_a_model_whose_thinking_is_off_gives_probabilities(server, block):
    server.reply = certain(*block, "B")
    assert draw(prepared(server.member()), 9, CHOICE).samples[0].probs == (0, 1, 0)


@pytest.mark.parametrize(
    "working", ["Leaves hold chlorophyll, which takes in red and blue light. " * 2, "叶子吸收红光。" * 6]
)
def test_a_letter_after_working_in_prose_is_one_sample(server, working):
    server.reply = certain(working, "Answer", ":", " B")
    assert [sample.probs for sample in draw(prepared(server.member()), 3, CHOICE).samples.values()] == [None] * 3
    assert [call.n for call in server.calls] == [1, 2]


@pytest.mark.parametrize(("probabilities", "notes"), [(None, 1), (True, 0), (False, 0)])
def test_asking_for_the_letter_alone_is_told_once_unless_it_was_chosen(server, probabilities, notes):
    server.reply, backend = LETTER, prepared(server.member(probabilities=probabilities))
    with warnings.catch_warnings(record=True, action="always", category=ToplaWarning) as caught:
        assert not any(draw(backend, 3, CHOICE).error for _ in range(3))
    assert sum("step-by-step" in str(warning.message) for warning in caught) == notes


def test_an_empty_reply_says_nothing_about_logprobs(server):
    server.reply = lambda call: LETTER if call.number else Reply("", "length")
    backend = prepared(server.member())
    assert draw(backend, 1, CHOICE).samples[0].finish == "length"
    assert draw(backend, 1, CHOICE).samples[0].probs


@pytest.mark.parametrize(
    "refusal",
    [
        Fault(400, "Unsupported parameter: 'logprobs' is not supported with this model."),
        Fault(403, "You are not allowed to request logprobs from this model"),
        Fault(400, "Provider returned error"),
        Fault(404, "No endpoints found that can handle the requested parameters."),
    ],
)
def test_refused_logprobs_mean_sampling_with_one_warning(server, refusal):
    server.faults = [refusal]
    backend = prepared(server.member())
    with pytest.warns(ToplaWarning, match="logprobs"):
        assert len(draw(backend, 3, CHOICE).samples) == 3
    assert len(draw(backend, 3, CHOICE).samples) == 3
    assert asked(server)[1:] == [("Think, then choose.", 3, False)] * 2


@pytest.mark.parametrize("dialect", ["anthropic", "ollama_chat"])
def test_a_provider_without_logprobs_samples_at_once(server, dialect):
    with pytest.warns(ToplaWarning, match="logprobs"):
        draw(prepared(server.member(dialect=dialect)), 2, CHOICE)
    assert asked(server) == [("Think, then choose.", 1, False)] * 2


def test_a_lower_limit_on_top_logprobs_is_met(server):
    server.reply, server.faults = LETTER, [Fault(400, "Invalid value for 'top_logprobs': must be at most 5")]
    assert draw(prepared(server.member()), 3, CHOICE).samples[0].probs
    assert [call.param("top_logprobs") for call in server.calls] == [20, 5]


def test_no_one_pass_where_it_is_unwanted_or_cannot_work(server):
    letters = tuple(string.ascii_uppercase[:21])
    many_options = replace(CHOICE, one_pass=replace(CHOICE.one_pass, options=letters, letters=letters))
    draw(prepared(server.member(probabilities=False)), 2, CHOICE)
    draw(prepared(server.member()), [1, 2], CHOICE)
    draw(prepared(server.member()), 2, many_options)
    assert asked(server) == [("Think, then choose.", 2, False)] * 3
