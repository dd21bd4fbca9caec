"""Random-weight models, small enough for a literal implementation, with tokenizers of every common kind."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

TEXT = """The baker sold 16 loaves on Monday and 125 on Friday, so how many loaves were sold in all?
A river runs through the old town, and the bridges over the river are older than the town hall.

She said that the café was naïve to price a crème brûlée at €12 when 日本 sells it for less.
Seven sailors sailed 2048 miles to the northern islands, counting whales, seals and seagulls.
User: what is the answer? Assistant: the answer is that there is no answer to this question.
"""
CHAT = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}<s>assistant\n"
INSTRUCT = "{% for m in messages %}[{{ m.role }}] {{ m.content }} {% endfor %}[reply]"


def byte_level(size: int, *, split_digits: bool = False, template: str | None = None) -> Any:
    tokenizer = Tokenizer(models.BPE())
    digits = [pre_tokenizers.Digits(individual_digits=True)] if split_digits else []
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*digits, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def sentencepiece(size: int, *, template: str | None = None) -> Any:
    """Llama 2's kind: a marked space that also opens every text, and bytes for characters that it lacks."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    known = TEXT.encode("ascii", "ignore").decode().replace("\n", " ")
    learner.train_from_iterator([known], trainers.BpeTrainer(vocab_size=size - 259, show_progress=False))
    learnt = json.loads(learner.to_str())["model"]
    tokens = ["<unk>", "</s>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocabulary, merges = {token: index for index, token in enumerate(tokens)}, list(map(tuple, learnt["merges"]))
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", bos_token="<s>", eos_token="</s>", chat_template=template
    )


def save_model(folder: Path, kind: str, tokenizer: Any, *, seed: int = 0, padding: int = 0, **settings: Any) -> str:
    """Its weights are large enough for the context to matter and for a few tokens to stand out."""
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.5}
    tokens = {"vocab_size": len(tokenizer) + padding, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(kind, bos_token_id=None, pad_token_id=None, **tokens, **shape | settings)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
