"""Banking intents, live: local models and one on llama-server are asked, pruned, fitted, reloaded and put in a chain.

    python -m benchmarks.live_banking DATA [WORK_FOLDER]

A work folder keeps the samples, so that a stopped run can go on.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from langchain_core.prompts import ChatPromptTemplate

from benchmarks.pools import SPLITS, accuracy, data_folder, informed, print_header, print_row, seen_and_unseen
from tests.llama import llama_server
from topla_lc import ChatEnsemble, cli
from topla_lc.data.record_files import read_records
from topla_lc.fitting.examples import labelled
from topla_lc.members.replay import recorded_members
from topla_lc.pipeline.ensemble import Ensemble

MODELS = (
    "hf:google/flan-t5-small",
    "hf:google/flan-t5-base",
    "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
    "hf:openai-community/gpt2",
)
SERVED = "HuggingFaceTB/SmolLM2-360M-Instruct"
MESSAGE = "I think someone took my wallet, and my card was in it."


def topla(*arguments: object) -> None:
    assert cli.run([str(argument) for argument in arguments]) == 0


def mean_of_splits(path: Path) -> None:
    records = list(read_records(path))
    pool, rows = recorded_members(records), {}
    for seed in range(SPLITS):
        seen, unseen = seen_and_unseen(records, seed)

        def score(names: list[str], method: str | None, seed: int = seed, seen: list = seen, unseen: list = unseen):
            llm = ChatEnsemble(models=[pool[name] for name in names], task="choice")
            llm = llm.fit([r.fields for r in seen], method=method, seed=seed, progress=False) if method else llm
            fitted: Ensemble = llm._ensemble
            return accuracy(fitted.decider, informed(fitted, labelled(unseen, fitted.spec, pool))), len(llm.team)

        for name in pool:
            rows.setdefault(f"`{name}`", []).append([score([name], None)[0], score([name], "auto")[0], 1])
        rows.setdefault("Plain vote", []).append([score(list(pool), None)[0], np.nan, len(pool)])
        for method in ("paper", "auto"):
            rows.setdefault(f"`--method {method}`", []).append([np.nan, *score(list(pool), method)])
    print_header("", "Unfitted", "Fitted", "Models")
    for name, figures in rows.items():
        print_row(name, *("" if np.isnan(mean) else mean for mean in np.mean(figures, axis=0).tolist()))


def main(folder: Path) -> None:
    records, saved = folder / "banking.jsonl", folder / "ensemble"
    with llama_server(SERVED, slots=1) as server:
        pool = "".join(f'[[members]]\nmodel = "{model}"\n' for model in MODELS)
        served = f'model = "openai/smol-360m"\napi_base = "{server.api_base}"\nmax_concurrency = 1\nmax_tokens = 2\n'
        (folder / "pool.toml").write_text(f"{pool}[[members]]\n{served}price = [0, 0]\n")
        if not records.exists():
            topla(
                "collect",
                data_folder() / "banking.csv",
                "--task",
                "choice",
                "--pool",
                folder / "pool.toml",
                "--out",
                records,
            )
        topla("prune", records, "--task", "choice", "--method", "paper", "--top", 3)
        topla("fit", records, "--task", "choice", "--out", saved, "--api-base", server.api_base)
        chain = ChatPromptTemplate([("user", "{message}")]) | ChatEnsemble.load(saved)
        decision = chain.invoke({"message": MESSAGE}).response_metadata["ensemble"]
        print(f"\n{MESSAGE} -> {decision['answer']} ({decision['confidence']:.2f}), missing: {decision['missing']}")
    mean_of_splits(records)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[2] if sys.argv[2:] else scratch))
