"""A member's own system text and prompt."""

import json
import subprocess
import sys
import threading
from functools import partial

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

from tests.chat.agents.doubles import TOOLS, calls, does
from tests.local.core import tiny
from tests.servers import PATIENCE, Reply
from tests.support import decision, read_jsonl, says, write_jsonl
from topla_lc import ChatEnsemble, Member, RunnableEnsemble, ToplaWarning, UsageError
from topla_lc._util import digest
from topla_lc.local.loading import load_model
from topla_lc.members.identity import member_digest

SHOT = [("system", "Be {{brief}}."), ("human", "1 + 1?"), ("ai", "2"), ("placeholder", "{messages}")]
TURNS = [("system", "Be {brief}.\n\nSpeak Welsh."), ("human", "1 + 1?"), ("ai", "2"), ("human", "2 + 2?")]
ASKED = [("system", "Speak Welsh."), ("human", "2 + 2?")]
ROWS = [{"question": f"Repeat {n}", "gold": str(n)} for n in range(3)]


def with_shot(messages):
    return [SystemMessage("Be {brief}."), messages[0], HumanMessage("1 + 1?"), ("ai", "2"), *messages[1:]]


def opening_with(text):
    return lambda messages: [SystemMessage(text), *messages]


def sent_to(model):
    return [(message.type, message.content) for message in model.prompts[-1][0]]


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "ollama_chat"])
def test_the_members_text_opens_the_one_system_message(server, dialect):
    models = [server.member("own", dialect, system="Be strict."), server.member("plain", dialect)]
    ChatEnsemble(models=models).invoke(ASKED)
    assert {call.model: call.prompt for call in server.calls} == {
        "own": "Be strict.\n\nSpeak Welsh.\n2 + 2?",
        "plain": "Speak Welsh.\n2 + 2?",
    }


