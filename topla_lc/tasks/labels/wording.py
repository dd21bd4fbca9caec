"""How topics are put to a model: the instruction, the orders of the list, and the schema of a reply."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

_ASK_FOR_ONE = (
    "Which one of these topics fits the text above best?",
    "Reply with the name of that topic, and nothing else.",
)
_ASK_FOR_ALL = (
    "Which of these topics apply to the text above?",
    "Reply with every topic that applies, separated by commas, and nothing else.",
)


def instruction(order: Sequence[str], descriptions: Mapping[str, str], no_topic: str, one_topic: bool) -> str:
    """`no_topic` is the option for a text that none fits. It stays last, as it refers to the others."""
    question, how_to_reply = _ASK_FOR_ONE if one_topic else _ASK_FOR_ALL
    options = [f"- {topic}: {descriptions[topic]}" if topic in descriptions else f"- {topic}" for topic in order]
    return "\n".join([question, "OPTIONS:", *options, f"- {no_topic}", how_to_reply])


def topic_orders(topics: Sequence[str], text: str, count: int) -> list[list[str]]:
    """Up to `count` distinct orders. Models favour the ends of a list, so each order is followed by its reverse.

    They depend on the text, so that even with one sample no topic is always first, and on nothing else, so that a
    resumed run finds its samples.
    """
    orders: dict[tuple[str, ...], None] = {}
    for turn in range(count):
        shuffled = sorted(topics, key=lambda topic: hashlib.sha256(ascii((turn, text, topic)).encode()).digest())
        orders |= dict.fromkeys([tuple(shuffled), tuple(reversed(shuffled))])
        if len(orders) >= count:
            break
    return [list(order) for order in orders][:count]


def reply_schema(options: Sequence[str], one_topic: bool) -> dict[str, Any]:
    """It keeps to the keywords that every provider's strict mode takes."""
    name = {"type": "string", "enum": list(options)}
    key, value = ("topic", name) if one_topic else ("topics", {"type": "array", "items": name})
    return {"type": "object", "properties": {key: value}, "required": [key], "additionalProperties": False}
