"""A user's program, written against the public interface of commit 21906c5.

That commit ran `python -m tests.released.program` and wrote everything in `stored/`. Users have such files, so they
are never written again.
"""

import gzip
import inspect
import json
import os
import random
import re
import shutil
import warnings
from pathlib import Path

import typer
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

import topla_lc
from tests.servers import Reply, ScriptedServer
from tests.support import Scripted, write_jsonl
from topla_lc import ChatEnsemble, Labels, RunnableEnsemble, Task, ToplaError, cli, meaning

STORED = Path(__file__).with_name("stored")
SKILLS = {"a": 0.55, "b": 0.85, "c": 0.7, "d": 0.6}
TOPICS = ["Parks", "Housing", "Buses", "Schools"]
WORDS = ["red", "green", "old", "new", "gate", "bridge", "tower", "road"]


class LastWord(Task):
    """Its attributes have names that a user would choose, and the package must leave them alone."""

    def __init__(self):
        self.options, self.labels, self.parts, self.choices = WORDS, "all", 2, None

    def read(self, reply):
        return reply.split()[-1]

    def score(self):
        raise AssertionError("the user's own method was called")

    request = split = join = show = count = grade = score


class FirstLetter(meaning.Judge):
    def weigh(self, question, pairs):
        return meaning.Verdicts([float(first[0] == second[0]) for first, second in pairs])


def _row(kind, number):
    rng = random.Random(f"{kind} {number}")
    row = {"id": number, "question": f"Question {number} on {kind}?"}
    if kind == "number":
        pool = [str(number + step) for step in range(4)]
    elif kind == "labels":
        pool = ["; ".join(rng.sample(TOPICS, rng.randint(1, 2))) for _ in range(3)] + ["None of the above"]
    elif kind == "text":
        pool = [" ".join(rng.sample(WORDS, rng.randint(2, 5))) for _ in range(4)]
    else:
        pool = rng.sample(WORDS if kind in ("short", "options") else WORDS[:4], 4)
    if kind in ("options", "probs"):
        row["choices"] = sorted(pool)

    def output(skill):
        if kind == "probs":
            odds = [rng.random() + skill * (option == pool[0]) for option in row["choices"]]
            return {"probs": [round(one / sum(odds), 3) for one in odds]}
        picks = [pool[0] if rng.random() < skill else rng.choice([*pool[1:], ""]) for _ in range(2)]
        return {"samples": picks, "cost": skill / 100}

    outputs = {name: output(skill) for name, skill in SKILLS.items() if rng.random() > 0.04}
    return row | {"gold": "none" if pool[0].startswith("None") else pool[0], "outputs": outputs}


def rows(kind, start, stop):
    return [_row(kind, number) for number in range(start, stop)]


FITS = {
    "number": ("number", "--task number --min-models 3"),
    "adaptive": ("number", "--task number --adaptive --min-models 4"),
    "bounded": ("number", "--task number --max-error 0.15 --min-models 3"),
    "vote": ("short", "--task short --method vote --adaptive --min-margin 0.2 --quorum 2"),
    "options": ("options", "--task choice --min-models 3"),
    "fixed": ("fixed", "--task choice --min-models 2"),
    "probs": ("probs", "--task choice --adaptive --min-models 3"),
    "topics": ("labels", "--task labels --min-models 3"),
    "text": ("text", "--task text --min-models 3"),
    "agreement": ("short", "--task short"),
}
"""Each saved ensemble's kind of rows, and how it was fitted."""

ASKED = {
    "number": "--task number -k 2",
    "choice": "--task choice -c red -c green -k 2 --no-probabilities",
    "letters": "--task choice -c red -c green",
    "labels": "--task labels -c Parks -c Housing -c Buses -k 3",
    "short": "--task short --temperature 0.2 --max-tokens 50",
    "text": "--task text",
}
"""The settings of each `collect` whose samples are kept."""
QUESTIONS = [{"question": f"Is {number} red?", "gold": "red"} for number in range(3)]


