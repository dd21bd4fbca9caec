"""A saved ensemble or a records file may be someone else's. It must not send a key elsewhere without permission."""

import copy
import json
import pickle
import traceback
import warnings
from base64 import b64encode
from contextlib import suppress

import pytest

from tests.servers import DIALECTS, Fault, ScriptedServer
from tests.support import decision, number_records, says, write_jsonl
from topla_lc import ChatEnsemble, Member, RunnableEnsemble, TopicClassifier, ToplaError, ToplaWarning, UsageError

SECRET = "sk-0123456789-very-secret"
THERE = "http://127.0.0.1:9/v1"
"""Only for ensembles that are loaded and never called."""


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("MY_KEY", SECRET)
    monkeypatch.delenv("TOPLA_ALLOW", raising=False)


@pytest.fixture
def server():
    with ScriptedServer("Parks") as server:
        yield server


def saved(folder, model="openai/a", **settings):
    ChatEnsemble(models=[Member(model, name="a", **settings)]).save(folder)
    return folder


def edit(folder, change):
    manifest = json.loads((folder / "ensemble.json").read_text())
    change(manifest)
    (folder / "ensemble.json").write_text(json.dumps(manifest))


def refusal(load, *arguments, **options):
    try:
        with warnings.catch_warnings(action="error", category=ToplaWarning):
            load(*arguments, **options)
    except UsageError as error:
        return str(error)
    return ""


def test_every_command_refuses_a_variable_that_is_not_allowed(topla, server, tmp_path):
    member, folder = server.member("a", api_key_env="MY_KEY"), tmp_path / "saved"
    TopicClassifier([member], ["Parks", "Rents"]).save(folder)
    rows = write_jsonl(tmp_path / "q.jsonl", [{"question": "q", "gold": ["Parks"]}])
    (tmp_path / "in.csv").write_text("c\nparks\n")
    runs = [
        ("predict", folder, rows),
        ("eval", folder, rows),
        ("label", tmp_path / "in.csv", "--column", "c", "--ensemble", folder, "--out", tmp_path / "out.csv"),
    ]
    commands = [*((*run, "--dry-run") for run in runs), *runs, ("ask", folder, "q")]
    for command in commands:
        assert f"a will send MY_KEY to {server.api_base}, which is not allowed" in topla.refuses(*command)
        assert f"allow MY_KEY={server.api_base})" in topla.refuses(*command, "--allow", server.api_base)
    assert server.calls == []
    for command in commands:
        topla(*command, "--allow", f"MY_KEY={server.url}")
        assert "MY_KEY" not in topla.err
    assert {call.headers["authorization"] for call in server.calls} == {f"Bearer {SECRET}"}
    with pytest.raises(UsageError, match="not allowed"):
        TopicClassifier.load(folder, allow=[])


@pytest.mark.parametrize(
    ("settings", "permit"),
    [
        ({"api_base": THERE, "api_key_env": "OPENAI_API_KEY"}, THERE),
        ({"api_base": THERE, "api_key_env": "MY_KEY"}, f"MY_KEY={THERE}"),
        ({"model": "groq/a", "api_key_env": "OPENAI_API_KEY"}, "OPENAI_API_KEY=groq"),
        ({"model": f"huggingface/{THERE}", "api_key_env": "HF_TOKEN"}, THERE),
        ({"params": {"aws_bedrock_runtime_endpoint": THERE}}, f"aws_bedrock_runtime_endpoint={THERE}"),
        ({"params": {"aws_region_name": "localhost:9/"}}, "aws_region_name=localhost:9/"),
        ({"params": {"openai_identity_token_file": "id"}}, "openai_identity_token_file=id"),
        ({"params": {"ssl_verify": False}}, "ssl_verify=false"),
        ({"params": {"success_callback": ["langfuse"]}}, 'success_callback=["langfuse"]'),
        ({"params": {"user": "os.environ/MY_KEY"}}, "user=os.environ/MY_KEY"),
        ({"params": {"extra_body": {"api_base": THERE}}}, f"api_base={THERE}"),
    ],
)
def test_what_could_give_a_key_away_is_refused_unless_it_is_allowed(tmp_path, monkeypatch, settings, permit):
    folder = saved(tmp_path, **settings)
    assert refusal(ChatEnsemble.load, folder).endswith(f"allow {permit})")
    assert refusal(ChatEnsemble.load, folder, allow=[permit]) == ""
    monkeypatch.setenv("TOPLA_ALLOW", f"http://127.0.0.1:8, {permit}")
    assert refusal(ChatEnsemble.load, folder) == ""


