"""An ensemble that was fitted with the summary method, in use."""

import json
import pickle
import signal
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from tests.local.summary.tiny import COLOURS, MEMBERS, gate_records, live_members, pool
from tests.servers import HANG, ScriptedServer
from tests.support import decision, read_jsonl, write_jsonl
from topla_lc import ChatEnsemble, Member, ToplaWarning, UsageError
from topla_lc.local.summary.model import Led

UNSEEN = gate_records(60, start=5000)
QUESTION, GOLD = UNSEEN[0]["question"], UNSEEN[0]["gold"]


def test_a_tiny_led_learns_whose_reply_the_question_needs(fitted):
    report = fitted.evaluate(UNSEEN, progress=False)
    assert report["ensemble"]["exact_match"] > 0.9
    # Half of its words are right where a member has the right colour: F1 0.4 on half the rows at best.
    assert max(line["f1"] for line in (*report["members"].values(), report["vote"])) == pytest.approx(0.2)
    assert report["uncertainty"]["calibration_error"] < 0.1


@pytest.mark.parametrize(("limits", "kept"), [({}, 2), ({"max_models": 1}, 1), ({"min_models": 4}, 4)])
def test_the_fit_says_whom_pruning_left_out_and_how_to_keep_them(base, limits, kept):
    said = {"a": "red sky", "b": "blue sea", "c": "red sky", "d": "red sky"}
    outputs = {name: {"samples": [text]} for name, text in said.items()}
    rows = [{"question": f"q{number}", "gold": "red sea", "outputs": outputs} for number in range(40)]
    llm = ChatEnsemble(models=[Member(f"openai/{name}", name=name) for name in said], task="text")
    report = llm.fit(rows, method="summary", base_model=base, epochs=1, progress=False, **limits).report
    notes, dropped = " ".join(report["notes"]), [name for name in said if name not in report["team"]]
    assert len(report["team"]) == kept
    assert (f"left out {', '.join(dropped)} without" in notes) == ("--min-models 4" in notes) == (kept < 4)
    assert ("lift --max-models" in notes) == ("max_models" in limits)


def test_the_score_is_of_generated_text_that_never_saw_the_gold(fitted):
    wrong = [row | {"gold": "gate"} for row in UNSEEN]
    assert fitted.evaluate(wrong, progress=False)["ensemble"]["f1"] == 0
    assert fitted.evaluate([*gate_records(700), *UNSEEN], progress=False)["rows"] == 140 + 60


def test_the_reply_is_the_fusers(fitted):
    reply = fitted.invoke(QUESTION)
    assert reply.content == decision(reply)["answer"] == GOLD
    assert decision(reply)["fuser"] == {
        "name": "TOPLA-Summary",
        "status": "fused",
        "error": None,
        "calls": 0,
        "cost": 0,
    }
    assert decision(reply)["calls"] == 3 and decision(reply)["confidence"] > 0.8
    assert fitted.invoke(QUESTION, stop=["paint"]).content == GOLD.split()[0]
    questions = [row["question"] for row in UNSEEN[:8]]
    assert [one.content for one in fitted.batch(questions)] == [fitted.invoke(one).content for one in questions]


def check_stream(chunks):
    assert [chunk.content for chunk in chunks] == [GOLD.split()[0], " paint", ""]
    assert ["ensemble" in chunk.response_metadata for chunk in chunks] == [False, False, True]
    assert len({chunk.id for chunk in chunks}) == 1


def test_it_streams_token_by_token_with_its_members_in_the_trace(fitted):
    tracer = RunCollectorCallbackHandler()
    check_stream(list(fitted.stream(QUESTION, {"callbacks": [tracer]})))
    (run,) = tracer.traced_runs
    assert tuple(child.name for child in run.child_runs) == MEMBERS
    assert run.outputs["generations"][0][0]["text"] == GOLD


async def test_it_streams_in_async_code(fitted):
    check_stream([chunk async for chunk in fitted.astream(QUESTION)])
    assert (await fitted.ainvoke(QUESTION)).content == GOLD


def test_it_streams_in_an_agent(fitted):
    stream = create_agent(fitted, []).stream({"messages": [("user", QUESTION)]}, stream_mode="messages")
    assert [chunk.content for chunk, _ in stream if chunk.content] == [GOLD.split()[0], " paint"]


def test_as_a_member_it_streams_nothing_of_its_own(fitted):
    assert [chunk.content for chunk in ChatEnsemble(models=[fitted]).stream(QUESTION)] == [GOLD]


def test_a_text_that_may_be_withheld_is_not_streamed(fitted):
    (chunk,) = fitted.with_abstention(min_confidence=1.0).stream(QUESTION)
    assert chunk.content.startswith("Undecided") and decision(chunk)["answer"] is None


@pytest.mark.parametrize("tokens", [0, 1])
def test_if_it_fails_the_central_reply_is_given_and_marked(fitted, monkeypatch, tmp_path, tokens):
    fitted.save(tmp_path)
    fitted = ChatEnsemble.load(tmp_path, live_members())  # An ensemble warns only once.
    greedy = Led.greedy

    def failing(*arguments):
        yield from list(greedy(*arguments))[:tokens]
        raise RuntimeError("out of memory")

    monkeypatch.setattr(Led, "greedy", failing)
    central = pool().invoke(QUESTION)
    with pytest.warns(ToplaWarning, match="TOPLA-Summary failed.*out of memory"):
        reply = fitted.invoke(QUESTION)
    assert (reply.content, decision(reply)["confidence"]) == (central.content, decision(central)["confidence"])
    assert (decision(reply)["fuser"]["status"], decision(reply)["fuser"]["error"]) == ("failed", "out of memory")
    streamed = "".join(chunk.content for chunk in fitted.stream(QUESTION))
    assert streamed == f"{GOLD.split()[0]}\n\n" * tokens + central.content
    assert fitted.evaluate(UNSEEN, progress=False)["fuser"]["failed"] == 60
    assert fitted.invoke(QUESTION, stream=True).content == central.content
    assert "the fuser failed" in decision(fitted.with_abstention(min_confidence=0.1).invoke(QUESTION))["reason"]


