"""CPU per request of ChatEnsemble over that of bare `litellm.acompletion` making the same requests.

    python -m benchmarks.call_overhead

The server has its own process, and the two sides take turns.
"""

import argparse
import asyncio
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.servers import server_process
from topla_lc import ChatEnsemble, Member
from topla_lc._util import background
from topla_lc.members.api.library import load_litellm

REQUESTS_PER_TURN = 60
BATCH_WIDTH = 10
QUESTION = "A shop sells 16 eggs a day at $2 each and pays $14 in rent. What does it earn in a day?"
# No two replies are the same, so reading them cannot come from a cache.
REPLY = (
    "Let us work it out step by step (try {call.number}.{call.choice}).\n\n"
    "1. The shop sells 16 eggs a day, and each egg brings in $2, so it takes 16 * 2 = $32.\n"
    "2. It pays $14 in rent, which has to be taken from that sum: 32 - 14 = $18.\n\n"
    "So the shop is left with 18 dollars at the end of each day.\n\nThe answer is 18."
)


@dataclass(frozen=True)
class Shape:
    members: int
    k: int
    dialect: str = "openai"
    batched: bool = False

    @property
    def has_n(self) -> bool:
        return self.dialect == "openai"

    @property
    def requests_per_question(self) -> int:
        return self.members * (1 if self.has_n else self.k)

    def __str__(self) -> str:
        return f"{self.members} x k={self.k}, {self.dialect}, {'batch' if self.batched else 'invoke'}"


SHAPES = [
    Shape(1, 1),
    Shape(1, 1, batched=True),
    Shape(3, 1),
    Shape(3, 1, batched=True),
    Shape(3, 5),
    Shape(3, 5, "anthropic"),
]


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    time.sleep(0.1)  # LiteLLM does its logging after it has returned.
    return time.process_time() - started


def measure(shape: Shape, address: str, turns: int) -> list[tuple[float, float]]:
    """For each turn, milliseconds of CPU per request: bare, and through the ensemble."""
    litellm = load_litellm()
    models = [f"{shape.dialect}/model-{index}" for index in range(shape.members)]
    connection = {"api_base": address, "api_key": "x", "temperature": 0.7}
    ensemble = ChatEnsemble(models=[Member(model, **connection) for model in models], task="number", k=shape.k)
    questions = [f"{index}. {QUESTION}" for index in range(REQUESTS_PER_TURN // shape.requests_per_question)]
    width = BATCH_WIDTH if shape.batched else 1
    count = {"n": shape.k} if shape.has_n and shape.k > 1 else {}

    async def bare() -> None:
        for start in range(0, len(questions), width):
            await asyncio.gather(
                *(
                    litellm.acompletion(model, [{"role": "user", "content": question}], **connection, **count)
                    for question in questions[start : start + width]
                    for model in models * (1 if shape.has_n else shape.k)
                )
            )

    def voted() -> None:
        if shape.batched:
            replies = ensemble.batch(questions, {"max_concurrency": width})
        else:
            replies = [ensemble.invoke(question) for question in questions]
        decisions = [reply.response_metadata["ensemble"] for reply in replies]
        assert all((d["answer"], d["calls"]) == ("18", shape.members * shape.k) for d in decisions)

    # On the same loop, as LiteLLM rebuilds its clients and its logging worker whenever the loop changes.
    seconds = [(cpu_seconds(lambda: background.run(bare())), cpu_seconds(voted)) for _ in range(turns + 1)]
    scale = 1000 / (len(questions) * shape.requests_per_question)
    return [(theirs * scale, ours * scale) for theirs, ours in seconds[1:]]  # The first turn warms both up.


def main() -> None:
    # Otherwise LiteLLM downloads its price list and headers during the measurement.
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=9, help=f"turns of {REQUESTS_PER_TURN} requests for each side")
    turns = parser.parse_args().turns
    print("| Pool | Bare, ms | Ensemble, ms | Ratio: median (range) |\n|---|---|---|---|")
    with server_process(REPLY) as address:
        for shape in SHAPES:
            pairs = measure(shape, address, turns)
            bare, voted = (statistics.median(side) for side in zip(*pairs, strict=True))
            ratios = [ours / theirs for theirs, ours in pairs]
            ratio = statistics.median(ratios)
            spread = f"{ratio:.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
            print(f"| {shape} | {bare:.1f} | {voted:.1f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
