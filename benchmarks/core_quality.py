"""Exact match on TriviaQA for each model alone, the plain average and CoRE, with a sound and a corrupted alignment.

python -m benchmarks.core_quality DATA_FOLDER
"""

import argparse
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

from topla_lc.local.core.decoding import BatchDecoder
from topla_lc.local.core.engine import FusionEngine
from topla_lc.local.core.packing import Query
from topla_lc.local.core.readers import LogitsReader
from topla_lc.local.core.settings import FusionMethod
from topla_lc.local.core.team import FusionTeam
from topla_lc.local.loading import load_model
from topla_lc.local.request import ReplyRequest

MODELS = ["HuggingFaceTB/SmolLM2-360M-Instruct", "EleutherAI/pythia-160m", "openai-community/gpt2"]
EXAMPLES = [
    ("Which river flows through Budapest?", "Danube"),
    ("Who wrote the novel Middlemarch?", "George Eliot"),
    ("Which metal has the chemical symbol W?", "Tungsten"),
    ("In which sport is the Davis Cup contested?", "Tennis"),
    ("Which band recorded the album Rumours?", "Fleetwood Mac"),
]
BATCH, MAX_TOKENS, CORRUPTED_SHARE = 50, 10, 0.2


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, help="use only the first so many questions")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if arguments.device.startswith("cuda") and not torch.cuda.is_available():
        print("Skipped: there is no CUDA device.")
        return
    with gzip.open(arguments.data / "triviaqa_questions.jsonl.gz") as lines:
        questions = [json.loads(line) for line in lines][: arguments.rows]

    models = [load_model(name, device=arguments.device) for name in MODELS]
    core = FusionTeam.of(models, "unite", FusionMethod())
    average = replace(core, method=FusionMethod(consistency="none"))
    teams = {loaded.name.split("/")[1]: FusionTeam.of([loaded], "unite", FusionMethod()) for loaded in models}
    teams |= {"Plain average": average, "CoRE": core}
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
    print(f"| Corrupted | {difference(right['CoRE, corrupted'], right['Plain average, corrupted'])} |")


if __name__ == "__main__":
    main()