def test_a_system_message_keeps_its_cache_mark(server):
    marked = {"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}
    llm = ChatEnsemble(models=[server.member("m", "anthropic", system="Be strict.")])
    llm.invoke([SystemMessage([marked]), HumanMessage("q")])
    assert server.calls[0].body["system"] == [{"type": "text", "text": "Be strict."}, marked]


async def with_shot_later(messages):
    return with_shot(messages)


@pytest.mark.parametrize("prompt", [with_shot, with_shot_later, RunnableLambda(with_shot)])
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_function_rewrites_the_conversation(prompt, asynchronous):
    model = says("4")
    llm = ChatEnsemble(models=[Member(model, prompt=prompt)])
    await llm.ainvoke(ASKED) if asynchronous else llm.invoke(ASKED)
    assert sent_to(model) == TURNS


@pytest.mark.parametrize(
    "prompt",
    [
        ChatPromptTemplate([("system", "Be {how}."), ("placeholder", "{messages}")]).partial(how="brief"),
        ChatPromptTemplate([SystemMessage("Be brief."), MessagesPlaceholder("history")]),
        ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{chat}")]).with_config(tags=["x"])
        | (lambda v: v),
        [["system", "Be brief."], ["placeholder", "{messages}"]],
    ],
)
def test_a_template_gets_the_conversation_in_its_placeholder(prompt):
    model = says("4")
    ChatEnsemble(models=[Member(model, system="Add.", prompt=prompt)]).invoke(ASKED)
    assert sent_to(model) == [("system", "Add.\n\nBe brief.\n\nSpeak Welsh."), ("human", "2 + 2?")]


def test_a_prompt_sees_the_instruction_and_cannot_change_what_others_get():
    def shout(messages):
        messages[-1].content = messages[-1].content.upper()
        return messages[-1].content

    loud, plain = says("4"), says("4")
    ChatEnsemble(models=[Member(loud, prompt=shout), plain], task="number").invoke("Two and two?")
    [(_, asked)] = sent_to(plain)
    assert "Final answer" in asked and sent_to(loud) == [("human", asked.upper())]


@pytest.mark.parametrize(
    ("prompt", "cause"), [(lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: [], "no messages"), (lambda _: 7, "int")]
)
def test_a_failing_prompt_costs_only_its_own_member(prompt, cause):
    llm = ChatEnsemble(models=[Member(says("5"), name="own", prompt=prompt), says("4")])
    with pytest.warns(ToplaWarning, match=f"own failed.*its prompt failed.*{cause}"):
        assert llm.invoke("q").content == "4"


def test_a_prompt_that_hangs_ends_at_the_members_timeout():
    release = threading.Event()
    slow = Member(says("5"), name="own", prompt=lambda _: release.wait(PATIENCE), timeout=0.05)
    with pytest.warns(ToplaWarning, match="its prompt failed: TimeoutError"):
        assert ChatEnsemble(models=[slow, says("4")]).invoke("q").content == "4"
    release.set()


class Total(BaseModel):
    total: int


def test_it_holds_with_tools_and_for_a_member_that_gets_the_schema_in_words(server):
    server.reply = lambda call: Reply('{"total": 4}', calls=[("clock", {})] if "clock" in str(call.body) else ())
    own = does([("clock", {})])
    llm = ChatEnsemble(models=[server.member(system="Be strict."), Member(own, system="Be kind.")])
    assert calls(llm.bind_tools(TOOLS).invoke("When?")) == [("clock", {})]
    assert (server.calls[0].prompt, own.seen[0]["messages"][0].content) == ("Be strict.\nWhen?", "Be kind.")
    toolless = says('{"total": 4}')
    llm = ChatEnsemble(models=[Member(toolless, system="Be kind.")]).with_structured_output(Total)
    assert llm.invoke("2 + 2?") == Total(total=4)
    assert sent_to(toolless)[0] == ("system", "Be kind.") and "JSON Schema" in sent_to(toolless)[1][1]


def test_it_holds_when_options_are_scored_by_their_letter(server):
    server.reply = Reply("B", logprobs=[{"B": 0.75, "A": 0.25}])
    llm = ChatEnsemble(models=[server.member(system="Be strict.")], task="choice", choices=["red", "green"])
    assert decision(llm.invoke("Grass?"))["confidence"] == pytest.approx(0.75)
    assert [call.prompt[:17] for call in server.calls] == ["Be strict.\nGrass?"]


@pytest.mark.parametrize("task", [{}, {"task": "choice", "choices": ["loaves", "seals"]}])
def test_a_local_model_reads_it(tmp_path, task):
    loaded, read = load_model(tiny.save_model(tmp_path, "gpt2", tiny.byte_level(300, template=tiny.CHAT))), []

    def note(_, arguments, inputs):
        read.append(loaded.tokenizer.decode(inputs["input_ids"][0]))

    with loaded.model.register_forward_pre_hook(note, with_kwargs=True):
        ChatEnsemble(models=[Member(f"hf:{tmp_path}", system="Be strict.")], max_tokens=2, **task).invoke("What?")
    assert read[0].startswith("<s>system\nBe strict.</s>\n<s>user\n")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"system": " "}, "system must be text"),
        ({"prompt": "Be strict."}, "text is a `system`"),
        ({"prompt": [["wizard", "Hi"]]}, "pairs"),
        ({"prompt": ChatPromptTemplate([("human", "{question}")])}, "one place for the conversation"),
        ({"prompt": [("system", "{tone}"), ("placeholder", "{messages}")]}, "give 'tone' with `partial`"),
    ],
)
def test_a_wrong_prompt_is_refused_at_once(settings, message):
    with pytest.raises(UsageError, match=message):
        Member("openai/m", **settings)


def test_members_that_get_no_messages_refuse_it():
    with pytest.raises(UsageError, match="a recording cannot"):
        Member("recording:r.jsonl#m", system="Be strict.")
    with pytest.raises(UsageError, match="chain the prompt before"):
        RunnableEnsemble([Member(says("4"), system="Be strict.")])


