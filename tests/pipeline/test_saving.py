import json
import pickle
from pathlib import Path

import pytest

from tests.servers import ScriptedServer
from tests.support import decision, number_records, read_jsonl, says
from topla_lc import ChatCoRE, ChatEnsemble, Member, StorageError, Task, UsageError

SKILLS = {"a": 0.8, "b": 0.7, "c": 0.6}


@pytest.fixture(scope="module")
def fitted():
    llm = ChatEnsemble(models=[Member(f"openai/{name}", name=name) for name in SKILLS], task="number")
    return llm.fit(number_records(200, SKILLS), method="paper")


@pytest.fixture
def folder(fitted, tmp_path):
    fitted.save(tmp_path / "saved")
    return tmp_path / "saved"


def edit(folder, **changes):
    manifest = json.loads((folder / "ensemble.json").read_text())
    (folder / "ensemble.json").write_text(json.dumps(manifest | changes))


def test_a_loaded_ensemble_is_the_same(fitted, folder):
    unseen = number_records(50, SKILLS, seed=1, start=200)
    for copy in (ChatEnsemble.load(folder), pickle.loads(pickle.dumps(fitted))):
        assert (copy.team, copy.report, copy.evaluate(unseen)) == (fitted.team, fitted.report, fitted.evaluate(unseen))
        assert copy.asdict() == fitted.asdict()
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".safetensors"]


def test_settings_are_saved_and_keys_are_not(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-from-the-environment")
    with ScriptedServer("4") as server:
        address = server.api_base.replace("//", "//user:sk-in-address@")
        params = {"top_p": 0.5, "extra_headers": {"X": "sk-header"}, "extra_body": {"access_token": "sk-nested"}}
        members = [
            Member("openai/one", api_base=address, api_key="sk-direct", params=params, k=2, temperature=0.3),
            server.member("two", api_key_env="MY_KEY"),
        ]
        ChatEnsemble(models=members, task="number", quorum=2).save(tmp_path)
        assert not any(b"sk-" in path.read_bytes() for path in tmp_path.iterdir())
        loaded = ChatEnsemble.load(tmp_path, allow=[server.url, f"MY_KEY={server.url}"])
        assert (decision(loaded.invoke("q"))["calls"], loaded.quorum) == (3, 2)
    one, two = sorted(server.calls, key=lambda call: call.model)
    assert (one.param("top_p"), one.param("temperature")) == (0.5, 0.3)
    assert two.headers["authorization"] == "Bearer sk-from-the-environment"


def test_a_file_cannot_switch_on_remote_code(folder):
    members = json.loads((folder / "ensemble.json").read_text())["members"]
    edit(folder, members=[member | {"model": "hf:x", "params": {"trust_remote_code": True}} for member in members])
    assert not any(member.params for member in ChatEnsemble.load(folder).models)


def test_objects_and_own_tasks_are_passed_to_load(tmp_path):
    class Shout(Task):
        def read(self, reply):
            return reply.upper()

    ChatEnsemble(models=[says("x", name="mine")], task=Shout(), k=2).save(tmp_path)
    with pytest.raises(UsageError, match="mine could not be saved"):
        ChatEnsemble.load(tmp_path, task=Shout())
    with pytest.raises(UsageError, match="did you mean 'mine'"):
        ChatEnsemble.load(tmp_path, {"mien": says("y")}, task=Shout())
    with pytest.raises(UsageError, match="a task of your own"):
        ChatEnsemble.load(tmp_path, {"mine": says("y")})
    result = decision(ChatEnsemble.load(tmp_path, {"mine": says("y")}, task=Shout()).invoke("q"))
    assert result["members"]["mine"]["answers"] == ["Y", "Y"]


def test_a_fusion_is_saved_by_its_settings(tmp_path):
    ChatEnsemble(models=[ChatCoRE(main="a/b", assistants=["c/d"], alignment="gac", max_tokens=9)]).save(tmp_path)
    (member,) = ChatEnsemble.load(tmp_path).models
    assert (member.model, member.params, member.max_tokens) == ("core:a/b+c/d", {"alignment": "gac"}, 9)


def test_a_failed_save_leaves_what_was_there(folder, monkeypatch):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    write = Path.write_bytes

    def full_at_the_manifest(path, content):
        write(path, content[:10])
        if b"format_version" in content:
            raise OSError(28, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", full_at_the_manifest)
    for target in (folder, folder.with_name("new")):
        with pytest.raises(StorageError, match="No space"):
            ChatEnsemble(models=["openai/other"]).save(target)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert not folder.with_name("new").exists()


def test_saving_again_replaces_the_ensemble_and_nothing_else(folder):
    (folder / "notes.txt").write_text("mine")
    ChatEnsemble(models=["openai/other"]).save(folder)
    assert ChatEnsemble.load(folder).team == ["openai/other"]
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".safetensors", ".txt"]


def weights(folder):
    return next(folder.glob("*.safetensors"))


def reorder(folder):
    edit(folder, members=json.loads((folder / "ensemble.json").read_text())["members"][::-1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "ensemble.json").unlink(), "not a saved ensemble"),
        (lambda folder: (folder / "ensemble.json").write_text('{"format_ver'), "damaged"),
        (lambda folder: (folder / "ensemble.json").write_text("[]"), "damaged"),
        (lambda folder: (folder / "ensemble.json").write_text('{"format_version": 1}'), "lacks 'weights'"),
        (lambda folder: weights(folder).unlink(), "damaged"),
        (lambda folder: weights(folder).write_bytes(weights(folder).read_bytes()[:-1] + b"!"), "damaged"),
        (reorder, "damaged"),
        (lambda folder: edit(folder, task="short"), "damaged"),
        (lambda folder: edit(folder, format_version=4), "version 4, newer"),
    ],
)
def test_damage_gets_a_clear_error(folder, damage, message):
    damage(folder)
    with pytest.raises(UsageError, match=message):
        ChatEnsemble.load(folder)


