"""What the second release stored still opens, and so do the addresses that it wrongly refused."""

import json
import shutil

import pytest

from tests.released import second
from tests.released.second import AT_SIGN, QUESTIONS, STORED, same_bytecode
from tests.support import read_jsonl
from topla_lc import ChatEnsemble, Member

pytestmark = pytest.mark.filterwarnings("error::topla_lc.ToplaWarning")
FITS = ["bounded", "frontier", pytest.param("verified", marks=same_bytecode)]


def calls_for(llm, samples):
    return sum(llm.dry_run("evaluate", QUESTIONS, samples=samples)["calls"].values())


def test_an_address_with_an_at_sign_in_its_path_loads_with_its_samples(tmp_path):
    samples = shutil.copy(AT_SIGN / "samples.sqlite", tmp_path)
    llm = ChatEnsemble.load(AT_SIGN / "saved")
    llm.save(tmp_path / "again")
    assert [one.api_base.split("/", 3)[3] for one in llm.models] == [path[1:] for path in second.PATHS]
    in_code = [Member("openai/m", name=one.name, api_base=str(one.api_base)) for one in llm.models[:2]]
    for one in (llm, ChatEnsemble.load(tmp_path / "again"), ChatEnsemble(models=in_code, task="number")):
        assert calls_for(one, samples) == 0


@pytest.mark.parametrize("name", FITS)
def test_a_saved_ensemble_keeps_its_bound_and_its_hash(tmp_path, name):
    llm, then = second.loaded(name), json.loads((STORED / name / "ensemble.json").read_text())
    llm.save(tmp_path)
    again = second.loaded(name, tmp_path)
    assert json.loads((tmp_path / "ensemble.json").read_text())["format_version"] == 3
    assert llm.report["guarantee"] == again.report["guarantee"] == then["report"]["guarantee"]
    assert llm.asdict() == again.asdict()
    rows, answers = second.rows(400, 430), json.loads((STORED / "answers.json").read_text())[name]
    for row, now, answer in zip(rows, again.predict(rows, progress=False), answers, strict=True):
        assert (
            now["answer"] == answer
            or len(row["outputs"]) < 4
            or not all(all(one["samples"]) for one in row["outputs"].values())
        )


def test_a_log_is_credited_to_the_ensemble_that_wrote_it():
    lines = read_jsonl((STORED / "log.jsonl").read_text())
    decisions = second.loaded("bounded").predict(STORED / "log.jsonl", progress=False)
    assert [one["version"] for one in decisions] == [one["version"] for one in lines]


@same_bytecode
def test_nested_ensembles_are_not_paid_for_again(tmp_path):
    assert calls_for(second.nested(), shutil.copy(STORED / "samples.sqlite", tmp_path)) == 0
