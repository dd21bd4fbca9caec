"""A limit is passed by one question's cost at most, by the provider's own account."""

import json
import random
import threading
import time

import pytest
from langchain_core.messages import AIMessage

from tests.servers import DISCONNECT, HANG, Fault, Reply, ScriptedServer
from tests.support import Scripted, decision, says
from topla_lc import BudgetError, ChatEnsemble, Member

pytestmark = pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
PRICE = (1000, 1000)
"""A dollar for a thousand tokens."""
ROWS = [{"question": f"Question {n}.", "gold": "4"} for n in range(60)]


class Provider:
    """Bills the tokens that `tokens` gives for a prompt, as input and output."""

    def __init__(self, tokens, text=lambda prompt: "4"):
        self.tokens, self.text, self.bills = tokens, text, []

    def reply(self, prompt):
        read, written = self.tokens(prompt)
        self.bills.append((read + written) / 1000)
        time.sleep(0.005)
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        return AIMessage(self.text(prompt), usage_metadata=usage)

    def member(self, name, **settings):
        return Member(Scripted(reply=self.reply), name=name, price=PRICE, **settings)


def is_late(prompt):
    return not any(f"Question {n}." in prompt for n in range(5))


def spent_by(llm, tmp_path, rows=ROWS, limit=2):
    with pytest.raises(BudgetError) as raised:
        list(llm.predict(rows, samples=tmp_path / "kept.db", max_cost=limit, progress=False))
    return str(raised.value)


def test_later_replies_may_be_much_longer(tmp_path):
    provider = Provider(lambda prompt: (1, 400 if is_late(prompt) else 1))
    spent_by(ChatEnsemble(models=[provider.member(name) for name in "ab"], task="number"), tmp_path)
    assert 2 - 0.802 <= sum(provider.bills) <= 2 + 0.802


def test_later_prompts_may_be_much_longer(tmp_path):
    provider = Provider(lambda prompt: (len(prompt) // 4, 1))
    member = Member(Scripted(reply=provider.reply).bind(max_tokens=1), price=PRICE)
    rows = [{"question": row["question"] + " word" * 3000 * is_late(row["question"])} for row in ROWS]
    spent_by(ChatEnsemble(models=[member], task="number"), tmp_path, rows, limit=20)
    assert abs(sum(provider.bills) - 20) <= max(provider.bills)


@pytest.mark.parametrize("role", ["judge", "reader", "fuser"])
def test_helpers_may_grow_dearer_too(tmp_path, role):
    provider = Provider(lambda prompt: (1, 1 if len(provider.bills) < 5 else 400), lambda _: "yes")
    first, second = (Scripted(reply=lambda text, word=word: f"{word} {text[:11]}") for word in ("Say", "We say"))
    models = [Member(one, price=(0, 0)) for one in (first, second)]
    task = {"judge": {"task": "short"}, "reader": {"task": "choice", "choices": ["x", "y"]}, "fuser": {}}[role]
    spent_by(ChatEnsemble(models=models, **task, **{role: provider.member(role)}), tmp_path)
    assert abs(sum(provider.bills) - 2) <= 0.401


@pytest.mark.parametrize("seed", range(8))
def test_any_costs_and_failures(tmp_path, seed):
    rng, by_question = random.Random(seed), dict[str, float]()

    def reply(prompt):
        written = rng.choice([1, 1, 1, 30, 500])
        by_question[prompt] = by_question.get(prompt, 0) + written / 1000
        time.sleep(rng.random() / 200)
        if rng.random() < 0.05:
            raise ValueError("billed, and then not parsed")
        return AIMessage("4", usage_metadata={"input_tokens": 0, "output_tokens": written, "total_tokens": written})

    model, limit = Scripted(reply=reply).bind(max_tokens=500), rng.uniform(1, 8)
    models = [Member(model, name=name, price=(0, 1000), k=rng.randint(1, 3)) for name in "abc"]
    spent_by(ChatEnsemble(models=models, task="number", adaptive=seed % 2 == 1), tmp_path, limit=limit)
    assert sum(by_question.values()) <= limit + max(by_question.values())


A_DOLLAR_A_REPLY = {"price": (0, 200_000), "max_tokens": 5}
UNREADABLE = json.dumps({"choices": None, "usage": {"prompt_tokens": 10, "completion_tokens": 5}}).encode()


@pytest.mark.parametrize(
    "failure",
    [HANG, DISCONNECT, Fault(504), Reply("So", finish="error"), Fault(200, body=UNREADABLE)],
    ids=["timeout", "disconnect", "gateway", "broken off", "unreadable"],
)
def test_failures_that_are_billed_count_with_their_retries(tmp_path, failure):
    with ScriptedServer(lambda call: failure if call.number else "4") as server:
        member = server.member(attempt_timeout=2 if failure is HANG else None, **A_DOLLAR_A_REPLY)
        spent_by(ChatEnsemble(models=[member], task="number"), tmp_path, limit=4)
    assert len(server.calls) <= 4


def test_calls_that_a_deadline_stops_count_and_are_called_an_estimate(tmp_path):
    released = threading.Event()
    hung = Scripted(reply=lambda _: released.wait(60) and "4")
    models = [Member(hung.bind(max_tokens=1000), price=(0, 1000)), Member(says("4"), price=(0, 0))]
    message = spent_by(ChatEnsemble(models=models, task="number", deadline=0.2), tmp_path)
    released.set()
    assert (len(hung.prompts), "$2 of it is an estimate" in message) == (2, True)


def test_replies_without_usage_count(tmp_path):
    model = says(AIMessage("word " * 600 + "4"))
    spent_by(ChatEnsemble(models=[Member(model, price=PRICE)], task="number"), tmp_path)
    assert len(model.prompts) <= 3


def test_a_refusal_of_the_server_is_free(tmp_path):
    with ScriptedServer("4", faults=[Fault(500), Fault(429)]) as server:
        spent_by(ChatEnsemble(models=[server.member(**A_DOLLAR_A_REPLY)], task="number"), tmp_path, limit=3)
    assert server.samples_served == 3


def test_questions_run_side_by_side_while_the_limit_is_far(tmp_path):
    together = threading.Barrier(8, timeout=60)
    with ScriptedServer(lambda call: str(together.wait())) as server:
        llm = ChatEnsemble(models=[server.member("gpt-6-luna")], task="number")
        assert len(list(llm.predict(ROWS[:8], max_cost=1, progress=False))) == 8


def test_a_decision_counts_the_reply_that_was_broken_off():
    with ScriptedServer(lambda call: "4" if call.number else Reply("So", finish="error")) as server:
        assert decision(ChatEnsemble(models=[server.member(**A_DOLLAR_A_REPLY)]).invoke("q"))["cost"] == 2