def test_one_model_under_three_prompts_is_a_pool_whose_names_do_not_depend_on_order():
    pool = [Member("openai/m", system="A"), Member("openai/m", prompt=SHOT), Member("openai/m", prompt=with_shot)]
    names = ChatEnsemble(models=[*pool, "openai/m"]).team
    assert (len(set(names)), names[-1]) == (4, "openai/m") and names[0].startswith("openai/m@")
    assert ChatEnsemble(models=["openai/m", *pool[::-1]]).team == names[::-1]


def test_a_member_without_them_keeps_its_released_digest():
    shape = dict.fromkeys(("temperature", "max_tokens", "seed", "api_base", "params"))
    assert member_digest(Member("openai/m", name="m")) == digest(shape | {"name": "m", "model": "openai/m"}, None)


def test_samples_are_reused_until_the_prompt_is_edited(server, tmp_path):
    def paid_for(**own):
        before = len(server.calls)
        llm = ChatEnsemble(models=[server.member(**own)], task="number")
        list(llm.predict(ROWS, samples=tmp_path / "kept.db", progress=False))
        return len(server.calls) - before

    def edits():
        yield from ({}, {"system": "A"}, {"system": "B"}, {"prompt": SHOT}, {"prompt": SHOT[1:]})
        yield from ({"prompt": opening_with("A")}, {"prompt": opening_with("B")})

    assert [paid_for(**own) for own in edits()] == [3] * 7
    assert [paid_for(**own) for own in edits()] == [0] * 7


PROGRAM = """
from functools import cache, partial
from pydantic import BaseModel, Field
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
RULES, WORDS = "global", {"x", "y", "z"}
class Shape(BaseModel):
    total: int = Field(description="described")
@cache
def rules():
    return RULES + str(Shape.model_json_schema())
def helper(messages, tone="default"):
    return [("system", rules() + tone + "constant" + min(WORDS)), *messages]
class Prompter:
    ending = "attribute"
    def __init__(self, text):
        self.text, self.lock = text, __import__("threading").Lock()
    def __call__(self, messages):
        return [*helper(messages), self.text + self.ending + "method"]
template = ChatPromptTemplate([("system", "template {x}"), ("placeholder", "{messages}")]).partial(x="filled")
prompt = template | RunnableLambda(partial(lambda value, step: step(value.messages[1:]), step=Prompter("field")))
"""


def name_with(prompt):
    return ChatEnsemble(models=[Member("openai/m", prompt=prompt)]).team[0]


def name_for(program):
    names = {"__name__": "__main__"}
    exec(program, names)
    before = name_with(names["prompt"])
    names["prompt"].invoke({"messages": [AIMessage("a")]})
    assert name_with(names["prompt"]) == before
    return before


def test_any_edit_to_code_or_its_values_changes_the_members_name():
    words = (
        "global",
        "described",
        "default",
        "constant",
        "attribute",
        "method",
        "field",
        "filled",
        "template {x}",
        "z",
    )
    edited = [PROGRAM.replace(f'"{word}"', f'"new {word}"') for word in words] + [PROGRAM.replace("min(", "max(")]
    assert len(set(map(name_for, [PROGRAM, *edited]))) == len(edited) + 1
    assert name_for(f"# A comment.\n{PROGRAM}") == name_for(PROGRAM)
    assert name_with(partial(max, 1)) != name_with(partial(min, 1))


def test_that_name_is_the_same_in_another_process():
    naming = "print(ChatEnsemble(models=[Member('openai/m', prompt=prompt)]).team[0])"
    program = f"{PROGRAM}\nfrom topla_lc import ChatEnsemble, Member\n{naming}"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == name_for(PROGRAM)


