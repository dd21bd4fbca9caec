"""The time to decide one object from five members' replies, as it grows.

python -m benchmarks.object_speed
"""

import json
import random
import time
from statistics import median

from jsonschema import Draft202012Validator

from benchmarks.pools import print_header, print_row
from topla_lc import ChatEnsemble
from topla_lc.chat.binding import question_for, structure_for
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
    options = {"structure": structure_for(llm._state, SCHEMA, {"by_field": True})}
    return lambda outputs: question_for(llm._state, [], (), options).decide(outputs).as_json()


def main() -> None:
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
    main()