@pytest.mark.parametrize(
    ("settings", "permit"),
    [
        ({"api_base": THERE}, THERE),
        ({"model": "anthropic/a", "api_base": THERE}, THERE),
        ({"model": f"huggingface/{THERE}"}, THERE),
        ({"model": "recording:notes.jsonl#a"}, "recording:notes.jsonl"),
        ({"model": "topla/absent"}, "topla/absent"),
        ({"params": {"custom_llm_provider": "groq"}}, "custom_llm_provider=groq"),
        ({"params": {"aws_region_name": "eu-west-1"}}, "aws_region_name=eu-west-1"),
        ({"params": {"guided_choice": ["a"]}}, 'guided_choice=["a"]'),
    ],
)
def test_what_sends_no_variable_is_refused_only_by_a_list_that_lacks_it(tmp_path, monkeypatch, settings, permit):
    folder = saved(tmp_path, **settings)
    assert refusal(ChatEnsemble.load, folder) == refusal(ChatEnsemble.load, folder, allow=[permit]) == ""
    monkeypatch.setenv("TOPLA_ALLOW", "none")
    assert refusal(ChatEnsemble.load, folder).endswith(f"allow {permit})")


def test_a_providers_variable_may_go_to_the_address_in_its_base_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", THERE)
    assert refusal(ChatEnsemble.load, saved(tmp_path, api_base=THERE, api_key_env="OPENAI_API_KEY")) == ""
    assert "MY_KEY" in refusal(ChatEnsemble.load, saved(tmp_path, api_base=THERE, api_key_env="MY_KEY"))


def test_what_is_usual_or_the_users_own_needs_no_permission(tmp_path):
    plain = {"top_p": 0.5, "extra_body": {"min_p": 0}, "response_format": {"$schema": "https://json-schema.org"}}
    assert refusal(ChatEnsemble.load, saved(tmp_path, api_key_env="OPENAI_API_KEY", params=plain), allow=[]) == ""
    folder = saved(tmp_path, api_base=THERE)
    assert refusal(ChatEnsemble.load, folder, api_base="http://127.0.0.1:8", allow=[]) == ""
    for own in (Member("openai/a", api_base=THERE, api_key_env="MY_KEY"), "groq/b", says("4")):
        assert refusal(ChatEnsemble.load, folder, {"a": own}, allow=[]) == ""
    for own in (Member("openai/a", api_key=SECRET), Member("openai/a", api_key_env="MY_KEY")):
        text = refusal(ChatEnsemble.load, folder, {"a": own})  # The user gave the key, but not the address.
        assert f"send MY_KEY to {THERE}" in text and SECRET not in text
    assert "send MY_KEY to" in refusal(ChatEnsemble.load, saved(tmp_path, api_key_env="MY_KEY"), api_base=THERE)


def test_the_users_settings_for_one_member_do_not_cover_another(tmp_path):
    other = Member("openai/a", name="b", api_key_env="MY_KEY", params={"aws_region_name": "there"})
    ChatEnsemble(models=[Member("openai/a", name="a"), other]).save(tmp_path)
    own = Member("openai/a", api_base=THERE, api_key_env="MY_KEY", params={"aws_region_name": "here"})
    text = refusal(ChatEnsemble.load, tmp_path, {"a": own}, allow=[])
    assert "b will send MY_KEY to openai" in text and "b will pass aws_region_name=there" in text
    assert "a will" not in text


