"""An agent that acts alone when its members agree, and otherwise stops for a person."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from topla_lc import ChatEnsemble


def approving_agent(
    llm: ChatEnsemble, tools: Sequence[Any], checkpointer: BaseCheckpointSaver[Any], act_alone_from: float = 1.0
) -> CompiledStateGraph[Any]:
    """Stops before calls with less than `act_alone_from` of the vote. Resume with True to make them."""
    model = llm.bind_tools(tools)

    def vote(state: MessagesState) -> dict[str, Any]:
        return {"messages": [model.invoke(state["messages"])]}

    # Resuming runs a node again from its start. In a node of its own, that buys no second vote with another winner.
    def review(state: MessagesState) -> Command[Any]:
        reply = state["messages"][-1]
        if not isinstance(reply, AIMessage) or not reply.tool_calls:
            return Command(goto=END)
        decision = reply.response_metadata["ensemble"]
        if decision["confidence"] >= act_alone_from - 1e-9:
            return Command(goto="tools")
        answer = interrupt({key: decision[key] for key in ("tool_calls", "confidence", "agreement", "distribution")})
        if answer is True:
            return Command(goto="tools")
        refusal = f"A person declined this call. {answer if isinstance(answer, str) else ''}".strip()
        results = [ToolMessage(refusal, tool_call_id=call["id"], status="error") for call in reply.tool_calls]
        return Command(goto="vote", update={"messages": results})

    graph = StateGraph(MessagesState)
    graph.add_node("vote", vote)
    graph.add_node("review", review, destinations=("tools", "vote", END))
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "vote")
    graph.add_edge("vote", "review")
    graph.add_edge("tools", "vote")
    return graph.compile(checkpointer=checkpointer)
