"""Members and fusions of every unusual architecture, against transformers' own `generate` and uncached passes."""

import pytest
import torch
from langchain_core.messages import HumanMessage

from tests.local import architectures
from tests.local.architectures import ROPE_SWITCH, UNUSUAL
from topla_lc.local.core.engine import FusionEngine
from topla_lc.local.core.settings import FusionMethod
from topla_lc.local.core.team import FusionTeam
from topla_lc.local.engine import LocalEngine
from topla_lc.local.loading import load_model
from topla_lc.local.request import ReplyRequest
from topla_lc.local.scoring import OptionScorer

LENGTH = 6


@pytest.fixture(scope="module", params=[*UNUSUAL, "gemma2"])
def loaded(request, tmp_path_factory, device):
    return load_model(architectures.save(tmp_path_factory.mktemp("m"), request.param), device=device, dtype="float32")


def prompts_for(loaded):
    """Each of these characters is one token. With LongRoPE, the replies end before, cross, and begin at its switch."""
    lengths = (5, ROPE_SWITCH - 2, ROPE_SWITCH, ROPE_SWITCH + 1) if loaded.rope_switch else (5, 11)
    return [("#$%&+" * 9)[:length] for length in lengths]


@torch.inference_mode()
def next_logits(loaded, tokens):
    return loaded.model(input_ids=torch.tensor([tokens], device=loaded.device), use_cache=False).logits[0]


def greedy(loaded, prompt):
    tokens, reply = loaded.tokenizer.encode(prompt), []
    while len(reply) < LENGTH and loaded.tokenizer.eos_token_id not in reply:
        reply.append(int(next_logits(loaded, tokens + reply)[-1].argmax()))
    return reply


def test_replies_are_the_same_alone_in_a_batch_and_in_a_fusion(loaded):
    requests = [ReplyRequest([HumanMessage(prompt)], LENGTH) for prompt in prompts_for(loaded)]
    expected = [greedy(loaded, prompt) for prompt in prompts_for(loaded)]
    fusion = FusionEngine(FusionTeam.of([loaded, loaded], "gac", FusionMethod(main_weight_floor=1.0)))
    assert [reply.tokens for reply in fusion.run(requests)] == expected
    for request, tokens in zip(requests, expected, strict=True):
        text = loaded.tokenizer.decode(tokens, skip_special_tokens=True)
        for k in (1, 2):
            assert [sample.text for sample in LocalEngine(loaded).sample(request, [None] * k)] == [text] * k


@torch.inference_mode()
def test_option_scores_equal_a_whole_pass_for_each(loaded):
    scorer, options = OptionScorer(loaded), [[7], [8, 9], [8, 10, 11, 12]]
    for prompt in map(loaded.tokenizer.encode, prompts_for(loaded) * 2):
        expected = [
            next_logits(loaded, prompt + one[:-1])[-len(one) :].log_softmax(1)[range(len(one)), one].sum().item()
            for one in options
        ]
        assert scorer.log_likelihoods(prompt, options).tolist() == pytest.approx(expected, abs=5e-3)
