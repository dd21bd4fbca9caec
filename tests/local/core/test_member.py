"""A fusion as a member of an ensemble."""

import threading

import numpy as np
import pytest
from langchain_core.messages import HumanMessage

from tests.local.core.conftest import Folders
from tests.local.core.oracle import Oracle
from topla_lc import ChatCoRE, ChatEnsemble, Member
from topla_lc.errors import EnsembleError
from topla_lc.local.core.engine import FusionEngine
from topla_lc.local.core.settings import AlignmentName, FusionMethod
from topla_lc.local.core.team import FusionTeam
from topla_lc.local.engine import LocalEngine
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.request import ReplyRequest
from topla_lc.local.scoring import OptionScorer
from topla_lc.members.build import named_members

ASKED = [HumanMessage("What did the baker sell?")]
OPTIONS = ["loaves", "loaves and whales", "16", "125", "café", "the river", "the town", "seals", "日本", "a"]


def test_samples_are_the_replies_for_each_seed(folders: Folders, device: str) -> None:
    llm = ChatCoRE(main=folders.chat, assistants=[folders.base], device=device, dtype="float32", stop=["e"])
    for temperature in (0.0, 1.0):
        call = {"temperature": temperature, "max_tokens": 10}
        samples = llm.engine().sample(ReplyRequest(ASKED, stop=["z"], **call), [3, 4, 5])
        replies = [llm.invoke(ASKED, seed=seed, stop=["e", "z"], **call) for seed in (3, 4, 5)]
        assert [sample.text for sample in samples] == [reply.content for reply in replies]
        assert [sample.usage.input_tokens for sample in samples] == [replies[0].usage_metadata["input_tokens"], 0, 0]


def test_cancelled_samples_end_at_once(models: list[LoadedModel]) -> None:
    cancelled = threading.Event()
    cancelled.set()
    engine = FusionEngine(FusionTeam.of(models, "unite", FusionMethod()))
    (sample,) = engine.sample(ReplyRequest(ASKED, 99, temperature=1, cancelled=cancelled), [None])
    assert sample.usage.output_tokens == 0


@pytest.mark.parametrize("index", [0, 2])
def test_with_no_assistants_options_score_as_for_the_single_model(models: list[LoadedModel], index: int) -> None:
    fused = FusionEngine(FusionTeam.of([models[index]], "unite", FusionMethod())).score_options(ASKED, OPTIONS)
    single = LocalEngine(models[index]).score_options(ASKED, OPTIONS)
    assert np.log(fused.probs) == pytest.approx(np.log(single.probs), abs=1e-2)
    assert fused.usage == single.usage


@pytest.mark.parametrize("alignment", ["unite", "deepen"])
def test_options_score_by_the_uncut_fused_distribution(models: list[LoadedModel], alignment: AlignmentName) -> None:
    team, oracle = (
        FusionTeam.of(models, alignment, FusionMethod()),
        Oracle(FusionTeam.of(models, alignment, FusionMethod(top_k=None))),
    )
    prompt = team.prompt(ASKED)
    shared, endings = OptionScorer(models[0]).encode(prompt.text, OPTIONS)
    opening = shared[len(prompt.tokens) :]
    expected = np.ones(len(OPTIONS))
    for option, ending in enumerate(endings):
        for place, token in enumerate(ending):
            fused = oracle.next_token(ASKED, opening + ending[:place])[1]
            expected[option] *= fused[token] / fused.sum()
    scored = FusionEngine(team).score_options(ASKED, OPTIONS)
    assert np.log(scored.probs) == pytest.approx(np.log(expected / expected.sum()), abs=1e-2)


def test_a_prompt_that_is_too_long_is_the_members_error(folders: Folders) -> None:
    with pytest.raises(EnsembleError, match="too long"):
        ChatEnsemble(models=[f"core:{folders.chat}+{folders.base}"], task="choice", choices=OPTIONS).invoke("x" * 1100)


def test_an_ensemble_takes_a_fusion_by_name_or_as_an_object(folders: Folders) -> None:
    fusion = ChatCoRE(main=folders.chat, assistants=[folders.base], kernel="power")
    named = Member(f"core:{folders.chat}+{folders.base}", params={"kernel": "power"})
    decisions = [
        ChatEnsemble(models=[member], task="choice", choices=OPTIONS[:3]).invoke(ASKED).response_metadata["ensemble"]
        for member in (fusion, named)
    ]
    assert decisions[0]["answer"] in OPTIONS[:3]
    assert decisions[0]["distribution"] == decisions[1]["distribution"]


@pytest.mark.parametrize(("settings", "temperature"), [({}, 0.7), ({"temperature": 0.0}, 0.0)])
def test_a_temperature_that_is_set_holds_in_an_ensemble(settings, temperature):
    (member,) = named_members([ChatCoRE(main="some/model", **settings)])
    assert member.temperature == temperature
