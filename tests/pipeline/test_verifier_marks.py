"""A loaded ensemble keeps its error bound with the verifier that it was fitted with, and with no other."""

import importlib.util
import json
import subprocess
import sys
import warnings
from uuid import uuid4

import pytest

from tests.support import number_records
from topla_lc import ChatEnsemble, ToplaWarning

ROWS = number_records(120, {"a": 0.95, "b": 0.9, "c": 0.9})
PLAIN = """
LIMIT = 1000
def verify(messages, answer):
    value = int(answer)
    return value < LIMIT and answer not in {"x", "y", "z"}
"""
TIDIED = '''
# Another comment, and other lines.
import os

LIMIT = 1000


def check(conversation: list, said: str) -> bool:
    """Now it has a docstring."""
    number = int(said)  # And a comment.
    return (
        number < LIMIT
        and said not in {'x', 'y', 'z'}
    )
verify = check
'''
WITH_STATE = {
    "global counter": """
LIMIT, calls = 1000, 0
def verify(messages, answer):
    global calls
    calls += 1
    return int(answer) < LIMIT
""",
    "closure": """
def make(limit):
    calls, seen = 0, []
    def verify(messages, answer):
        nonlocal calls
        calls = calls + 1
        [seen.append(one) for one in messages]
        return int(answer) < limit
    return verify
verify = make(1000)
""",
    "settings beside a count": """
from collections import Counter
state, by_answer = {"limit": 1000, "calls": 0}, Counter()
def verify(messages, answer):
    state["calls"] += 1
    state["last"] = answer
    by_answer[answer] += 1
    return int(answer) < state["limit"]
""",
    "caches": """
import functools, logging, threading
LIMIT, cache, lock, log = 1000, {}, threading.Lock(), logging.getLogger(__name__)
@functools.cache
def parse(answer, seen={}):
    return seen.setdefault(answer, int(answer))
def verify(messages, answer):
    with lock:
        known = cache
        if answer not in known:
            log.debug("new")
            known[answer] = parse(answer) < LIMIT
    return cache[answer]
""",
    "copy of its settings": """
SETTINGS = {"limit": 1000}
def verify(messages, answer):
    own = SETTINGS
    own = dict(own)
    own["limit"] += 0
    return int(answer) < own["limit"]
""",
    "object": """
class Verifier:
    def __init__(self, limit):
        self.limit, self.calls, self.cache = limit, 0, {}
    def set_limit(self, limit):
        self.limit = limit
    def note(self, answer):
        self.calls += 1
        self.cache[answer] = int(answer) < self.limit
    def __call__(self, messages, answer):
        self.note(answer)
        return self.cache[answer]
verify = Verifier(1000)
""",
    "decorated runnable": """
from langchain_core.runnables import RunnableLambda
def counted(function):
    def wrapper(given):
        wrapper.calls += 1
        return function(given)
    wrapper.calls = 0
    return wrapper
verify = RunnableLambda(counted(lambda given: int(given["answer"]) < 1000))
""",
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    def load(source, folder="app", has_source=True):
        path = tmp_path / folder / f"m{uuid4().hex}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
        monkeypatch.setitem(sys.modules, path.stem, module)
        exec(compile(source, str(path) if has_source else "<typed in>", "exec"), vars(module))
        return module.verify

    return load


def fit(verifier, folder):
    llm = ChatEnsemble.from_records(ROWS, task="number", verifier=verifier)
    return llm.fit(ROWS, method="vote", max_error=0.2, out=folder, progress=False)


def has_bound(folder, verifier):
    with warnings.catch_warnings(action="ignore", category=ToplaWarning):
        return "guarantee" in ChatEnsemble.load(folder, verifier=verifier).report


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("source", WITH_STATE.values(), ids=WITH_STATE)
def test_what_it_counts_and_caches_is_no_change(imported, tmp_path, source, has_source):
    fit(used := imported(source, has_source=has_source), tmp_path)
    assert has_bound(tmp_path, used) and has_bound(tmp_path, imported(source))
    for changed in (source.replace("1000", "999"), source.replace(") < ", ") <= ")):
        assert not has_bound(tmp_path, imported(changed, has_source=has_source))


def test_it_may_be_tidied_moved_and_installed(imported, tmp_path):
    fit(imported(PLAIN), tmp_path)
    assert has_bound(tmp_path, imported(TIDIED)) and has_bound(tmp_path, imported(PLAIN, "site-packages"))
    assert not has_bound(tmp_path, imported(PLAIN.replace("1000", "999"), "site-packages"))


def test_lambdas_on_one_line_are_told_apart(imported, tmp_path):
    line = "verify = [lambda m, a: int(a) < 1000, lambda m, a: int(a) > 0][{}]"
    fit(imported(line.format(1)), tmp_path)
    assert [has_bound(tmp_path, imported(line.format(place))) for place in (0, 1)] == [False, True]


def test_other_bytecode_in_another_process_is_no_change(imported, tmp_path):
    """With -O, Python compiles the same source otherwise."""
    source = TIDIED.replace("    number = ", "    assert said\n    number = ")
    fit(imported(source), tmp_path)
    loading = f"from topla_lc import ChatEnsemble\nllm = ChatEnsemble.load({str(tmp_path)!r}, verifier=verify)"
    (script := tmp_path / "load.py").write_text(f"{source}\n{loading}\nimport json; print(json.dumps(llm.report))")
    run = subprocess.run([sys.executable, "-O", script], capture_output=True, text=True, check=True)
    assert "guarantee" in json.loads(run.stdout)
