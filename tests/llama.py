"""A real llama-server on 127.0.0.1, for tests and benchmarks.

    with llama_server("HuggingFaceTB/SmolLM2-360M-Instruct", threads=2) as server:
        member = server.member("smol", k=3, max_tokens=16)

A test takes the marker `llama_server`, and calls `require_llama_server()` first.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import pytest

from topla_lc import Member

SMALLEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_ROOT = Path(__file__).resolve().parents[1]
_TOOLS = _ROOT / ".tools"
_MISSING = "llama-server is not on PATH or in .tools; scripts/install_llama_server.sh installs it"
_LONGEST_START = 120


@dataclass(frozen=True)
class LlamaServer:
    api_base: str

    def member(self, name: str = "llama", **settings: Any) -> Member:
        """A member that this server answers. `settings` are Member's."""
        return Member(f"openai/{name}", name=name, api_base=self.api_base, **settings)


def find_llama_server() -> str | None:
    return shutil.which("llama-server") or shutil.which("llama-server", path=_TOOLS / "llama" / "bin")


def require_llama_server() -> None:
    """Skip the test if the program is missing, or fail it if TOPLA_REQUIRE_LLAMA_SERVER=1."""
    if find_llama_server() is None:
        (pytest.fail if os.environ.get("TOPLA_REQUIRE_LLAMA_SERVER") == "1" else pytest.skip)(_MISSING)


def gguf_file(model: str) -> Path:
    """A SmolLM2 model's GGUF file, which is made the first time."""
    path = _TOOLS / "gguf" / f"{model.strip('/').replace('/', '--')}.gguf"
    if not path.exists():
        subprocess.run([sys.executable, _ROOT / "scripts" / "make_gguf.py", model, path], check=True)
    return path


@contextmanager
def llama_server(
    model: str = SMALLEST_MODEL, *, threads: int = 1, slots: int = 4, context: int = 2048, options: Sequence[str] = ()
) -> Iterator[LlamaServer]:
    """Serve `model` until the block ends. `context` is the tokens of each slot; `options` go to the program."""
    program = find_llama_server()
    if program is None:
        raise FileNotFoundError(_MISSING)
    weights, port = gguf_file(model), free_port()
    settings = {
        "--model": weights,
        "--host": "127.0.0.1",
        "--port": port,
        "--threads": threads,
        "--parallel": slots,
        "--ctx-size": context * slots,
    }
    command = [
        program,
        "--jinja",
        "--offline",
        "--no-webui",
        *(str(word) for pair in settings.items() for word in pair),
    ]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([*command, *options], stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + _LONGEST_START
            while not _is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"llama-server did not start:\n{log.read().decode(errors='replace')[-2000:]}")
                time.sleep(0.1)
            yield LlamaServer(f"http://127.0.0.1:{port}/v1")
        finally:
            process.kill()  # It has nothing to save, and would finish its replies first.


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _is_ready(port: int) -> bool:
    with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
