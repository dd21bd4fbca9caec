"""Runs the Ray example on a local instance. test_ray.py starts it in a network namespace that has only loopback."""

import os
import runpy
import socket
import sys
from pathlib import Path

from tests.integrations.needs import INTEGRATIONS
from tests.servers import Fault, ScriptedServer
from topla_lc import ChatEnsemble


def reply(call):
    if "unanswerable" in call.prompt:
        return Fault(400)
    is_wrong = call.model == "a"
    return "Answer: A" if ("broken" in call.prompt) != is_wrong else "Answer: B"


def main(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must not be started outside its namespace"
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    with ScriptedServer(reply) as server:
        models = [server.member(name) for name in "abc"]
        ChatEnsemble(models=models, task="choice", choices=["repair", "rent"], probabilities=False).save(folder / "llm")
        ray.init(
            address="local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=100_000_000,
            _node_ip_address="127.0.0.1",
            _temp_dir=os.environ["RAY_TMPDIR"],
        )
        try:
            paths = [str(folder / name) for name in ("llm", "table.parquet", "out")]
            sys.argv[1:] = [*paths, "--column", "text", "--actors", "2", "--batch-size", "8"]
            runpy.run_path(str(INTEGRATIONS / "ray_data" / "label_table.py"), run_name="__main__")
        finally:
            ray.shutdown()
    (folder / "requests").write_text(str(len(server.calls)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
