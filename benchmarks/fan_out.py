"""Seconds for one question to three members with k=5, where every call takes one second.

    python -m benchmarks.fan_out

The last line makes the same 15 calls one after another.
"""

import os
import statistics
import time
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import SimpleChatModel

from tests.servers import server_process
from topla_lc import ChatEnsemble, Member
from topla_lc._util import background
from topla_lc.members.api.library import load_litellm

MEMBERS, K, CALL_SECONDS, LATER_QUESTIONS = 3, 5, 1.0, 5
QUESTION, REPLY = "What is 2 + 2?", "The answer is 4."


class SlowModel(SimpleChatModel):
    """A LangChain chat model with no async form."""

    @property
    def _llm_type(self) -> str:
        return "slow"

    def _call(self, *_: Any, **__: Any) -> str:
        time.sleep(CALL_SECONDS)
        return REPLY


def served(address: str, dialect: str = "openai", **settings: Any) -> list[Member]:
    return [Member(f"{dialect}/model-{index}", api_base=address, **settings) for index in range(MEMBERS)]


def seconds_for_question(ensemble: ChatEnsemble) -> float:
    started = time.perf_counter()
    decision = ensemble.invoke(QUESTION).response_metadata["ensemble"]
    assert (decision["answer"], decision["calls"]) == ("4", MEMBERS * K)
    return time.perf_counter() - started


def report(label: str, members: Sequence[Member]) -> None:
    ensemble = ChatEnsemble(models=members, task="number", k=K)
    first, *later = (seconds_for_question(ensemble) for _ in range(1 + LATER_QUESTIONS))
    print(f"| {label} | {first:.2f} | {statistics.median(later):.2f} ({max(later):.2f}) |", flush=True)


def seconds_in_sequence(address: str) -> float:
    litellm, messages = load_litellm(), [{"role": "user", "content": QUESTION}]
    started = time.perf_counter()
    for member in served(address) * K:
        background.run(litellm.acompletion(member.model, messages, api_base=address, api_key="x"))
    return time.perf_counter() - started


def main() -> None:
    # Otherwise LiteLLM downloads its price list and headers during the measurement.
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")
    print("| Members | First question, s | Later: median (slowest), s |\n|---|---|---|")
    with server_process(REPLY, "honoured", CALL_SECONDS) as address:
        report("`n` honoured, in a new process (imports LiteLLM)", served(address))
        report("`n` honoured", served(address))
        report("No `n` (Anthropic)", served(address, "anthropic"))
        report("No `n` (Ollama)", served(address, "ollama_chat"))
        in_sequence = seconds_in_sequence(address)
    with server_process(REPLY, "refused", CALL_SECONDS) as address:
        report("`n` refused", served(address))
    with server_process(REPLY, "ignored", CALL_SECONDS) as address:
        report("`n` ignored", served(address))
        report("`n` ignored, and switched off", served(address, params={"additional_drop_params": ["n"]}))
    report("Synchronous LangChain models", [Member(SlowModel(), name=f"slow-{index}") for index in range(MEMBERS)])
    print(f"| Bare LiteLLM, one call after another | {in_sequence:.2f} | |")


if __name__ == "__main__":
    main()
