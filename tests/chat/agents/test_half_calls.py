"""A call that is cut, or only written as text, is neither made nor shown as the answer."""

import pytest
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from tests.chat.agents.doubles import TOOLS, ToolUser, calls, does, team
from tests.servers import Reply
from topla_lc import ChatEnsemble, RunnableEnsemble

WHOLE = '{"query": "Oslo", "limit": 25}'


class Streamer(ToolUser):
    """Streams the arguments that `act` gives, a few characters at a time."""

    streaming: bool = False

    def _stream(self, messages, stop=None, run_manager=None, **options):
        text = self.act(messages)
        for start in range(0, len(text), 4):
            piece = {"index": 0, "args": text[start : start + 4], **({} if start else {"name": "search", "id": "1"})}
            chunk = ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece]))
            if run_manager:
                run_manager.on_llm_new_token("", chunk=chunk)
            yield chunk

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages, stop, run_manager))


def because(reply, name="a"):
    result = reply.response_metadata["ensemble"]
    return result.get("tool_vote", result)["members"][name].get("unreadable_because")


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("length", [1, 9, 13, 16, len(WHOLE) - 2, len(WHOLE)])
def test_only_whole_streamed_arguments_are_called(streaming, length):
    member = Streamer(act=lambda _: WHOLE[:length], streaming=streaming)
    reply = ChatEnsemble(models=[member]).bind_tools(TOOLS).invoke("Go.")
    assert calls(reply) == [("search", {"query": "Oslo", "limit": 25})] * (length == len(WHOLE))


async def test_a_cut_call_is_asked_for_again_and_no_wrapper_hides_it():
    member = Streamer(act=lambda messages: WHOLE if len(messages) > 1 else WHOLE[:13], streaming=True)
    for wrapped in (member.with_retry(), member.with_fallbacks([member])):
        reply = await ChatEnsemble(models=[wrapped]).bind_tools(TOOLS).ainvoke("Go.")
        assert calls(reply) == [("search", {"query": "Oslo", "limit": 25})]


REPAIRED = [{"name": "search", "args": {"query": "Os"}, "id": "1"}]


@pytest.mark.parametrize(
    "message",
    [
        AIMessageChunk("", tool_call_chunks=[{"name": "search", "args": WHOLE[:13], "id": "1", "index": 0}]),
        AIMessage([{"type": "tool_use", "name": "search", "partial_json": WHOLE[:13]}], tool_calls=REPAIRED),
        AIMessage([{"type": "function_call", "name": "search", "arguments": WHOLE[:13]}], tool_calls=REPAIRED),
        AIMessage("", additional_kwargs={"tool_calls": [{"function": {"arguments": WHOLE[:13]}}]}, tool_calls=REPAIRED),
    ],
)
def test_a_cut_that_only_the_message_shows(message):
    whole = AIMessage("", tool_calls=[{"name": "search", "args": {"query": "Oslo"}, "id": "1"}])
    assert RunnableEnsemble([lambda _: message, lambda _: whole]).invoke("Go.") is whole


MARKUP = [
    '<tool_call>\n{"name": "search", "arguments": {"query": "lamps"}}\n</tool_call>',
    'Let me look. <tool_call>{"name": "search", "argu',
    '<think>Hm.</think><tool_call>{"name": "made_up"}</tool_call>',
    "```xml\n<tool_call>\n<function=search>\n<parameter=query>lamps</parameter>\n</function>\n</tool_call>\n```",
    '<function=search>{"query": "lamps"}</function>',
    '[TOOL_CALLS]search[ARGS]{"query": "lamps"}',
    '<|python_tag|>search.call(query="lamps")',
    '<|tool_call>call:search{query:<|"|>lamps<|"|>}<tool_call|>',
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>search<｜tool▁sep｜>{}",
    'I will check.\n<function_calls>\n<invoke name="search">',
    'commentary to=functions.search json{"query": "lamps"}',
    '{"name": "search", "parameters": {"query": "lamps"}}',
]


@pytest.mark.parametrize("text", MARKUP)
@pytest.mark.parametrize("choice", ["auto", "none"])
def test_a_call_in_the_text_casts_no_vote(text, choice):
    reply = team(text, text, "Which lamps?").bind_tools(TOOLS, tool_choice=choice).invoke("Go.")
    assert (reply.content, calls(reply), because(reply)) == ("Which lamps?", [], {"call_in_text": 1})
    alone = team(text).bind_tools(TOOLS, tool_choice=choice).invoke("Go.")
    assert alone.response_metadata["ensemble"]["status"] == "undecided"


def test_a_member_is_told_of_its_markup(server):
    mended = Reply(f"Looking. {MARKUP[0]}", calls=[("search", {"query": "lamps"})])
    server.reply = lambda call: mended if "written as text" in call.prompt else MARKUP[0]
    reply = ChatEnsemble(models=[server.member()]).bind_tools(TOOLS).invoke("Go.")
    assert (reply.content, calls(reply)) == ("Looking.", [("search", {"query": "lamps"})])


@pytest.mark.parametrize(
    "text",
    [
        "Qwen wraps a search in `<tool_call>` and `</tool_call>`.",
        "It writes a <tool_call> tag before each search.",
        'The format is <tool_call>{"name": "f"}</tool_call>, on a line of its own.',
        '{"name": "search", "age": 3}',
    ],
)
def test_words_about_markup_are_words(text):
    reply = ChatEnsemble(models=[does(text, "a")]).bind_tools(TOOLS).invoke("How?")
    assert (reply.content, because(reply)) == (text, {})