def collect_arguments(name, questions, out):
    return ["collect", questions, "-m", "openai/one", "-m", "openai/two", "--out", out, *ASKED[name].split()]


def serve(call):
    if "yes or no" in call.prompt:
        return "yes"
    return Reply("A", logprobs=[{"A": 0.7, "B": 0.3}]) if call.param("logprobs") else f"Final answer: {call.model} red"


def paid_evaluations(samples):
    """Judges, fusers, objects and nested ensembles keep their samples too."""
    inner = ChatEnsemble(models=["openai/one"], task="short", name="inner")
    objects = [inner, Scripted(reply=lambda _: "red", name="own"), RunnableLambda(_says_red)]
    for settings in (
        {"models": ["openai/one", "openai/two"], "task": "short", "judge": "openai/judge"},
        {"models": ["openai/one", "openai/two"], "fuser": "openai/fuser"},
        {"models": objects, "task": "short"},
    ):
        ChatEnsemble(**settings).evaluate(QUESTIONS, samples=samples, progress=False)
    return objects[1].prompts


def _says_red(messages):
    return "red"


class Order(BaseModel):
    item: str
    quantity: int
    note: str | None = None


class _Caller(Scripted):
    def bind_tools(self, tools, **options):
        return self


def _member(name, draw):
    """Its reply depends on the question alone."""

    def reply(prompt):
        return draw(random.Random(name + re.search(r"Q\d+", prompt)[0]))

    return _Caller(reply=reply, name=name)


def _order(rng):
    order = {"item": rng.choice(["lamp", "desk lamp", "Lamp"]), "quantity": rng.choice([4, 4, 4.0, "4", 9, "many"])}
    return order | rng.choice([{}, {"note": None}, {"note": " ".join(rng.sample(WORDS, 3))}])


def _calls(rng, names):
    calls = [{"name": name, "args": _order(rng), "id": "1"} for name in names]
    return AIMessage("" if calls else f"Final answer: {rng.choice('1123')}", tool_calls=calls)


def live_models():
    """Each answers questions of the form "Q7"."""

    def ensemble(draw, **settings):
        return ChatEnsemble(models=[_member(name, draw) for name in "abcde"], **settings)

    def topics(rng):
        return ", ".join(rng.sample(TOPICS, rng.randint(0, 2))) or "None of the above"

    def sentence(rng):
        return AIMessage(
            " ".join(rng.sample(WORDS, 3)), response_metadata={"finish_reason": rng.choice(["stop", *["length"] * 3])}
        )

    def any_calls(rng):
        return _calls(rng, rng.choice([[], [], ["Order"], ["Order"], ["Order", "Order"], ["other"], ["unknown"]]))

    def as_json(rng):
        return json.dumps(_order(rng))

    other = {"name": "other", "description": "", "parameters": {"type": "object"}}
    numbers = [_member(name, any_calls) for name in SKILLS]
    fitted = ChatEnsemble.load(STORED / "number", {member.name: member for member in numbers})
    return {
        **{
            f"labels {rule}": ensemble(topics, task=Labels(TOPICS, aggregation=rule))
            for rule in ("mode", "above", "near_top", "exact", "union", "intersection", "frequency")
        },
        "text": ensemble(sentence),
        "fused": ensemble(sentence, fuser=_member("fuser", sentence), min_confidence=0.5),
        "own task": ensemble(lambda rng: f"It is {rng.choice(WORDS[:3])}", task=LastWord(), adaptive=True),
        "judged": ensemble(lambda rng: rng.choice(WORDS), task="short", judge=FirstLetter(), max_entropy=1.2),
        "tools": ensemble(any_calls, task="number").bind_tools([Order, other]),
        "tools, fitted": fitted.bind_tools([Order, other]),
        "tools, required": ensemble(any_calls, min_confidence=0.4).bind_tools([Order, other], tool_choice="any"),
        "object": ensemble(lambda rng: _calls(rng, ["Order"])).with_structured_output(Order, include_raw=True),
        **{
            f"object {name}": ensemble(as_json, min_confidence=0.45).with_structured_output(
                Order, method="json_schema", include_raw=True, **options
            )
            for name, options in {"by field": {"by_field": True}, "free text": {"free_text": ["note"]}}.items()
        },
        "runnables": RunnableEnsemble(
            [RunnableLambda(lambda q, n=n: _order(random.Random(q + n)), name=n) for n in "abcd"],
            key=lambda order: order["quantity"],
            include_decision=True,
        ),
    }


