"""What each back end can do. Code outside the back ends reads `Member.abilities`, and never parses a model's name."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Abilities:
    takes_tools: bool = False
    """It can be asked a question that offers tools. A particular model or server may still refuse them."""
    takes_sampling: bool = False
    """The member's `temperature`, `max_tokens` and `seed` decide how it samples."""
    scores_options: bool = False
    """It can always score the options of a `choice` question in one pass. An API can only if it gives logprobs."""
    in_process: bool = False
    """Its model is loaded into this process, so it costs nothing and works on one question at a time."""
    has_address: bool = False
    """It calls a server: `api_base` and a key apply, and the provider may have a list price."""


API = Abilities(takes_tools=True, takes_sampling=True, has_address=True)
LANGCHAIN = Abilities(takes_tools=True)
LOCAL = Abilities(takes_sampling=True, scores_options=True, in_process=True)
RECORDING = Abilities(takes_tools=True)
