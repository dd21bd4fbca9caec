import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from pydantic import BaseModel

from tests.support import says
from topla_lc import EnsembleError, RunnableEnsemble, ToplaWarning, UndecidedError, UsageError


class Person(BaseModel):
    name: str
    age: int


def returning(*values, **settings):
    return RunnableEnsemble([lambda _, value=value: value for value in values], **settings)


@pytest.mark.parametrize(
    "values",
    [
        ["no", "yes", " yes\n"],
        [{"a": 1}, {"a": 2, "b": [1]}, {"b": [1.0], "a": 2.0}],
        [Person(name="Al", age=3), Person(name="Al", age=4), Person(name="Al", age=4)],
        [1, True, True],
        [5, 0, 0.0],
        [[1], [], []],
        [[1, 2], [2, 1], (2, 1)],
        ["Yes", "I cannot help with that.", "I cannot help with that."],
    ],
)
def test_the_winning_output_is_returned_as_it_was(values):
    assert returning(*values).invoke("x") is values[1]


async def test_every_way_of_calling():
    vote = RunnableEnsemble([lambda n: n + 1, lambda n: n * 2, lambda n: n + n], k=2)
    assert [vote.invoke(5), await vote.ainvoke(5), *vote.stream(5), *[n async for n in vote.astream(5)]] == [10] * 4
    assert vote.batch([3, 4]) == await vote.abatch([3, 4]) == [6, 8]


def test_a_task_reads_the_outputs_of_chains():
    chains = [says(reply) | StrOutputParser() for reply in ("It is 3.", "Answer: 1/2", "So 0.5")]
    result = RunnableEnsemble(chains, task="number", k=2, include_decision=True).invoke("q")
    assert (result["output"], result["ensemble"]["answer"], result["ensemble"]["calls"]) == ("Answer: 1/2", "0.5", 6)


def test_a_key_picks_what_is_voted_on():
    outputs = [{"label": "x", "why": "a"}, {"label": "y", "why": "b"}, {"label": "y", "why": "c"}, {}]
    with pytest.warns(ToplaWarning, match="`key` failed"):
        assert returning(*outputs, key=lambda output: output["label"]).invoke("q") is outputs[1]


def test_none_is_no_vote():
    assert returning(None, None, "x").invoke("q") == "x"
    with pytest.raises(UndecidedError) as caught:
        returning(None).invoke("q")
    assert caught.value.decision["status"] == "undecided"


def test_failures_and_mistakes():
    with pytest.raises(EnsembleError, match="ZeroDivisionError"):
        RunnableEnsemble([lambda n: n / 0]).invoke(1)
    with pytest.raises(UsageError, match="takes runnables"):
        RunnableEnsemble(["openai/m"])


def test_its_members_are_its_children_in_a_trace():
    collector = RunCollectorCallbackHandler()
    RunnableEnsemble([RunnableLambda(str, name="a")], k=2).invoke(1, {"callbacks": [collector]})
    (run,) = collector.traced_runs
    assert [child.name for child in run.child_runs] == ["a", "a"]


async def test_a_bound_stop_reaches_the_models_and_other_options_are_refused():
    model = says("4")
    vote = RunnableEnsemble([model.with_retry().with_fallbacks([says("5")]), lambda _: "4"]).bind(stop=["END"])
    assert vote.invoke("q").content == (await vote.ainvoke("q")).content == next(vote.stream("q")).content == "4"
    assert [stop for _, stop, _ in model.prompts] == [["END"]] * 3
    with pytest.raises(UsageError, match="not 'top_q'"):
        vote.invoke("q", top_q=1)
