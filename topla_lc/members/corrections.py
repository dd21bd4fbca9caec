"""The second try that a member gets when no reply to a question is valid."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from topla_lc._util import MAX_K
from topla_lc.data import Call, Request


@dataclass(frozen=True)
class Correction:
    """A reply, and what is wrong with it."""

    text: str
    calls: tuple[Call, ...]
    error: str

    def place_of(self, slot: int) -> int:
        """The slot that keeps the second try. It lies above every first try, and differs for another error."""
        return MAX_K * (1 + crc32(self.error.encode(errors="replace"))) + slot

    def after(self, request: Request) -> Request:
        """The conversation goes on with the reply and its error."""
        offer = request.tools
        if offer and offer.otherwise:
            offer = replace(offer, otherwise=self.after(offer.otherwise))
        return replace(request, messages=[*request.messages, *self._turns()], one_pass=None, tools=offer)

    def _turns(self) -> Sequence[BaseMessage]:
        if not self.calls:
            told = f"That reply is not valid: {self.error}\nCorrect it, and give the whole reply again."
            return [AIMessage(self.text.strip() or "(no reply)"), HumanMessage(told)]
        # Every call needs a result, and Mistral takes only ids of nine characters.
        calls: list[Any] = [
            {"id": f"retry{index:04}", "name": call.name or "unknown", "args": _arguments_of(call)}
            for index, call in enumerate(self.calls)
        ]
        told = f"No call was made, as one is not valid: {self.error}\nCorrect it, and make all the calls again."
        results = (ToolMessage(told, tool_call_id=call["id"], status="error") for call in calls)
        return [AIMessage(self.text.strip(), tool_calls=calls), *results]


def _arguments_of(call: Call) -> dict[str, Any]:
    """Providers refuse a history whose arguments are not an object."""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}
