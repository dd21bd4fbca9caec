"""An agent whose every tool call is put to a vote. Give it models that can use tools.

python cookbook/agent.py MODEL [MODEL ...]
"""

import sys

from langchain.agents import create_agent

from topla_lc import ChatEnsemble

if len(sys.argv) < 2:  # Models that run in this process cannot use tools, so there is no default.
    print("usage: python cookbook/agent.py MODEL [MODEL ...], such as openai/gpt-6-luna ollama_chat/qwen2.5:7b")
    sys.exit()

PRICES = {"lamp": 12, "desk": 140, "chair": 55}


def price(item: str) -> str:
    """Look up what one item costs."""
    return str(PRICES.get(item.lower(), f"The items are {', '.join(PRICES)}."))


def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


# A call needs 60% of the vote. With less, the agent stops and says that it is undecided.
llm = ChatEnsemble(models=sys.argv[1:], task="number", min_confidence=0.6)
state = create_agent(llm, [price, multiply]).invoke({"messages": [("user", "What do seven chairs cost?")]})

for message in state["messages"]:
    if decision := message.response_metadata.get("ensemble"):
        said = ", ".join(f"{call['name']}({call['args']})" for call in message.tool_calls) or message.text
        print(f"{decision['confidence']:.0%} {said}")
