"""What a checkpoint or its user may ask for, and too little memory."""

import pytest
import torch
import transformers
from langchain_core.messages import HumanMessage

from tests.local import architectures
from topla_lc import ChatCoRE, ChatEnsemble, Member, UsageError
from topla_lc.local import loading
from topla_lc.local.engine import LocalEngine
from topla_lc.local.loading import load_model
from topla_lc.local.memory import in_batches
from topla_lc.local.request import ReplyRequest

ASKED = [HumanMessage("What did the baker sell?")]
OPTIONS = ["loaves", "whales", "16", "the river", "seals"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return architectures.save(tmp_path_factory.mktemp("m"), "llama")


def texts(loaded, k):
    return [sample.text for sample in LocalEngine(loaded).sample(ReplyRequest(ASKED, 8), [None] * k)]


@pytest.mark.parametrize(
    "settings",
    [
        {"use_cache": False},
        {"cache_implementation": "static"},
        {"return_dict_in_generate": True, "do_sample": True, "num_return_sequences": 3},
        {"prompt_lookup_num_tokens": 3, "stop_strings": ["e"], "prefill_chunk_size": 2, "max_time": 1e-9},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_checkpoints_way_of_running_generate_changes_nothing(folder, tmp_path, settings):
    own = architectures.save(tmp_path, "llama", use_cache=settings.get("use_cache", True))
    architectures.amend(own, "generation_config.json", **settings)
    assert texts(load_model(own), 1) + texts(load_model(own), 2) == texts(load_model(folder), 1) * 3


def test_a_checkpoints_rules_for_logits_hold(tmp_path):
    own = architectures.save(tmp_path, "llama")
    architectures.amend(own, "generation_config.json", suppress_tokens=[token for token in range(300) if token != 9])
    assert texts(load_model(own), 2) == [load_model(own).tokenizer.decode([9] * 8)] * 2


@pytest.mark.parametrize("first", ["cpu", "disk"])
def test_a_model_can_span_places(folder, first):
    places = dict.fromkeys(["model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    places |= {"model.embed_tokens": first, "model.layers.1": "disk"}
    spread, whole = load_model(folder, device_map=places, dtype="float32"), load_model(folder, device="cpu")
    assert spread.model.model.layers[1].mlp.up_proj.weight.is_meta
    assert texts(spread, 2) == texts(whole, 2)
    expected = LocalEngine(whole).score_options(ASKED, OPTIONS).probs
    assert LocalEngine(spread).score_options(ASKED, OPTIONS).probs == pytest.approx(expected, abs=1e-5)
    fused = ChatCoRE(main=folder, assistants=[folder], device_map={folder: places}, dtype="float32", max_tokens=8)
    assert fused.engine().team.main is spread
    assert fused.invoke(ASKED).content == fused.model_copy(update={"device_map": None}).invoke(ASKED).content


def test_a_revision_pins_every_file_and_weights_go_straight_to_their_device(folder, monkeypatch):
    asked = []
    for kind in (transformers.AutoConfig, transformers.AutoTokenizer, transformers.AutoModelForCausalLM):

        def from_the_folder(name, read=kind.from_pretrained, **options):
            if name == "org/tiny":
                asked.append((options.get("revision"), str(options.get("device_map"))))
            return read(folder, **options)

        monkeypatch.setattr(kind, "from_pretrained", from_the_folder)
    member = Member("hf:org/tiny", max_tokens=2, params={"revision": "v1", "device": "cpu"})
    pinned = ChatEnsemble(models=[member], task="choice", choices=OPTIONS)
    pinned.invoke(ASKED)
    ChatCoRE(main="org/tiny", revision={"org/tiny": "v2"}, device="cpu").engine()
    assert asked == [(revision, place) for revision in ("v1", "v2") for place in ("None", "None", "cpu")]


def test_emulated_bfloat16_is_not_the_default(monkeypatch):
    monkeypatch.setattr(loading, "_checked_device", torch.device)
    monkeypatch.setattr(loading, "shared", lambda key, _: key[-1])
    for is_native, dtype in ((False, "float32"), (True, "bfloat16")):
        monkeypatch.setattr(
            torch.cuda, "is_bf16_supported", lambda including_emulation=True, n=is_native: n or including_emulation
        )
        assert load_model("org/tiny", device="cuda") == dtype


@pytest.mark.skipif(transformers.utils.is_bitsandbytes_available(), reason="needs bitsandbytes to be missing")
def test_a_missing_package_is_named(tmp_path):
    own = architectures.save(tmp_path, "llama")
    architectures.amend(own, "config.json", quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    with pytest.raises(UsageError, match=r"cannot load the local model.*bitsandbytes"):
        load_model(own)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"device": "cpu", "device_map": "auto"}, "not both"),
        ({"device_map": "everywhere"}, "device_map"),
        ({"device_map": ["cpu"]}, "device_map"),
        ({"revision": 3}, "revision"),
        ({"chat_template_kwargs": "fast"}, "chat_template_kwargs"),
        ({"chat_template_kwargs": {"tokenize": True}}, "'tokenize' is not one"),
    ],
)
def test_mistakes(folder, params, message):
    with pytest.raises(UsageError, match=message):
        ChatEnsemble(models=[Member(f"hf:{folder}", params=params)]).invoke("q")
    with pytest.raises(UsageError, match=message):
        ChatCoRE(main=folder, **params).invoke("q")


def test_batches_are_halved_until_they_fit_and_stay_so():
    sizes = []

    def work(batch):
        sizes.append(len(batch))
        if len(batch) > 2 or 99 in batch:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return [1 / item for item in batch]

    assert in_batches(work, range(1, 8)) == [1 / item for item in range(1, 8)]
    assert sizes == [7, 4, 2, 2, 2, 1]
    with pytest.raises(torch.OutOfMemoryError):
        in_batches(work, [1, 99])
    with pytest.raises(ZeroDivisionError):
        in_batches(work, [1, 0])


@pytest.mark.parametrize("fused", [False, True])
def test_too_little_memory_for_a_batch_changes_no_result(folder, device, fused):
    loaded, refused = load_model(folder, device=device, dtype="float32"), []
    llm = ChatCoRE(main=folder, assistants=[folder], device=device, dtype="float32")
    engine, request = llm.engine() if fused else LocalEngine(loaded), ReplyRequest(ASKED, 6, temperature=1.0)

    def allocate(_, inputs):
        if len(inputs[0]) > 2:
            refused.append(len(inputs[0]))
            raise torch.OutOfMemoryError("CUDA out of memory")

    samples, scores = engine.sample(request, range(5)), engine.score_options(ASKED, OPTIONS)
    with loaded.model.model.layers[1].mlp.register_forward_pre_hook(allocate):
        assert engine.sample(request, range(5)) == samples
        assert engine.score_options(ASKED, OPTIONS).probs == pytest.approx(scores.probs, abs=1e-4)
    assert refused.count(5) == 2
