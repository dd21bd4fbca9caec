"""A new task with two parts is fitted, calibrated and asked adaptively. This file is all that it takes."""

import json
import random

import numpy as np
import pytest

from tests.literal import calibration_error
from tests.support import Scripted, decision, says
from tests.tasks.reading import Number, Short
from topla_lc import ChatEnsemble, Task

CITIES = ["Oslo", "Rome", "Lima", "Cairo", "Hanoi"]
SKILLS = {"a": 0.5, "b": 0.8, "c": 0.7, "d": 0.75, "e": 0.65, "f": 0.7, "noise": 0.1}


class Booking(Task):
    """A city and a number of nights, written as "Oslo / 3"."""

    def read(self, reply):
        return reply if reply.count(" / ") == 1 else None

    def split_answer(self, answer):
        return dict(zip(("city", "nights"), answer.split(" / "), strict=True))

    def join_parts(self, parts):
        return f"{parts['city']} / {parts['nights']}"

    def part_task(self, part):
        return Short() if part == "city" else Number()

    def key(self, answer):
        return tuple(self.part_task(part).key(value) for part, value in self.split_answer(answer).items())


def gold_of(number):
    return CITIES[number % 5], number % 7


def reply_of(name, question):
    """Each part is right with the member's own chance, whatever the other part is."""
    rng, (city, nights) = random.Random(f"{name} {question}"), gold_of(int(question))
    if rng.random() > SKILLS[name]:
        city = rng.choice([other for other in CITIES if other != city])
    return f"{city} / {nights + (rng.random() > SKILLS[name]) * rng.randint(1, 4)}"


def rows(numbers):
    return [
        {
            "question": str(number),
            "gold": "{} / {}".format(*gold_of(number)),
            "outputs": {name: {"samples": [reply_of(name, number)]} for name in SKILLS},
        }
        for number in numbers
    ]


def members():
    return {name: Scripted(reply=lambda question, name=name: reply_of(name, question), name=name) for name in SKILLS}


@pytest.fixture(scope="module")
def fitted():
    llm = ChatEnsemble(models=list(members().values()), task=Booking())
    return llm.fit(rows(range(400)), adaptive=True, progress=False)


def test_the_parts_are_voted_on_apart():
    models = [says(reply) for reply in ("Oslo / 9", "Rome / 2", "oslo / 2.0", "Oslo / 5")]
    llm = ChatEnsemble(models=models, task=Booking())
    reply = llm.invoke("q")
    assert (reply.content, decision(reply)["confidence"]) == ("Oslo / 2", 0.5)
    held = llm.with_abstention(min_confidence=0.6).invoke("q")
    assert decision(held)["reason"] == "for nights, the confidence is 0.5, below 0.6"


def test_it_is_fitted_calibrated_and_asked_adaptively(fitted):
    unseen = rows(range(1000, 1500))
    report, decisions = fitted.evaluate(unseen, progress=False), list(fitted.predict(unseen, progress=False))
    right = np.array([one["answer"] == row["gold"] for one, row in zip(decisions, unseen, strict=True)])
    assert "noise" not in fitted.team and fitted.report["combiner"] == "cascade"
    assert report["ensemble"]["accuracy"] == right.mean() > report["members"]["b"]["accuracy"] + 0.2
    assert calibration_error(np.array([one["confidence"] for one in decisions]), right) < 0.05
    assert np.mean([one["calls"] for one in decisions]) < len(fitted.team) - 0.75


def test_live_calls_stop_where_the_recording_says_also_after_saving(fitted, tmp_path):
    fitted.save(tmp_path)
    assert json.loads((tmp_path / "ensemble.json").read_text())["format_version"] == 3
    live, unseen = members(), rows(range(1000, 1040))
    loaded, replayed = ChatEnsemble.load(tmp_path, live, task=Booking()), list(fitted.predict(unseen, progress=False))
    for row, expected in zip(unseen, replayed, strict=True):
        result = decision(loaded.invoke(row["question"]))
        assert all(result[key] == expected[key] for key in ("answer", "confidence", "calls", "rounds"))
    assert sum(len(member.prompts) for member in live.values()) == sum(one["calls"] for one in replayed)


def test_its_error_can_be_bounded():
    llm = ChatEnsemble(models=[members()[name] for name in "bcdf"], task=Booking())
    bounded = llm.fit(rows(range(600)), max_error=0.1, progress=False)
    sure = bounded.evaluate(rows(range(2000, 2400)), progress=False)["uncertainty"]
    assert sure["error"] <= 0.1 and 0.5 < sure["answered"] < 1
