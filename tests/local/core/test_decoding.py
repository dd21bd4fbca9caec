"""The fast path against the literal one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import pytest
import torch
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from tests.local.architectures import GROUPED
from tests.local.core import tiny
from tests.local.core.oracle import Oracle
from topla_lc.local.core.decoding import BatchDecoder, Schedule
from topla_lc.local.core.engine import FusionEngine
from topla_lc.local.core.settings import AlignmentName, FusionMethod, KernelName
from topla_lc.local.core.team import FusionTeam
from topla_lc.local.loaded import LoadedModel
from topla_lc.local.loading import load_model
from topla_lc.local.request import ReplyRequest

PROMPTS: list[list[BaseMessage]] = [
    [HumanMessage("How many loaves?")],
    [HumanMessage("Seven sailors sailed 2048 miles to the café in 日本, counting whales and whales and whales.")],
    [HumanMessage("Hi"), AIMessage("the answer is 16"), HumanMessage("Why?")],
]
LENGTH = 14


def decode(
    team: FusionTeam, prompts: Sequence[list[BaseMessage]], schedule: Schedule = "draft", **job: Any
) -> BatchDecoder:
    rows = [FusionEngine(team).start(ReplyRequest(messages, **{"max_tokens": LENGTH} | job)) for messages in prompts]
    decoding = BatchDecoder(team, rows, schedule)
    decoding.run()
    return decoding


def tokens_of(decoding: BatchDecoder) -> list[list[int]]:
    return [row.result().tokens for row in decoding.rows]


def assert_like_oracle(team: FusionTeam, **sampling: Any) -> Oracle:
    oracle = Oracle(team)
    expected = [oracle.reply(messages, LENGTH, **sampling) for messages in PROMPTS]
    assert tokens_of(decode(team, PROMPTS, **sampling)) == expected
    assert [tokens_of(decode(team, [messages], **sampling))[0] for messages in PROMPTS] == expected
    return oracle


@pytest.mark.parametrize("kernel", get_args(KernelName))
@pytest.mark.parametrize("alignment", get_args(AlignmentName))
def test_every_alignment_and_kernel(models: list[LoadedModel], alignment: AlignmentName, kernel: KernelName) -> None:
    assert assert_like_oracle(FusionTeam.of(models, alignment, FusionMethod(kernel=kernel))).overturns > 0


@pytest.mark.parametrize(
    "method",
    [
        FusionMethod(consistency="none"),
        FusionMethod(consistency="token"),
        FusionMethod(consistency="model"),
        FusionMethod(entropy_term=False),
        FusionMethod(top_k=None, main_weight_floor=0.2),
        FusionMethod(top_k=1),
        FusionMethod(sum_over_support=False, main_weight_floor=0.0),
        FusionMethod(main_ends_text=False, keep_main_prefix=False),
    ],
    ids=["average", "token", "model", "no entropy", "no cut", "top 1", "whole vocabulary", "no rules"],
)
def test_every_option(models: list[LoadedModel], method: FusionMethod) -> None:
    assert_like_oracle(FusionTeam.of(models, "unite", method))


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0), (0, 0)])
def test_any_model_can_be_the_main_one(models: list[LoadedModel], order: tuple[int, ...]) -> None:
    assert_like_oracle(FusionTeam.of([models[index] for index in order], "unite", FusionMethod()))


@pytest.mark.parametrize("alignment", ["unite", "deepen"])
def test_seeded_sampling(models: list[LoadedModel], alignment: AlignmentName) -> None:
    assert assert_like_oracle(FusionTeam.of(models, alignment, FusionMethod()), temperature=0.8, seed=5).overturns > 0


def test_schedules_give_the_same_tokens_in_fewer_passes(models: list[LoadedModel]) -> None:
    team = FusionTeam.of(models, "unite", FusionMethod())
    every, skip, draft = (decode(team, PROMPTS[:1], name, max_tokens=80) for name in ("every_step", "skip", "draft"))
    assert tokens_of(every) == tokens_of(skip) == tokens_of(draft) == [Oracle(team).reply(PROMPTS[0], 80)]
    assert len(every.rows[0].final) == every.readers[1].passes > skip.readers[1].passes > draft.readers[1].passes


def test_confirmed_guesses_save_passes_of_the_main_model(tmp_path: Path, models: list[LoadedModel]) -> None:
    # With its attention silenced, the next token depends on the last alone, so the text soon repeats.
    looping = tiny.save_model(tmp_path, "llama", models[0].tokenizer, num_hidden_layers=1, **GROUPED)
    main = load_model(looping, device=str(models[0].device), dtype="float32")
    main.model.model.layers[0].self_attn.o_proj.weight.data.zero_()
    team = FusionTeam.of([main, models[1]], "unite", FusionMethod(main_weight_floor=0.95))
    decoding = decode(team, PROMPTS[:1], max_tokens=100)
    assert tokens_of(decoding) == [Oracle(team).reply(PROMPTS[0], 100)]
    assert decoding.readers[0].passes < 0.8 * len(decoding.rows[0].final)


def test_an_assistant_drops_out_when_the_reply_outgrows_its_context(tmp_path: Path, models: list[LoadedModel]) -> None:
    short = tiny.save_model(tmp_path, "gpt2", models[1].tokenizer, n_positions=12)
    team = FusionTeam.of(
        [models[0], load_model(short, device=str(models[0].device), dtype="float32")], "unite", FusionMethod()
    )
    result = decode(team, PROMPTS[:1], trace=True).rows[0].result()
    assert result.tokens == Oracle(team).reply(PROMPTS[0], LENGTH)
    assert result.trace[0]["weights"][1] > 0
    assert result.trace[-1]["weights"] == [1, 0]


def test_the_reply_ends_with_the_main_models_context(tmp_path: Path, models: list[LoadedModel]) -> None:
    short = load_model(tiny.save_model(tmp_path, "gpt2", models[1].tokenizer, n_positions=40), dtype="float32")
    results = [
        row.result()
        for row in decode(FusionTeam.of([short], "unite", FusionMethod()), PROMPTS[::2], max_tokens=99).rows
    ]
    assert [(result.prompt_tokens + len(result.tokens), result.finish) for result in results] == [(40, "length")] * 2


def test_the_main_model_decides_when_the_text_ends(models: list[LoadedModel], monkeypatch: pytest.MonkeyPatch) -> None:
    team = FusionTeam.of(models, "unite", FusionMethod())
    trace = decode(team, PROMPTS[:1], trace=True).rows[0].result().trace
    place = next(index for index, step in enumerate(trace) if step["overturned_by"])
    before = tokens_of(decode(team, PROMPTS[:1]))[0][:place]
    overturned = int(Oracle(team).next_token(PROMPTS[0], before)[0].argmax())
    monkeypatch.setattr(team.vocabulary, "ends", frozenset([overturned]))
    assert tokens_of(decode(team, PROMPTS[:1])) == [[*before, overturned]]
    unruled = tokens_of(decode(replace(team, method=FusionMethod(main_ends_text=False)), PROMPTS[:1]))[0]
    assert unruled[place] != overturned


def test_the_main_models_token_is_kept_against_its_own_prefix(models: list[LoadedModel]) -> None:
    team = FusionTeam.of(models, "unite", FusionMethod())
    fused = decode(team, PROMPTS[:1], trace=True).rows[0].result()
    place = next(index for index, step in enumerate(fused.trace) if step["overturned_by"])
    own, winner = int(Oracle(team).next_token(PROMPTS[0], fused.tokens[:place])[0].argmax()), fused.tokens[place]
    team.vocabulary.pieces[winner] = team.vocabulary.pieces[own] + b"s"
    assert tokens_of(decode(team, PROMPTS[:1]))[0][place] == own
    assert (
        tokens_of(decode(replace(team, method=FusionMethod(keep_main_prefix=False)), PROMPTS[:1]))[0][place] == winner
    )


def test_the_trace_has_the_papers_weights_and_names_who_overturned(models: list[LoadedModel]) -> None:
    team = FusionTeam.of(models, "unite", FusionMethod())
    result, oracle = decode(team, PROMPTS[:1], trace=True).rows[0].result(), Oracle(team)
    assert result.tokens == oracle.reply(PROMPTS[0], LENGTH)
    for place, (step, token) in enumerate(zip(result.trace, result.tokens, strict=True)):
        main, _, weights = oracle.next_token(PROMPTS[0], result.tokens[:place])
        assert step["weights"] == pytest.approx(weights, abs=1e-3)
        assert bool(step["overturned_by"]) == (token != main.argmax()) == (step["token"] != step["main_token"])
        assert set(step["overturned_by"]) <= {loaded.name for loaded in models[1:]}


@pytest.mark.parametrize("index", range(3))
def test_with_no_assistants_the_tokens_are_those_of_generate(models: list[LoadedModel], index: int) -> None:
    loaded = models[index]
    padding = list(range(len(loaded.tokenizer), loaded.model.config.vocab_size)) or None
    for row in decode(FusionTeam.of([loaded], "unite", FusionMethod()), PROMPTS, max_tokens=30).rows:
        prompt = torch.tensor([row.prompt.tokens], device=loaded.device)
        expected = loaded.model.generate(prompt, max_new_tokens=30, do_sample=False, suppress_tokens=padding)
        assert row.result().tokens == expected[0, prompt.shape[1] :].tolist()
