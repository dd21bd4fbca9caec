"""Each model alone, the plain average, CoRE and a fitted CoRE, on next words and on TriviaQA's answers.

python -m benchmarks.core_quality DATA_FOLDER --pool like|weak [--only words|answers]
"""

import argparse
import csv
import gzip
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from scipy.stats import binomtest

from topla_lc import ChatCoRE
from topla_lc.local.core.choosing import choose, fitted_from, paired_gain, tally_of
from topla_lc.local.core.decoding import BatchDecoder
from topla_lc.local.core.engine import FusionEngine
from topla_lc.local.core.packing import Query
from topla_lc.local.core.passages import read_passages
from topla_lc.local.core.readers import LogitsReader
from topla_lc.local.core.settings import FusionMethod
from topla_lc.local.core.team import FusionTeam
from topla_lc.local.request import ReplyRequest

POOLS = {
    "like": ["HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-410m", "openai-community/gpt2-medium"],
    "weak": ["HuggingFaceTB/SmolLM2-360M-Instruct", "EleutherAI/pythia-160m", "openai-community/gpt2"],
}
EXAMPLES = [
    ("Which river flows through Budapest?", "Danube"),
    ("Who wrote the novel Middlemarch?", "George Eliot"),
    ("Which metal has the chemical symbol W?", "Tungsten"),
    ("In which sport is the Davis Cup contested?", "Tennis"),
    ("Which band recorded the album Rumours?", "Fleetwood Mac"),
]
BATCH, MAX_TOKENS, CORRUPTED_SHARE = 50, 10, 0.2
TEXTS, FOLDS, LABELLED = 250, 5, 100


class Remembering:
    """A reader that never works out the same logits twice: the teams mostly write the same tokens."""

    def __init__(self, reader: LogitsReader) -> None:
        self._reader, self.can_rewind, self.passes = reader, reader.can_rewind, 0
        self._known: dict[tuple[int, ...], torch.Tensor] = {}

    def logits(self, queries: Sequence[Query]) -> torch.Tensor:
        if new := [(row, tokens) for row, tokens in queries if tuple(tokens) not in self._known]:
            self._known |= zip((tuple(tokens) for _, tokens in new), self._reader.logits(new), strict=True)
        return torch.stack([self._known[tuple(tokens)] for _, tokens in queries])


def conversation(question: str) -> list[BaseMessage]:
    shots = [message for asked, answer in EXAMPLES for message in (HumanMessage(asked), AIMessage(answer))]
    return [SystemMessage("Answer each question in a few words."), *shots, HumanMessage(question)]


def normalised(answer: str) -> list[str]:
    return [word for word in re.findall(r"\w+", answer.lower()) if word not in ("a", "an", "the")]


def corrupted(team: FusionTeam) -> FusionTeam:
    """The paper's alignment noise: a share of each map's rows point at random tokens."""
    generator = torch.Generator().manual_seed(0)
    maps = []
    for token_map in team.space.assistant_maps:
        shape, device = token_map.targets.shape, token_map.targets.device
        hit = (torch.rand(shape, generator=generator) < CORRUPTED_SHARE).to(device)
        anywhere = torch.randint(team.space.size, shape, generator=generator).to(device)
        maps.append(token_map._replace(targets=torch.where(hit, anywhere, token_map.targets)))
    return replace(team, space=replace(team.space, assistant_maps=maps))


def grade(teams: dict[str, FusionTeam], whole: FusionTeam, questions: list[dict]) -> dict[str, np.ndarray]:
    """Whether each team answers each question rightly. They share readers, so each prompt is read once."""
    lasting = whole.readers(BATCH)
    right: dict[str, list[bool]] = {name: [] for name in teams}
    for start in range(0, len(questions), BATCH):
        batch = questions[start : start + BATCH]
        readers = dict(zip(whole.models, map(Remembering, lasting), strict=True))
        for name, team in teams.items():
            rows = [
                FusionEngine(team).start(ReplyRequest(conversation(q["question"]), MAX_TOKENS, stop=["\n"]))
                for q in batch
            ]
            BatchDecoder(team, rows, "skip", [readers[loaded] for loaded in team.models]).run()
            for row, question in zip(rows, batch, strict=True):
                right[name].append(normalised(row.result().text) in [normalised(gold) for gold in question["gold"]])
        print(start + len(batch), {name: sum(marks) for name, marks in right.items()}, file=sys.stderr)
    return {name: np.array(marks, dtype=float) for name, marks in right.items()}


def difference(first: np.ndarray, second: np.ndarray) -> str:
    """In points, with a 95% interval from a bootstrap over questions."""
    gaps = 100 * (first - second)
    low, high = np.percentile(np.random.default_rng(0).choice(gaps, (10_000, len(gaps))).mean(1), [2.5, 97.5])
    return f"{gaps.mean():+.1f} ({low:+.1f} to {high:+.1f})"


def short(name: str) -> str:
    return name.split("/")[1]


