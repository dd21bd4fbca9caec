"""The time to decide one object from five members' replies, and an agent's step, as the object and the tools grow.

python -m benchmarks.object_speed
"""

import json
import random
import time
from statistics import median

from jsonschema import Draft202012Validator
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from pydantic import create_model

from benchmarks.pools import print_header, print_row
from topla_lc import ChatEnsemble
from topla_lc.chat.binding import case_of_call, structure_for
from topla_lc.data import Output, Sample

MEMBERS = "abcde"
LINE = {"sku": "string", "text": "string", "qty": "integer", "price": "number", "unit": "string"}
ITEMS = {"type": "object", "properties": {key: {"type": kind} for key, kind in LINE.items()}, "required": list(LINE)}
SCHEMA = {"type": "object", "properties": {"lines": {"type": "array", "items": ITEMS}}}


def line(rng: random.Random) -> dict:
    text = " ".join(f"word{rng.randrange(300)}" for _ in range(4))
    numbers = {"qty": rng.randint(1, 9), "price": rng.randrange(10_000) / 100}
    return {"sku": f"S{rng.randrange(10**6)}", "text": text, **numbers, "unit": rng.choice(["kg", "box"])}


def document(leaves: int, rng: random.Random) -> dict:
    """Each member lists the lines in its own order, misses one in twenty, and gets a tenth of the leaves wrong."""
    gold = [line(rng) for _ in range(leaves // len(LINE))]

    def reply() -> dict:
        seen = [one for one in rng.sample(gold, len(gold)) if rng.random() > 0.05]
        return {"lines": [{k: line(rng)[k] if rng.random() < 0.1 else v for k, v in one.items()} for one in seen]}

    outputs = {name: {"samples": [json.dumps(reply())]} for name in MEMBERS}
    return {"question": str(rng.random()), "gold": {"lines": gold}, "outputs": outputs}


def milliseconds(work, rows: list[dict]) -> float:
    times = []
    for row in rows:
        start = time.process_time()
        work({name: Output([Sample(*own["samples"])]) for name, own in row["outputs"].items()})
        times.append(1000 * (time.process_time() - start))
    return median(times)


def deciding(llm: ChatEnsemble):
    options = {"structure": structure_for(llm._ensemble, SCHEMA, {"by_field": True})}

    def decide(outputs):
        case = llm._ensemble.taking_up(case_of_call(llm._ensemble, [], (), options))
        case.add(outputs)
        return llm._ensemble.decide(case).as_json()

    return decide


class Caller(BaseChatModel):
    """Calls the first tool at once, so that all the time is the ensemble's."""

    @property
    def _llm_type(self) -> str:
        return "caller"

    def bind_tools(self, tools, **options):
        return self.bind(tool=tools[0]["function"]["name"])

    def _generate(self, messages, stop=None, run_manager=None, tool=None) -> ChatResult:
        call = {"name": tool, "args": line(random.Random(0)), "id": "call"}
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=[call]))])


def tools_of(kind: str, count: int) -> list:
    names = [f"{kind}_{count}_{number}" for number in range(count)]
    if kind == "dicts":
        return [{"name": name, "description": "Adds a line.", "parameters": ITEMS} for name in names]
    fields = {key: (type(value), ...) for key, value in line(random.Random(0)).items()}
    return [
        StructuredTool(name=one, description="Adds a line.", args_schema=create_model(one, **fields)) for one in names
    ]


def steps() -> None:
    """Each step binds the tools again, as an agent does."""
    llm = ChatEnsemble(models=[Caller(name=name) for name in MEMBERS])
    print_header("Tools", "Kind", "First step, ms", "Later steps, ms")
    for count in (10, 100, 600):
        for kind in ("dicts", "classes"):
            tools, times = tools_of(kind, count), []
            for _ in range(4):
                start = time.process_time()
                assert llm.bind_tools(tools).invoke("Add a line.").tool_calls
                times.append(1000 * (time.process_time() - start))
            print_row(count, kind, times[0], median(times[1:]))


def objects() -> None:
    rng, validator = random.Random(0), Draft202012Validator(SCHEMA)
    training = [document(20, rng) for _ in range(60)]
    plain = ChatEnsemble.from_records(training)
    fitted = plain.fit(training, schema=SCHEMA, min_models=len(MEMBERS), progress=False)

    def validating(outputs: dict[str, Output]) -> None:
        for output in outputs.values():
            validator.validate(json.loads(output.samples[0].text))

    print_header("Leaves", "Only validating", "Plain vote", "Fitted", "Fitted / validating", "Fitted, per leaf")
    for leaves in (50, 200, 1000, 5000):
        rows = [document(leaves, rng) for _ in range(15 if leaves < 1000 else 5)]
        base, vote, weighed = (milliseconds(work, rows) for work in (validating, deciding(plain), deciding(fitted)))
        print_row(leaves, base, vote, weighed, weighed / base, f"{weighed / leaves:.2f}")


if __name__ == "__main__":
    objects()
    steps()
