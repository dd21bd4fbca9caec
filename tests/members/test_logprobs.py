"""Token log-probabilities are kept where a provider gives them, and never asked for."""

import json
import sqlite3
from contextlib import closing
from math import log

import pytest
from langchain_core.messages import AIMessage

from tests.members.drawing import draw, prepared
from tests.servers import Reply
from tests.support import says
from topla_lc import ChatEnsemble
from topla_lc.data import Sample
from topla_lc.data.record_files import read_records
from topla_lc.members.store import SampleStore

TOKENS = [{"token": "4", "logprob": -1.0}, {"token": "2", "logprob": -9999.0}, {"token": "", "logprob": None}]


@pytest.mark.parametrize(("params", "expected"), [({}, None), ({"logprobs": True}, log(0.4))])
def test_a_server_gives_them_only_if_the_user_asks(server, params, expected):
    server.reply = lambda call: Reply("42", logprobs=[{"4": 0.8}, {"2": 0.2}])
    (sample,) = draw(prepared(server.member(params=params))).samples.values()
    assert sample.logprob == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "expected"), [({"content": TOKENS}, -15.5), (TOKENS, -15.5), ({"content": None}, None), ("on", None)]
)
def test_a_langchain_members_reach_the_record(given, expected, tmp_path):
    member = says(AIMessage("42", response_metadata={"logprobs": given}), name="a")
    ChatEnsemble(models=[member], task="number").collect([{"question": "q"}], tmp_path / "records.jsonl")
    (record,) = read_records(tmp_path / "records.jsonl")
    assert record.outputs["a"].samples[0].logprob == expected


def test_kept_samples_have_them_and_older_ones_open(tmp_path):
    old = {"text": "b", "finish": "stop", "probs": None, "already_read": False, "usage": [0, 0, 0.0]}
    with closing(SampleStore(tmp_path / "kept")) as store:
        store.add("q", 0, Sample("a", logprob=-0.5))
        with closing(sqlite3.connect(tmp_path / "kept")) as database, database:
            database.execute("INSERT INTO samples VALUES ('q', 1, ?)", (json.dumps(old),))
        assert store.held("q") == {0: Sample("a", logprob=-0.5), 1: Sample("b")}
