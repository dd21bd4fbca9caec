"""A member that has only async code answers sync callers too."""

import asyncio

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda

from tests.support import decision, says
from topla_lc import ChatEnsemble


async def four(_):
    await asyncio.sleep(0)
    return "4"


async def asks_an_ensemble_and_blocks(messages):
    return ChatEnsemble(models=[says("4")]).invoke(messages).text


MEMBERS = {
    "alone": RunnableLambda(four),
    "in a chain": says("?") | RunnableLambda(four) | StrOutputParser(),
    "with retries": RunnableLambda(four).with_retry(),
    "as a fallback": says(ValueError()).with_fallbacks([RunnableLambda(four)]),
    "blocking": RunnableLambda(asks_an_ensemble_and_blocks),
}


@pytest.mark.parametrize("member", MEMBERS.values(), ids=MEMBERS)
def test_it_answers_in_predict_and_invoke(member):
    llm = ChatEnsemble(models=[member], task="number", timeout=60)
    assert [one["answer"] for one in llm.predict([{"question": "q"}], progress=False)] == ["4"]
    assert decision(llm.invoke("q"))["answer"] == "4"


async def test_it_keeps_one_loop_and_runs_on_an_async_callers_own():
    loops = []

    async def noting(_):
        loops.append(asyncio.get_running_loop())
        return "4"

    llm = ChatEnsemble(models=[RunnableLambda(noting)], task="number")
    llm.invoke("a")
    llm.invoke("b")
    await llm.ainvoke("c")
    assert loops[0] is loops[1] and loops[2] is asyncio.get_running_loop()
