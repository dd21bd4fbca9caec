"""Which models a fusion uses, and their loading on first use."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from topla_lc._util.extras import require_local
from topla_lc.errors import UsageError
from topla_lc.local.core.batcher import Batcher
from topla_lc.local.core.job import Job, Result
from topla_lc.local.core.method import AlignmentName, Method
from topla_lc.members.spec import LOCAL_PREFIX

if TYPE_CHECKING:
    from topla_lc.local.core.engine import FusionEngine

# LiteLLM's commonest providers, in its lower case. Importing it for the whole list would take seconds.
_API_NAME = re.compile(
    r"(openai|azure|azure_ai|anthropic|bedrock|gemini|vertex_ai|mistral|cohere|groq|deepseek|xai|openrouter|ollama"
    r"|ollama_chat|together_ai|fireworks_ai|perplexity|hosted_vllm|lm_studio|litellm_proxy)/"
)
NEEDS_LOCAL_MODELS = "fusion reads every model's logits, so it takes the hub names or folders of local models"


def check_is_local(name: Any) -> None:
    if not isinstance(name, str):
        raise UsageError(f"{NEEDS_LOCAL_MODELS}, not a {type(name).__name__}")
    if not name.removeprefix(LOCAL_PREFIX).strip():
        raise UsageError("a model's name is empty")
    if _API_NAME.match(name) and not Path(name).is_dir():
        raise UsageError(f"{name!r} is an API model: {NEEDS_LOCAL_MODELS} (write hf:{name} if it is one)")


@dataclass(frozen=True)
class Placement:
    name: str
    device: str | None
    dtype: str | None


@dataclass(frozen=True)
class Lineup:
    models: tuple[Placement, ...]
    """The main model first."""
    alignment: AlignmentName
    method: Method
    batch_size: int
    trust_remote_code: bool
    stop: tuple[str, ...]


class Runtime:
    """A lineup's engine, loaded on first use."""

    def __init__(self, lineup: Lineup) -> None:
        self.lineup = lineup
        self._engine: FusionEngine | None = None
        self._loading = threading.Lock()

    def engine(self) -> "FusionEngine":
        with self._loading:
            if self._engine is None:
                require_local("ChatCoRE")
                from topla_lc.local.core.engine import FusionEngine

                self._engine = FusionEngine.load(self.lineup)
            return self._engine

    def run(self, jobs: Sequence[Job]) -> list[Result | Exception]:
        return self.engine().run(jobs)


class RuntimeSlot:
    """Where a chat model keeps what it has loaded. It is no part of the model's value, so copies start empty."""

    def __init__(self) -> None:
        self._held: tuple[Runtime, Batcher] | None = None
        self._lock = threading.Lock()

    def get(self, lineup: Lineup) -> tuple[Runtime, Batcher]:
        with self._lock:
            if self._held is None or self._held[0].lineup != lineup:
                runtime = Runtime(lineup)
                self._held = runtime, Batcher(runtime.run, lineup.batch_size)
            return self._held

    def __reduce__(self) -> tuple[Any, ...]:
        return RuntimeSlot, ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RuntimeSlot)