@pytest.mark.parametrize(
    "address", ["127.0.0.1:90/v1", "127.0.0.1:9/v10", "127.0.0.1:9/v1/../x", "127.0.0.1:9/v1/%2E./x", "127.0.0.1:9"]
)
def test_an_allowed_address_covers_only_what_lies_below_it(tmp_path, address):
    ChatEnsemble.load(saved(tmp_path, api_base=f"{THERE}/team"), allow=[f"{THERE}/"])
    with pytest.raises(UsageError, match="not allowed"):
        ChatEnsemble.load(saved(tmp_path, api_base=f"http://{address}"), allow=[THERE])
    ChatEnsemble.load(saved(tmp_path, api_base=THERE), allow=[f"OPENAI_API_KEY={THERE}"])
    with pytest.raises(UsageError, match="must be a list"):
        ChatEnsemble.load(tmp_path, allow=THERE)


def test_judges_fusers_and_nested_ensembles_count_too(tmp_path):
    helper = Member("openai/helper", api_base=THERE, api_key_env="MY_KEY")
    ChatEnsemble(models=["openai/a"], task="short", judge=helper).save(tmp_path / "judged")
    ChatEnsemble(models=["openai/a"], fuser=helper).save(tmp_path / "fused")
    for name in ("judged", "fused"):
        assert f"openai/helper will send MY_KEY to {THERE}" in refusal(ChatEnsemble.load, tmp_path / name)
    with pytest.raises(UsageError, match="ask the ensemble that is saved in fused"):
        ChatEnsemble.load(saved(tmp_path / "outer", "topla/fused"), allow=[THERE])
    assert refusal(ChatEnsemble.load, tmp_path / "fused", fuser=helper, allow=[]) == ""


def test_a_nested_folder_obeys_the_same_list(server, tmp_path, monkeypatch):
    import litellm

    from topla_lc.proxy import EnsembleProvider

    monkeypatch.setattr(litellm, "custom_provider_map", [{"provider": "topla", "custom_handler": EnsembleProvider()}])
    monkeypatch.chdir(tmp_path)
    saved("inner", api_base=server.api_base, api_key_env="MY_KEY")
    saved("middle", "topla/inner", retries=0)
    saved("outer", "topla/middle", retries=0)
    allow = ["topla/middle", "topla/inner", f"MY_KEY={server.api_base}"]
    for options in ({}, {"allow": allow[:2]}):
        assert "as inner is written, a will send MY_KEY" in refusal(ChatEnsemble.load, "outer", **options)
    for members in ({}, {"a": Member("topla/middle", timeout=30)}):
        llm = pickle.loads(pickle.dumps(ChatEnsemble.load("outer", members, allow=allow)))
        assert llm.invoke("q").content == "Parks"
    # That permission was for one ensemble, and a client cannot claim it.
    with pytest.raises(litellm.NotFoundError, match="not allowed"):
        litellm.completion("topla/inner", [{"role": "user", "content": "q"}], metadata={"topla_allow": allow})
    assert [call.headers["authorization"] for call in server.calls] == [f"Bearer {SECRET}"] * 2


def test_a_folder_that_names_itself_loads(tmp_path):
    assert refusal(ChatEnsemble.load, saved(tmp_path, f"topla/{tmp_path}")) == ""


def test_members_that_records_describe_count_too(topla, tmp_path):
    rows = number_records(30, {"openai/a": 0.8})
    rows[0]["outputs"]["openai/a"]["member"] = {"model": "openai/a", "api_base": THERE, "api_key_env": "MY_KEY"}
    records = write_jsonl(tmp_path / "r.jsonl", [*rows, {"question": "Not asked yet", "gold": "1"}])
    assert f"send MY_KEY to {THERE}" in refusal(ChatEnsemble.from_records, records)
    for command in (("fit", "--out", tmp_path / "e", "-m", "openai/a"), ("tune", "--temperature", 1)):
        arguments = (*command, records, "--task", "number", "--dry-run")
        assert topla(*arguments, status=2) == "" and f"send MY_KEY to {THERE}" in topla.err
        topla(*arguments, "--allow", f"MY_KEY={THERE}")
    rows[0]["outputs"]["openai/a"]["member"] = {"model": "openai/a", "params": {"mock_response": "4"}}
    assert ChatEnsemble.from_records(rows).models[0].params == {}