def test_text_and_plain_templates_are_saved(server, tmp_path):
    template = ChatPromptTemplate([SystemMessage("Be {brief}."), *SHOT[1:3], MessagesPlaceholder("history")])
    llm = ChatEnsemble(models=[server.member("a", system="Be strict."), server.member("b", prompt=template)])
    llm.save(tmp_path)
    llm.invoke(ASKED)
    ChatEnsemble.load(tmp_path, {"a": server.member("a", api_key="key")}).invoke(ASKED)
    prompts = sorted(call.prompt for call in server.calls)
    assert (
        prompts[::2]
        == prompts[1::2]
        == [
            "Be strict.\n\nSpeak Welsh.\n2 + 2?",
            "Be {brief}.\n1 + 1?\n2\nSpeak Welsh.\n2 + 2?",
        ]
    )


@pytest.mark.parametrize(
    "prompt", [opening_with("sk-secret"), ChatPromptTemplate([("system", "{x}"), SHOT[-1]]).partial(x="sk-secret")]
)
def test_code_is_not_saved_and_must_be_given_again(server, tmp_path, prompt):
    ChatEnsemble(models=[server.member("a", system="Add.", prompt=prompt)]).save(tmp_path)
    assert "sk-secret" not in (tmp_path / "ensemble.json").read_text()
    for given in ({}, {"a": Member("openai/a", api_key="key")}, {"a": "openai/other"}):
        with pytest.raises(UsageError, match=r"prompt of a .* pass members=\{'a': Member\('openai/\w+', prompt=...\)"):
            ChatEnsemble.load(tmp_path, given)
    ChatEnsemble.load(tmp_path, {"a": Member("openai/a", prompt=prompt)}).invoke("q")
    assert server.calls[0].prompt == "Add.\n\nsk-secret\nq"


def test_an_object_that_is_given_again_keeps_its_saved_system(tmp_path):
    ChatEnsemble(models=[Member(says("4"), name="a", system="Add.")]).save(tmp_path)
    ChatEnsemble.load(tmp_path, {"a": (model := says("4"))}).invoke("q")
    assert sent_to(model) == [("system", "Add."), ("human", "q")]


def test_records_of_a_prompt_that_is_code_are_replayed_but_never_asked_without_it(server, tmp_path):
    llm = ChatEnsemble(models=[server.member(prompt=opening_with("A"))], task="number")
    llm.collect(ROWS, records := tmp_path / "records.jsonl", progress=False)
    recorded = ChatEnsemble.from_records(records, task="number")
    assert len(list(recorded.predict(records, progress=False))) == len(server.calls) == 3
    with pytest.raises(UsageError, match="is code"):
        recorded.invoke("q")


def test_a_pool_file_of_prompts_is_collected_fitted_and_used(server, tmp_path, topla):
    def pool(strict):
        tables = f'[[members]]\nsystem = "{strict}"\nname = "strict"\n[[members]]\nprompt = {json.dumps(SHOT)}\n'
        (path := tmp_path / "pool.toml").write_text(f'model = "openai/m"\napi_base = "{server.api_base}"\n{tables}')
        return "--pool", path

    server.reply = lambda call: call.prompt.split("Repeat ")[1].split()[0]
    questions = write_jsonl(tmp_path / "q.jsonl", [{"question": f"Repeat {n}", "gold": n} for n in range(30)])
    records, fitted = tmp_path / "records.jsonl", tmp_path / "fitted"
    topla("collect", questions, *pool("Be strict."), "--task", "number", "--out", records)
    fit = ("fit", records, "--task", "number", "--method", "vote", "--out", fitted)
    assert "strict was recorded with system Be strict." in topla.refuses(*fit, *pool("Be lax."))
    topla(*fit, *pool("Be strict."))
    assert len(server.calls) == 60
    new = write_jsonl(tmp_path / "new.jsonl", [{"question": "Repeat 99"}])
    assert read_jsonl(topla("predict", fitted, new, *pool("Be strict.")))[0]["answer"] == "99"
    assert sorted(call.prompt[:10] for call in server.calls[60:]) == ["Be strict.", "Be {brief}"]
