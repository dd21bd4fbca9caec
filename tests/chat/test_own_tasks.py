"""A user's task may have any name, may block, and may fail."""

import asyncio
import threading

import pytest

from tests.servers import PATIENCE
from tests.support import decision, says
from topla_lc import ChatEnsemble, Labels, Rating, RunnableEnsemble, Task, ToplaWarning, UsageError


class Themes(Labels):
    name = "themes"


class Stars(Rating):
    name = "stars"


class Whole(Task):
    name = "text"

    def read(self, reply):
        return str(int(reply))

    def key(self, answer):
        return 12 // int(answer)


def test_a_subclass_is_decided_by_its_class_and_not_by_its_name():
    topics = [says(reply) for reply in ("Parks", "Parks, Rent", "Rent, Buses")]
    assert decision(ChatEnsemble(models=topics, task=Themes(["Parks", "Rent", "Buses"])).invoke("q"))["answer"] == [
        "Parks",
        "Rent",
    ]
    assert ChatEnsemble(models=list(map(says, "11345")), task=Stars(1, 5)).invoke("q").content == "3"
    with pytest.raises(UsageError, match="fuses replies to the text task"):
        ChatEnsemble(models=[says("3")], task=Whole(), fuser=says("Fused.")).invoke("q")
    assert ChatEnsemble(models=[says("3")], task=Whole(), adaptive=True).invoke("q").content == "3"


def test_a_subclass_of_labels_is_fitted_as_labels():
    rows = [
        {"question": f"q{n}", "gold": ["Parks"] * (n % 2), "outputs": {"a": {"samples": ["Parks"]}}} for n in range(40)
    ]
    report = ChatEnsemble.from_records(rows, task=Themes(["Parks", "Rent"])).fit(rows, progress=False).report
    assert report["rows"] == 8 and "micro_f1" in report["ensemble"] and report["combiner"].startswith("topics by")


@pytest.mark.parametrize(("odd", "error"), [("seven", "ValueError"), ("0", "ZeroDivisionError")])
def test_an_exception_on_one_sample_costs_only_that_vote(odd, error):
    llm = ChatEnsemble(models=[says(odd, name="a"), says("4", name="b")], task=Whole())
    with pytest.warns(ToplaWarning, match=error):
        result = decision(llm.invoke("q"))
    assert (result["answer"], result["members"]["a"]["unreadable"]) == ("4", 1)
    assert error in result["members"]["a"]["errors"][0]


def test_a_fit_names_the_exception_too():
    rows = [{"question": f"q{n}", "gold": 4, "outputs": {"a": {"samples": ["4" if n else "four"]}}} for n in range(30)]
    with pytest.warns(ToplaWarning, match="the task failed on a reply: ValueError"):
        ChatEnsemble.from_records(rows, task=Whole()).fit(rows, progress=False)


@pytest.mark.parametrize(
    "ensemble", [lambda m, t: ChatEnsemble(models=m, task=t), lambda m, t: RunnableEnsemble(m, task=t)]
)
async def test_a_slow_read_does_not_block_the_callers_loop(ensemble):
    loop, has_run = asyncio.get_running_loop(), threading.Event()

    class Waiting(Task):
        def read(self, reply):
            loop.call_soon_threadsafe(has_run.set)
            return reply if has_run.wait(PATIENCE) else None

    assert (await ensemble([says("4")], Waiting()).ainvoke("q")).content == "4"


class City(Task):
    def read(self, reply):
        return self.normalise(reply)

    def normalise(self, answer):
        return {"oslo": "Oslo", "rome": "Rome"}.get(answer.lower())


class Fields(Task):
    """Written as "city=Oslo;pet=dog". The pet is optional."""

    def read(self, reply):
        return reply

    def split_answer(self, answer):
        return dict(field.split("=") for field in answer.split(";"))

    def join_parts(self, parts):
        return f"city={parts['city']}" + (f";pet={parts['pet']}" if "pet" in parts else "")

    def part_task(self, part):
        return City() if part == "city" else super().part_task(part)


@pytest.mark.filterwarnings("ignore::topla_lc.ToplaWarning")
@pytest.mark.parametrize(
    ("replies", "answer", "confidence"),
    [
        (["city=Oslo;pet=dog", *["city=Oslo"] * 4], "city=Oslo", 0.8),
        (["city=Oslo;pet=dog", "city=Rome;pet=dog", "city=Oslo"], "city=Oslo;pet=dog", 2 / 3),
        (["city=Rome", "city=oslo", "city=Paris", "city=Oslo"], "city=Oslo", 2 / 3),
        (["pet=cat", "pet=dog", "pet=dog"], "pet=dog", 2 / 3),
        (["nonsense", "city=Rome"], "city=Rome", 1 / 2),
    ],
)
def test_parts_may_be_absent_or_unreadable(replies, answer, confidence):
    result = decision(ChatEnsemble(models=list(map(says, replies)), task=Fields()).invoke("q"))
    assert (result["answer"], result["confidence"]) == (answer, pytest.approx(confidence))


def test_an_exception_in_group_costs_only_that_vote():
    class Rounded(Task):
        def read(self, reply):
            return reply

        def group(self, answers):
            values = [round(float(answer)) for answer in answers]
            return list(map(values.index, values))

    with pytest.warns(ToplaWarning, match="ValueError"):
        assert ChatEnsemble(models=[says("many"), says("4.1")], task=Rounded()).invoke("q").content == "4.1"