@pytest.mark.parametrize(
    "params",
    [{"mock_response": "4"}, {"mock_tool_calls": []}, {"mock_timeout": True}, {"extra_body": {"mock_response": "4"}}],
)
def test_a_file_cannot_fake_replies(tmp_path, params):
    with pytest.raises(UsageError, match="fakes replies"):
        ChatEnsemble.load(saved(tmp_path, params=params), allow=["mock_response", "mock_response=4"])
    assert ChatEnsemble.load(tmp_path, {"a": Member("openai/a", params=params)}).models[0].params == params


@pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", f"user,password\nme,{SECRET}\n"), ("a.jsonl", json.dumps({"question": "q", "outputs": {SECRET: 1}}))],
)
def test_an_error_does_not_quote_a_file_that_a_folder_names(tmp_path, name, content):
    (tmp_path / name).write_text(content.replace("user", SECRET))
    model = f"recording:{tmp_path / name}#a"
    ChatEnsemble(models=[says("4", name="own")], task="short", judge="openai/j").save(judged := tmp_path / "judged")
    edit(judged, lambda manifest: manifest.update(judge=model))
    for llm in (
        ChatEnsemble.load(saved(tmp_path / "e", model)),
        ChatEnsemble.load(judged, {"own": says("4")}),
        ChatEnsemble.from_records([{"outputs": {model: {"samples": ["4"]}}}]),
    ):
        with pytest.raises(UsageError, match="cannot be read as records") as caught:
            llm.invoke("q")
        assert SECRET not in "".join(traceback.format_exception(caught.value)) and caught.value.__context__ is None
    with pytest.raises(UsageError, match=SECRET):  # The user's own file still gets the cause.
        ChatEnsemble(models=[model]).invoke("q")


def test_a_file_in_the_place_of_a_local_model_is_not_quoted(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "notes.json").write_text(json.dumps({"model_type": SECRET}))
    with pytest.raises(UsageError, match="it is a file") as caught:
        ChatEnsemble.load(saved(tmp_path, f"hf:{tmp_path / 'notes.json'}")).invoke("q")
    assert SECRET not in str(caught.value)


def test_a_stored_prompt_is_only_text(tmp_path):
    prompt = [["human", [{"type": "image_url", "image_url": {"url": THERE}}]], ["placeholder", "{messages}"]]
    edit(saved(tmp_path), lambda manifest: manifest["members"][0].update(prompt=prompt))
    with pytest.raises(UsageError, match="a stored prompt must be"):
        ChatEnsemble.load(tmp_path)


WITH_KEY = {"api_key": SECRET, "model": "openai/a"}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda _: ChatEnsemble(models=[WITH_KEY]),
        lambda _: ChatEnsemble(models=[(SECRET, "openai/a")]),
        lambda _: ChatEnsemble(models=WITH_KEY),
        lambda _: ChatEnsemble(models=["openai/a"], fuser=WITH_KEY),
        lambda _: ChatEnsemble(models=["openai/a"], api_key=SECRET),
        lambda _: TopicClassifier([WITH_KEY], ["Parks", "Rents"]),
        lambda _: RunnableEnsemble([WITH_KEY]),
        lambda _: Member("openai/a", price=WITH_KEY),
        lambda _: Member("openai/a", api_base=f"http://me:{SECRET}@[127.0.0.1/v1"),
        lambda _: Member("openai/a", api_base=f"http://me:{SECRET}\\@127.0.0.1/v1"),
        lambda _: Member("openai/a", api_base=f"http://me:#{SECRET}@127.0.0.1/v1"),
        lambda _: Member("openai/a", api_base=f"http://me:/{SECRET}@127.0.0.1/v1"),
        lambda _: Member("openai/a", api_base=f"http://me:12/{SECRET}@127.0.0.1/v1"),
        lambda folder: ChatEnsemble.load(saved(folder), {"a": WITH_KEY}),
    ],
)
def test_no_mistake_shows_a_key(tmp_path, mistake):
    with pytest.raises(UsageError) as caught:
        mistake(tmp_path)
    assert "sk-" not in "".join(traceback.format_exception(caught.value))


