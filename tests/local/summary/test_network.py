"""The network against transformers' own LED and BART."""

from dataclasses import replace

import pytest
import torch
import transformers

from tests.local.summary.tiny import save_base
from topla_lc import UsageError
from topla_lc.local.loading import load_model
from topla_lc.local.summary.encoder import EncoderBatch, encode
from topla_lc.local.summary.layout import Passage
from topla_lc.local.summary.start import start_from

WORDS = "red green blue black white pink gate"


def inputs_of(led, *repeats):
    passages = [Passage(f"{WORDS} " * (1 + n % 50), ((f"{WORDS} " * n,), ("pink",))) for n in repeats]
    return list(map(led.layout.lay, passages))


def as_arguments(batch):
    return {
        "input_ids": batch.tokens,
        "attention_mask": batch.is_real.long(),
        "global_attention_mask": batch.is_global.long(),
    }


@pytest.mark.parametrize("window", [[8, 32], 300])
def test_the_encoder_equals_transformers_own(tmp_path, window):
    led = start_from(save_base(tmp_path, attention_window=window, encoder_layers=2), 2, None, 0)
    batch = EncoderBatch.of(inputs_of(led, 1, 45, 103), led.device)
    with torch.no_grad():
        ours, theirs = encode(led.network.led.encoder, batch), led.network.led.encoder(**as_arguments(batch))[0]
    assert ours.shape[1] > 700
    torch.testing.assert_close(ours[batch.is_real], theirs[batch.is_real], atol=1e-4, rtol=0)


@pytest.mark.parametrize("repeats", [(1, 4), (350,)], ids=["short", "recomputed"])
def test_the_loss_and_its_gradient_equal_transformers_own(base, repeats):
    led = start_from(base, 2, None, 0)
    network, inputs, answers = led.network.train(), inputs_of(led, *repeats), [[7, 8, 9], [10]][: len(repeats)]
    weight = network.led.encoder.layers[0].self_attn.longformer_self_attn.key_global.weight
    ours, theirs = led.loss(inputs, answers), 0
    for row, answer in zip(inputs, answers, strict=True):
        fed = torch.tensor([[2, 0, *answer]], device=led.device)
        logits = network(**as_arguments(EncoderBatch.of([row], led.device)), decoder_input_ids=fed).logits
        theirs -= logits[0, 1:, : led.layout.first_marker].log_softmax(1)[range(len(answer) + 1), [*answer, 2]].sum()
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(loss, weight) for loss in (ours, theirs)), atol=1e-4, rtol=0)


def test_a_loaded_copy_of_the_base_model_is_left_alone(base):
    shared, tokens = load_model(base, device="cpu").model, torch.tensor([[0, 7, 8, 2]])
    before = shared(tokens, decoder_input_ids=tokens).logits
    led = start_from(base, 2, None, 0)
    led.network.train()
    led.loss(inputs_of(led, 1), [[7]]).backward()
    torch.optim.SGD(led.network.parameters(), 1.0).step()
    assert torch.equal(shared(tokens, decoder_input_ids=tokens).logits, before)


def test_greedy_text_equals_generate(tmp_path):
    led = start_from(save_base(tmp_path, init_std=0.6), 2, None, 0)
    inputs = inputs_of(led, 1, 9, 3)
    # With a word that the first input soon writes as the end, the inputs end at different steps.
    end = list(led.greedy(inputs, 7))[2][0][0]
    steps = list(replace(led, layout=replace(led.layout, end=end)).greedy(inputs, 7))
    ours = [[step[row][0] for step in steps if row in step] for row in range(3)]
    markers = list(range(led.layout.first_marker, led.network.config.vocab_size))
    for row, tokens in zip(inputs, ours, strict=True):
        arguments = as_arguments(EncoderBatch.of([row], led.device))
        opening = torch.tensor([[2, 0]], device=led.device)
        theirs = led.network.generate(
            **arguments, decoder_input_ids=opening, max_new_tokens=8, suppress_tokens=markers, eos_token_id=end
        )
        assert theirs[0, 2:].tolist() == tokens
    assert len(set(map(len, ours))) > 1


def test_a_converted_bart_gives_barts_logits_and_reads_far_more(tmp_path):
    folder = save_base(tmp_path, "bart", max_position_embeddings=128, encoder_layers=2)
    led = start_from(folder, 2, None, 0)
    bart = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).to(led.device)
    tokens, fed = torch.arange(4, 100, device=led.device)[None], torch.tensor([[2, 0, 7, 8]], device=led.device)
    with torch.no_grad():
        ours = led.network(tokens, global_attention_mask=(tokens < 12).long(), decoder_input_ids=fed).logits
        torch.testing.assert_close(ours[..., :-6], bart(tokens, decoder_input_ids=fed).logits, atol=2e-5, rtol=0)
    (longest,) = inputs_of(led, 5000)
    assert len(longest.tokens) == 16_384
    assert next(led.greedy([longest], 1))[0][1] < 0


def test_an_unfit_base_is_named(tmp_path, base):
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    with pytest.raises(UsageError, match=r"must be an LED or a BART, and .* is t5"):
        start_from(str(tmp_path / "t5"), 2, None, 0)
    with pytest.raises(UsageError, match="scales its embeddings"):
        start_from(save_base(tmp_path / "scaled", "bart", scale_embedding=True), 2, None, 0)
    transformers.BartConfig().save_pretrained(tmp_path / "bare")
    with pytest.raises(UsageError, match="has no tokenizer"):
        start_from(str(tmp_path / "bare"), 2, None, 0)
    with pytest.raises(UsageError, match="room for 48 to 4096 tokens, not 5000"):
        start_from(base, 2, 5000, 0)
