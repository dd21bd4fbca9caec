"""The ensemble's timeout holds for its judge and its reader."""

import pytest

from tests.servers import HANG, ScriptedServer
from tests.support import decision
from topla_lc import ChatEnsemble

pytestmark = pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
REPLIES = {"a": "Paris", "b": "the city Paris"}
TASKS = {"judge": {"task": "short"}, "reader": {"task": "number"}}


@pytest.mark.parametrize("role", TASKS)
@pytest.mark.parametrize("way", ["given", "own", "copy", "copy of a loaded one", "saved", "load"])
def test_a_helper_that_hangs_is_given_up(tmp_path, role, way):
    seconds = 1 if "load" in way else 0.2  # After `load` it holds for the members too, which need time to reply.
    with ScriptedServer(lambda call: REPLIES.get(call.model, HANG)) as server:

        def ensemble(timeout=None, own=None):
            models, helper = [server.member(name, timeout=60) for name in REPLIES], server.member("h", timeout=own)
            return ChatEnsemble(models=models, timeout=timeout, **TASKS[role], **{role: helper})

        def loaded(llm, **options):
            llm.save(tmp_path / "saved")
            return ChatEnsemble.load(tmp_path / "saved", allow=[server.url], **options)

        llm = {
            "given": lambda: ensemble(seconds),
            "own": lambda: ensemble(50, own=seconds).model_copy(update={"timeout": 40}),
            "copy": lambda: ensemble(50).model_copy(update={"timeout": seconds}),
            "copy of a loaded one": lambda: loaded(ensemble(50)).model_copy(update={"timeout": seconds}),
            "saved": lambda: loaded(ensemble(seconds)),
            "load": lambda: loaded(ensemble(50), timeout=seconds),
        }[way]()
        assert f"timeout of {seconds} s" in decision(llm.invoke("Where?"))[role]["errors"][0]
