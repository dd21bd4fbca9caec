"""An ensemble with a real model on llama-server is fitted on a schema, saved, loaded and used in a chain."""

import json
import re
from itertools import product

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from tests import llama
from tests.servers import ScriptedServer
from topla_lc import ChatEnsemble

pytestmark = [pytest.mark.llama_server, pytest.mark.filterwarnings("error::topla_lc.errors.ToplaWarning")]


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


def test_a_fit_on_a_schema_is_saved_loaded_and_chained(tmp_path):
    llama.require_llama_server()
    prompt = ChatPromptTemplate([("user", "{note}")])
    rows = [
        {"note": f"{boxes} boxes are in {city}.", "gold": Stock(city=city, boxes=boxes)}
        for boxes, city in product((3, 12, 25, 41, 7), ("Oslo", "Rome", "Lima", "Paris"))
    ]
    with (
        llama.llama_server("HuggingFaceTB/SmolLM2-360M-Instruct", slots=2, context=512) as real,
        ScriptedServer(careless) as scripted,
    ):
        smol = real.member(prompt=schema_first, temperature=0, max_tokens=32)
        members = [scripted.member("a"), scripted.member("b"), smol]
        options = {"prompt": prompt, "schema": Stock, "bind_options": {"method": "json_schema"}}
        report = ChatEnsemble(models=members).fit(rows, out=tmp_path / "saved", **options).report
        loaded = ChatEnsemble.load(tmp_path / "saved", {"llama": smol})
        chain = prompt | loaded.with_structured_output(Stock, review=True)
        result = chain.invoke({"note": "9 boxes are in Lima."})
    assert "llama" in report["team"] and report["fields"]["boxes"]["accuracy"] > report["fields"]["boxes"]["vote"]
    assert result["parsed"] == Stock(city="Lima", boxes=9)
    assert all(0.5 < field["confidence"] < 1 for field in result["fields"].values())
