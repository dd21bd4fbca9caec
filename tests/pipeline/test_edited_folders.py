"""An error bound holds for what was fitted, and not for an ensemble.json that was changed by hand."""

import json
import shutil

import pytest

from tests.released import program, second
from topla_lc import ChatEnsemble, Member, ToplaWarning, UsageError

pytestmark = pytest.mark.filterwarnings("error::topla_lc.ToplaWarning")


def edited(source, folder, change):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    manifest = json.loads((folder / "ensemble.json").read_text())
    change(manifest)
    (folder / "ensemble.json").write_text(json.dumps(manifest))
    return folder


def member(**changes):
    return lambda manifest: manifest["members"][0].update(changes)


def ensemble(**changes):
    return lambda manifest: manifest.update(changes)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    models = [Member(f"openai/{name}", name=name, k=2, params={"top_p": 0.9}) for name in program.SKILLS]
    rows, folder = program.rows("number", 0, 400), tmp_path_factory.mktemp("fitted")
    llm = ChatEnsemble(models=models, task="number").fit(rows, max_error=0.15, min_models=3, progress=False)
    llm.save(folder)
    return folder


def assert_withdrawn(folder, setting):
    with pytest.warns(ToplaWarning, match=f"has another `{setting}`.*the error bound is withdrawn"):
        llm = ChatEnsemble.load(folder)
    llm.save(folder)
    assert "guarantee" not in llm.report and ChatEnsemble.load(folder).report == llm.report


@pytest.mark.parametrize(
    ("change", "setting"),
    [
        (member(model="openai/other"), "model"),
        (member(k=1), "k"),
        (member(temperature=1.5), "temperature"),
        (member(max_tokens=9), "max_tokens"),
        (member(system="Guess."), "system"),
        (member(params={"top_p": 0.1}), "top_p"),
        (member(params={}), "top_p"),
        (ensemble(quorum=2), "quorum"),
        (ensemble(deadline=0.5), "deadline"),
        (ensemble(abstention={"min_confidence": 0.01}), "abstention"),
        (ensemble(reader={"model": "openai/r", "name": "r"}), "reader"),
        (lambda manifest: manifest["report"]["guarantee"].update(max_error=0.01), "guarantee"),
    ],
)
def test_an_edit_withdraws_the_bound(fitted, tmp_path, change, setting):
    assert_withdrawn(edited(fitted, tmp_path, change), setting)


def test_addresses_limits_and_the_spelling_of_numbers_may_be_edited(fitted, tmp_path):
    limits = member(api_base="http://127.0.0.1:9/v1", timeout=5, price=[1, 2], retries=0, max_concurrency=2)
    edited(fitted, tmp_path, limits)
    text = (tmp_path / "ensemble.json").read_text()
    (tmp_path / "ensemble.json").write_text(text.replace(".0,", ",").replace(".0}", "}"))
    assert ChatEnsemble.load(tmp_path, allow=["http://127.0.0.1:9"]).report == ChatEnsemble.load(fitted).report


def test_the_hashes_cannot_be_left_out(fitted, tmp_path):
    with pytest.raises(UsageError, match="lacks 'as_saved'"):
        ChatEnsemble.load(edited(fitted, tmp_path, lambda manifest: manifest.pop("as_saved")))


def test_an_edited_helper_is_noted(tmp_path):
    rows = program.rows("number", 0, 60)
    rows = [row for row in rows if all(all(one["samples"]) for one in row["outputs"].values())]
    llm = ChatEnsemble.from_records(rows, task="number", reader="openai/reader")
    llm.fit(rows, out=tmp_path / "saved", progress=False)
    folder = edited(tmp_path / "saved", tmp_path / "edited", lambda one: one["reader"].update(model="openai/other"))
    with pytest.warns(ToplaWarning, match="the reader has another `model`"):
        ChatEnsemble.load(folder)


def test_the_other_points_of_a_frontier_count(tmp_path):
    second.loaded("frontier").save(tmp_path / "saved")
    change = lambda manifest: manifest["frontier"]["points"][-1].update(abstention={"min_confidence": 0.02})  # noqa: E731
    assert_withdrawn(edited(tmp_path / "saved", tmp_path / "edited", change), "frontier")


@pytest.mark.parametrize(
    ("source", "change", "setting"),
    [
        (program.STORED / "bounded", member(k=1), "k"),
        (program.STORED / "bounded", ensemble(abstention={}), "abstention"),
        (second.STORED / "bounded", member(model="openai/other"), "model"),
        (second.STORED / "bounded", member(model="anthropic/other"), "model"),
        (second.STORED / "bounded", ensemble(abstention={"min_confidence": 0.01}), "abstention"),
        (second.STORED / "frontier", ensemble(quorum=2), "quorum"),
    ],
)
def test_an_edit_of_an_older_folder_is_seen_where_the_folder_shows_it(tmp_path, source, change, setting):
    assert_withdrawn(edited(source, tmp_path, change), setting)


def test_naming_the_provider_of_a_recorded_model_is_no_edit(tmp_path):
    ChatEnsemble.load(program.STORED / "bounded").save(tmp_path / "saved")
    for source in (program.STORED / "bounded", tmp_path / "saved"):
        assert "guarantee" in ChatEnsemble.load(edited(source, tmp_path / "edited", member(model="openai/a"))).report