def described(choice: dict) -> str:
    team = " + ".join(map(short, [choice["main"], *choice["assistants"]]))
    return (
        f"{team}, {choice['kernel']}, floor {choice['main_weight_floor']}" if choice["assistants"] else f"{team} alone"
    )


def words(llm: ChatCoRE, arguments: argparse.Namespace) -> None:
    """A fitted fusion is scored by cross-validation, so that every line is on the same words."""
    with (arguments.data / "bowling_green_comments.csv").open(encoding="utf-8") as file:
        texts = [row["comment-body"] for row in csv.DictReader(file)][:TEXTS]
    tally, names = tally_of(llm, read_passages(texts, True), False, True), [llm.main, *llm.assistants]
    teams, everyone = [one.models for one in tally.candidates], range(len(names))
    right = {short(name): tally.right[teams.index((model,))] for model, name in enumerate(names)}
    right["Plain average"] = tally.right[-1]
    for main in everyone:
        team = (main, *(model for model in everyone if model != main))
        right[f"CoRE, main model {short(names[main])}"] = tally.right[teams.index(team)]
    folds = np.arange(len(tally.words)) % FOLDS
    chosen = np.array([choose(tally.of(np.flatnonzero(folds != fold)))[0] for fold in range(FOLDS)])
    right["CoRE, fitted"] = tally.right[chosen[folds], np.arange(len(folds))]
    best = max((right[short(name)] for name in names), key=np.sum)
    bases = {"the main model": right[short(llm.main)], "the best model": best, "the plain average": tally.right[-1]}
    print(f"| {tally.words.sum():.0f} words | Accuracy, % |", *(f"Against {name} |" for name in bases))
    print("|---|---|---|---|---|")
    for name, marks in right.items():
        gains = [100 * np.array(paired_gain(marks, base, tally.words)) for base in bases.values()]
        shown = ["{:+.1f} ({:+.1f} to {:+.1f})".format(*gain) if gain.any() else "" for gain in gains]
        print(f"| {name} | {100 * marks.sum() / tally.words.sum():.1f} | {' | '.join(shown)} |")
    print(
        "\nThe folds chose", [(teams[i], tally.candidates[i].method.model_dump(exclude_defaults=True)) for i in chosen]
    )
    print("One fit reports", fitted_from(llm, tally, seed=0)[1], end="\n\n", flush=True)


def rows_of(path: Path) -> list[dict]:
    with gzip.open(path) as lines:
        return [json.loads(line) for line in lines]


def answers(llm: ChatCoRE, arguments: argparse.Namespace) -> None:
    questions = rows_of(arguments.data / "triviaqa_questions.jsonl.gz")[: arguments.rows]
    asked = [normalised(row["question"]) for row in questions]
    others = [
        row for row in rows_of(arguments.data / "triviaqa_samples.jsonl.gz") if normalised(row["question"]) not in asked
    ]
    labelled = [{"question": row["question"], "gold": row["gold"]} for row in others[:LABELLED]]
    fitted = llm.fit(labelled, prompt=lambda row: conversation(row["question"]))
    print("The fit reports", fitted.report, end="\n\n", flush=True)

    core = llm.engine().team
    average = replace(core, method=FusionMethod(consistency="none"))
    teams = {short(loaded.name): FusionTeam.of([loaded], "unite", FusionMethod()) for loaded in core.models}
    teams |= {"Plain average": average, "CoRE": core, f"Fitted: {described(fitted.report)}": fitted.engine().team}
    if arguments.corrupted:
        teams |= {"Plain average, corrupted": corrupted(average), "CoRE, corrupted": corrupted(core)}
    right = grade(teams, core, questions)

    alone = next(iter(right.values()))
    print(f"| {len(questions)} questions | Exact match, % (95% Wilson interval) | Against the main model, points |")
    print("|---|---|---|")
    for name, marks in right.items():
        interval = binomtest(int(marks.sum()), len(marks)).proportion_ci(method="wilson")
        against = "" if marks is alone else difference(marks, alone)
        print(
            f"| {name} | {100 * marks.mean():.1f} ({100 * interval.low:.1f} to {100 * interval.high:.1f}) | {against} |"
        )
    print("\n| Alignment | CoRE against the plain average, points |\n|---|---|")
    print(f"| Sound | {difference(right['CoRE'], right['Plain average'])} |")
    if arguments.corrupted:
        print(f"| Corrupted | {difference(right['CoRE, corrupted'], right['Plain average, corrupted'])} |")


def main() -> None:
    parts = {part.__name__: part for part in (words, answers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pool", choices=POOLS, default="like")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rows", type=int, help="answer only the first so many questions")
    parser.add_argument("--corrupted", action="store_true", help="also answer with a corrupted alignment")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if arguments.device.startswith("cuda") and not torch.cuda.is_available():
        print("Skipped: there is no CUDA device.")
        return
    first, *assistants = POOLS[arguments.pool]
    llm = ChatCoRE(main=first, assistants=assistants, device=arguments.device, stop=["\n"])
    llm.engine()
    for name in arguments.only:
        parts[name](llm, arguments)


if __name__ == "__main__":
    main()