def test_a_key_in_the_place_of_its_variable_is_not_saved(tmp_path):
    assert SECRET not in (saved(tmp_path, api_key_env=SECRET) / "ensemble.json").read_text()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_user_and_password_in_the_address_log_in(server, dialect):
    address = (server.url if dialect in DIALECTS[1:] else server.api_base).replace("//", "//me:p%40ss@")
    assert decision(ChatEnsemble(models=[Member(f"{dialect}/a", api_base=address)]).invoke("q"))["answer"] == "Parks"
    assert server.calls[0].headers["authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize("provider", ["azure", "gemini"])
def test_a_login_goes_beside_a_key_that_has_its_own_header(server, provider):
    member = Member(f"{provider}/a", api_base=server.url.replace("//", "//me:p%40ss@"), api_key=SECRET, retries=0)
    with suppress(ToplaError):  # The server does not speak these dialects.
        ChatEnsemble(models=[member]).invoke("q")
    headers = server.calls[0].headers
    assert headers["authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}" and SECRET in headers.values()


def test_a_password_that_the_server_repeats_is_hidden(server):
    server.reply = lambda call: Fault(401, f"p@ssword in {call.headers['authorization']} is wrong")
    with pytest.raises(ToplaError, match=r"\[hidden\] in Basic \[hidden\] is wrong"):
        ChatEnsemble(models=[Member("openai/a", api_base=server.api_base.replace("//", "//me:p%40ssword@"))]).invoke(
            "q"
        )


@pytest.mark.parametrize(("model", "key"), [("openai/a", SECRET), ("hosted_vllm/a", None)])
def test_a_password_and_a_key_cannot_share_a_header(server, model, key):
    member = Member(model, api_base=server.api_base.replace("//", "//me:sk-pass@"), api_key=key)
    with pytest.raises(UsageError, match="user and password") as caught:
        ChatEnsemble(models=[member]).invoke("q")
    assert "sk-" not in str(caught.value) and server.calls == []


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("deadline", "soon", "`deadline` should be a valid number"),
        ("deadline", -1, "`deadline` should be greater than 0"),
        ("quorum", 1.5, "`quorum` should be a valid integer"),
        ("raise_undecided", "no", "`raise_undecided` should be a valid boolean"),
        ("abstention", {"min_confidence": True}, "`abstention.min_confidence` should be a valid number"),
        ("choices", "ab", "`choices` should be a valid list"),
        ("members", [{"model": "openai/a", "name": "a", "k": "2"}], "ensemble.json, member 'a': k must be a whole"),
        ("members", [{"model": WITH_KEY, "name": "a"}], "`members[0].model` should be a valid string"),
    ],
)
def test_a_wrong_type_is_named(topla, tmp_path, key, value, message):
    edit(saved(tmp_path), lambda manifest: manifest.update({key: value}))
    assert message in (line := topla.refuses("ask", tmp_path, "q")) and SECRET not in line


@pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
@pytest.mark.parametrize("name", ["additional_drop_params", "allowed_openai_params", "extra_body"])
def test_a_wrong_type_in_params_is_named(server, tmp_path, name):
    with pytest.raises(UsageError, match=f"`{name}` in params must be"):
        ChatEnsemble.load(saved(tmp_path, api_base=server.api_base, params={name: 3})).invoke("q")


def places(value, path=()):
    yield path
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, inner in items:
        yield from places(inner, (*path, key))


@pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
def test_no_wrong_type_gives_a_traceback(tmp_path):
    rows, skills = number_records(62, {"a": 0.8, "b": 0.7}), ("openai/a", "openai/b")
    models = [Member(model, name=model[-1]) for model in skills]
    ChatEnsemble(models=models, task="number").fit(rows[:60], adaptive=True, out=tmp_path, progress=False)
    whole, wrong = json.loads((tmp_path / "ensemble.json").read_text()), ["soon", [None], {"x": []}, None, -1.5]
    for turn, (*parents, key) in enumerate(path for path in places(whole) if 0 < len(path) < 7):
        manifest = holder = copy.deepcopy(whole)
        for parent in parents:
            holder = holder[parent]
        holder[key] = wrong[turn % len(wrong)]
        (tmp_path / "ensemble.json").write_text(json.dumps(manifest))
        try:
            llm = ChatEnsemble.load(tmp_path)
        except UsageError as error:
            assert "\n" not in str(error)
            continue
        with suppress(ToplaError):
            assert len(list(llm.at(match="best").predict(rows[60:], progress=False))) == 2