def live_results(model):
    with warnings.catch_warnings(action="ignore"):
        return [plain(_result(model, f"Q{number}")) for number in range(30)]


def _result(model, question):
    try:
        reply = model.invoke(question)
    except ToplaError as error:
        return type(error).__name__
    if isinstance(reply, dict) and "raw" not in reply:
        return reply
    parsed, reply = (repr(reply["parsed"]), reply["raw"]) if isinstance(reply, dict) else (None, reply)
    calls = [[call["name"], call["args"]] for call in reply.tool_calls]
    return {"content": reply.content, "calls": calls, "parsed": parsed, **reply.response_metadata}


def plain(value):
    """As JSON, without what differs from run to run."""
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items() if key != "seconds"}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def interface():
    """The parameters of every public callable, and the options of every command."""
    found = {}
    for module in (topla_lc, meaning):
        for name in module.__all__:
            owner = getattr(module, name)
            own = {key: value for key, value in inspect.getmembers(owner) if _is_ours(key, value)}
            for key, value in {"": owner, **own}.items():
                found[f"{name}.{key}"] = _parameters(value)
    for name, command in typer.main.get_command(cli.app).commands.items():
        found[f"topla {name}"] = [flag for option in command.params for flag in (*option.opts, *option.secondary_opts)]
    return found


def _is_ours(name, value):
    module = getattr(getattr(value, "fget", value), "__module__", None) or ""
    return not name.startswith("_") and module.startswith("topla_lc")


def _parameters(value):
    if isinstance(value, type) and issubclass(value, BaseModel):
        return sorted(value.model_fields)
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [f"{at if one.kind < one.VAR_POSITIONAL else ''}{one.name}" for at, one in enumerate(parameters)]


def expected():
    return json.loads(gzip.decompress((STORED / "expected.json.gz").read_bytes()))


def _store(scratch):
    from tests.support import read_jsonl, start_topla

    def run(*arguments):
        out, err = start_topla(*arguments).communicate()
        assert "error" not in err, err
        return out

    results = {"interface": interface(), "decisions": {}, "reports": {}}
    for name, (kind, options) in FITS.items():
        training = [row | {"gold": None} if name == "agreement" else row for row in rows(kind, 0, 400)]
        run("fit", write_jsonl(scratch / "rows.jsonl", training), "--out", STORED / name, *options.split())
        unseen = write_jsonl(scratch / "rows.jsonl", rows(kind, 380, 440))
        results["decisions"][name] = plain(read_jsonl(run("predict", STORED / name, unseen)))
        results["reports"][name] = json.loads(run("eval", STORED / name, unseen, "--json"))
    results["live"] = {name: live_results(model) for name, model in live_models().items()}
    with ScriptedServer(serve) as server:
        os.environ.update(OPENAI_API_BASE=server.api_base, OPENAI_API_KEY="none")
        questions = write_jsonl(scratch / "questions.jsonl", QUESTIONS)
        for name in ASKED:
            run(*collect_arguments(name, questions, STORED / f"{name}.jsonl"), "--samples", STORED / "samples.sqlite")
        paid_evaluations(STORED / "samples.sqlite")
    (STORED / "expected.json.gz").write_bytes(gzip.compress(json.dumps(results).encode(), mtime=0))


if __name__ == "__main__":
    (STORED / "scratch").mkdir(parents=True)
    _store(STORED / "scratch")
    shutil.rmtree(STORED / "scratch")
