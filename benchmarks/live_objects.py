"""An ensemble with a real model on llama-server is fitted on a schema, saved, loaded and used in a chain.

python -m benchmarks.live_objects
"""

import json
import re
from itertools import product
from tempfile import TemporaryDirectory

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from benchmarks.pools import print_header, print_row
from tests import llama
from tests.servers import ScriptedServer
from topla_lc import ChatEnsemble


class Stock(BaseModel):
    city: str
    boxes: int


def careless(call):
    """Both miscount an odd number of boxes alike, so a plain vote loses those to them."""
    boxes, city = re.search(r"(\d+) boxes are in (\w+)", call.prompt).groups()
    return json.dumps({"city": city, "boxes": int(boxes) + int(boxes) % 2})


def schema_first(messages):
    """The server then reads the long instruction once, and not for each row."""
    note, instruction = messages[-1].text.split("\n", 1)
    return [SystemMessage(instruction.strip()), HumanMessage(note)]


def main() -> None:
    prompt = ChatPromptTemplate([("user", "{note}")])
    rows = [
        {"note": f"{boxes} boxes are in {city}.", "gold": Stock(city=city, boxes=boxes)}
        for boxes, city in product((3, 12, 25, 41, 7, 18, 30, 5, 66, 21), ("Oslo", "Rome", "Lima", "Paris"))
    ]
    with (
        llama.llama_server("HuggingFaceTB/SmolLM2-360M-Instruct", slots=2, context=512) as real,
        ScriptedServer(careless) as scripted,
        TemporaryDirectory() as folder,
    ):
        smol = real.member(prompt=schema_first, temperature=0, max_tokens=32, timeout=900)
        members = [scripted.member("a"), scripted.member("b"), smol]
        options = {"prompt": prompt, "schema": Stock, "bind_options": {"method": "json_schema"}}
        report = ChatEnsemble(models=members).fit(rows, out=folder, **options).report
        loaded = ChatEnsemble.load(folder, {"llama": smol})
        chain = prompt | loaded.with_structured_output(Stock, review=True)
        result = chain.invoke({"note": "9 boxes are in Lima."})
    print_header("Field", "Test rows", "Plain vote", "Fitted")
    for path, field in report["fields"].items():
        print_row(path, field["count"], 100 * field["vote"], 100 * field["accuracy"])
    print(f"The team is {report['team']}. For 9 boxes in Lima, the loaded chain gives {result}.")


if __name__ == "__main__":
    main()
