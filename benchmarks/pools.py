"""The recorded pools that the benchmarks share, and how they are split."""

import sys
from pathlib import Path

import numpy as np

from topla_lc.records.files import read_records
from topla_lc.records.record import Record

SMALL_POOL = [
    "gpt-3.5-turbo-0125",
    "Qwen2-7B-Instruct",
    "yi-large",
    "Meta-Llama-3-8B-Instruct",
    "Yi-1.5-9B-Chat",
    "Mixtral-8x7B-Instruct-v0.1",
    "command-r",
    "gemma-2-2b-it",
]
MIDDLE_POOL = [
    "Meta-Llama-3-70B",
    "Meta-Llama-3_1-70B",
    "Qwen1.5-110B",
    "jamba-1.5-large",
    "Qwen1.5-72B-Chat",
    "Meta-Llama-3_1-8B-Instruct",
    "Mixtral-8x7B-Instruct-v0.1",
    "Yi-34B",
    "Phi-3-mini-4k-instruct",
    "mathstral-7B",
]
SPLITS = 5
UNSEEN_SHARE = 0.3


def data_folder() -> Path:
    if len(sys.argv) < 2:
        sys.exit("Give the data folder as the first argument.")
    return Path(sys.argv[1])


def load(name: str, raw_replies: bool = False) -> list[Record]:
    """With `raw_replies`, the answers that the data's makers read are dropped."""
    records = list(read_records(data_folder() / f"{name}.jsonl.gz"))
    if not raw_replies:
        return records
    rows = [dict(record.fields) for record in records]
    return list(
        read_records(
            row | {"outputs": {model: {"samples": output["samples"]} for model, output in row["outputs"].items()}}
            for row in rows
        )
    )


def seen_and_unseen(records: list[Record], seed: int) -> tuple[list[Record], list[Record]]:
    """A 70/30 split that keeps the repeats of a question together."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(" ".join((record.question or str(record.id)).casefold().split()), []).append(record)
    ordered = list(groups.values())
    shuffled = [ordered[index] for index in np.random.default_rng([seed, 1]).permutation(len(ordered))]
    cut = round(UNSEEN_SHARE * len(shuffled))
    return [r for group in shuffled[cut:] for r in group], [r for group in shuffled[:cut] for r in group]