def test_a_text_that_runs_on_is_a_failure(fitted, monkeypatch):
    greedy = Led.greedy
    monkeypatch.setattr(Led, "greedy", lambda led, inputs, most_tokens: greedy(led, inputs, 1))
    assert "ran on" in fitted.evaluate(UNSEEN, progress=False)["fuser"]["first_error"]


def test_a_stream_and_a_call_share_their_cache_entry(fitted):
    cached = fitted.model_copy(update={"cache": InMemoryCache()})
    assert "".join(chunk.content for chunk in cached.stream(QUESTION)) == cached.invoke(QUESTION).content == GOLD
    assert len(cached.cache._cache) == 1


def test_ctrl_c_in_a_stream_stops_the_members(fitted, tmp_path, request):
    # A shell's background job starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    fitted.save(tmp_path)
    with ScriptedServer(HANG) as server:
        llm = ChatEnsemble.load(tmp_path, {name: server.member(name) for name in MEMBERS})

        def interrupt():
            server.wait_until(lambda: server.in_flight == 3)
            signal.pthread_kill(caller, signal.SIGINT)

        caller = threading.get_ident()
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            list(llm.stream(QUESTION))
        server.wait_until(lambda: server.in_flight == 0)
        assert len(server.calls) == 3


def test_it_does_without_a_member_that_it_does_not_need(fitted):
    rows = [row | {"outputs": {name: row["outputs"][name] for name in "ab"}} for row in UNSEEN]
    assert fitted.evaluate(rows, progress=False)["ensemble"]["exact_match"] > 0.85


def test_it_is_saved_and_loaded_with_the_ensemble(fitted, tmp_path):
    fitted.save(tmp_path / "saved")
    assert sorted(path.suffix for path in (tmp_path / "saved").iterdir()) == [".json", ".safetensors", ".safetensors"]
    loaded = ChatEnsemble.load(tmp_path / "saved", live_members())
    assert loaded.evaluate(UNSEEN, progress=False) == fitted.evaluate(UNSEEN, progress=False)
    loaded.save(tmp_path / "again")
    assert ChatEnsemble.load(tmp_path / "again", live_members()).invoke(QUESTION).content == GOLD
    pool().save(tmp_path / "saved")
    assert len(list((tmp_path / "saved").iterdir())) == 2


def test_a_pickled_copy_has_the_same_weights(fitted, tmp_path):
    fitted.save(tmp_path / "saved")
    loaded = ChatEnsemble.load(tmp_path / "saved", {name: Member(f"openai/{name}", name=name) for name in MEMBERS})
    pickle.loads(pickle.dumps(loaded)).save(tmp_path / "copy")
    saved, copy = ({path.read_bytes() for path in folder.glob("*.safetensors")} for folder in tmp_path.iterdir())
    assert saved == copy and len(saved) == 2


def test_damaged_weights_are_refused(fitted, tmp_path):
    fitted.save(tmp_path)
    weights = tmp_path / json.loads((tmp_path / "ensemble.json").read_text())["fuser"]["weights"]
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(UsageError, match=r"damaged: weights-.* has changed"):
        ChatEnsemble.load(tmp_path, live_members())
    weights.unlink()
    with pytest.raises(UsageError, match="damaged"):
        ChatEnsemble.load(tmp_path, live_members())


def test_it_fuses_an_agents_last_words(fitted, tmp_path):
    def paint(colour: str) -> str:
        """Paints."""

    fitted.save(tmp_path)
    with ScriptedServer(lambda call: UNSEEN[0]["outputs"][call.model]["samples"][0]) as server:
        llm = ChatEnsemble.load(tmp_path, {name: server.member(name) for name in MEMBERS})
        assert llm.bind_tools([paint]).invoke(QUESTION).content == GOLD


NUMBERS = {colour: str(number) for number, colour in enumerate(COLOURS)}


@pytest.mark.parametrize("task", ["choice", "number", "short"])
def test_it_learns_the_other_tasks_too(base, tmp_path, topla, task):
    def records(rows, start):
        name = (NUMBERS if task == "number" else dict(zip(COLOURS, COLOURS, strict=True))).get
        made = gate_records(rows, start, gold="{}")
        for row in made:
            answers = {member: name(output["samples"][0].split()[-1]) for member, output in row["outputs"].items()}
            row.update(gold=answers["b"], outputs={member: {"answers": [one]} for member, one in answers.items()})
        return write_jsonl(tmp_path / f"{start}.jsonl", made)

    training = ("--base-model", base, "--epochs", 5, "--learning-rate", 3e-3, "--min-models", 3, "--max-error", 0.2)
    output = ("--out", tmp_path / "saved", "--report", tmp_path / "page.html")
    assert "TOPLA-Summary" in topla("fit", records(700, 0), "--task", task, "--method", "summary", *training, *output)
    unseen = records(40, 5000)
    report = json.loads(topla("eval", tmp_path / "saved", unseen, "--json"))
    assert report["ensemble"]["accuracy"] > 0.9 and report["vote"]["accuracy"] == 0
    lines, rows = read_jsonl(topla("predict", tmp_path / "saved", unseen)), read_jsonl(unseen.read_text())
    given = [line["answer"] == row["gold"] for line, row in zip(lines, rows, strict=True) if line["answer"]]
    assert 1 - sum(given) / len(given) == pytest.approx(report["uncertainty"]["error"])