def test_giving_a_key_keeps_the_saved_address(tmp_path):
    with ScriptedServer("4") as server:
        member = server.member("a", price=(1, 2), params={"top_p": 0.5, "sources": [{"key": "sk-listed"}]})
        ChatEnsemble(models=[member]).save(tmp_path)
        (loaded,) = ChatEnsemble.load(tmp_path, {"a": Member("openai/a", api_key="sk-new")}).models
    assert (loaded.api_base, loaded.price, loaded.api_key) == (server.api_base, (1, 2), "sk-new")
    assert loaded.params == {"top_p": 0.5, "sources": [{}]}


def test_a_pool_files_address_wins_over_the_flag(topla, tmp_path):
    ChatEnsemble(models=["openai/a"]).save(tmp_path / "saved")
    (tmp_path / "q.csv").write_text("question\nHello\n")
    with ScriptedServer() as own, ScriptedServer() as other:
        (tmp_path / "p.toml").write_text(f'[[members]]\nmodel = "openai/a"\napi_base = "{own.api_base}"\n')
        topla(
            "predict",
            tmp_path / "saved",
            tmp_path / "q.csv",
            "--pool",
            tmp_path / "p.toml",
            "--api-base",
            other.api_base,
        )
    assert (len(own.calls), len(other.calls)) == (1, 0)


@pytest.mark.parametrize("name", ["auto", "paper", "summary"])
def test_ensembles_saved_in_format_1_still_decide_the_same(topla, name):
    """Users have such folders, so these are never written anew."""
    stored = Path(__file__).parents[1] / "released/stored/first"
    lines = read_jsonl(topla("predict", stored / name, stored / "records.jsonl"))
    for line, then in zip(lines, read_jsonl((stored / f"{name}.decisions.jsonl").read_text()), strict=True):
        assert (line["answer"], line["calls"]) == (then["answer"], then["calls"])
        assert line["confidence"] == pytest.approx(then["confidence"], abs=1e-5)
