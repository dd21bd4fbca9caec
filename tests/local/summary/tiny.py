"""Small random LED and BART models, and a task that they can learn."""

import numpy as np
import torch
import transformers
from langchain_core.runnables import RunnableLambda
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from topla_lc import ChatEnsemble, Member

COLOURS = ["red", "green", "blue", "black", "white", "pink"]
EXPERTS = {"north": "a", "south": "b"}
MEMBERS = ("a", "b", "c")


def tokenizer():
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer, learner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special, alphabet = ["<s>", "<pad>", "</s>", "<mask>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    learner.train_from_iterator([" ".join(["", *COLOURS, *EXPERTS, "gate", "paint", "I", "say"])], trainer)
    names = dict(zip(("bos_token", "pad_token", "eos_token", "mask_token"), special, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=learner, **names)


def save_base(folder, kind="led", **settings):
    words = tokenizer()
    shape = {"d_model": 48, "dropout": 0.0, "init_std": 0.1, "vocab_size": len(words)}
    for half in ("encoder", "decoder"):
        shape |= {f"{half}_layers": 1, f"{half}_attention_heads": 4, f"{half}_ffn_dim": 96}
    if kind == "led":
        shape |= {"attention_window": 8, "max_encoder_position_embeddings": 4096}
    config = transformers.AutoConfig.for_model(kind, **shape | settings)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def said(member, question):
    """Each member names another colour, by the gate's number."""
    return COLOURS[np.random.default_rng(int(question.split()[-1])).permutation(len(COLOURS))[MEMBERS.index(member)]]


def gate_records(rows, start=0, gold="{} paint"):
    """Only one member knows a gate's colour, and the question says which. No vote can find it."""
    records = []
    for number in range(start, start + rows):
        side = list(EXPERTS)[number % 2]
        question = f"{side} gate {number:04}"
        outputs = {name: {"samples": [f"I say {said(name, question)}"]} for name in MEMBERS}
        records.append({"question": question, "gold": gold.format(said(EXPERTS[side], question)), "outputs": outputs})
    return records


def live_members():
    def member(name):
        return Member(RunnableLambda(lambda messages: f"I say {said(name, messages[-1].text)}"), name=name)

    return {name: member(name) for name in MEMBERS}


def pool(**settings):
    return ChatEnsemble(models=list(live_members().values()), **settings)
