"""Members that are called through LiteLLM. Importing this does not import LiteLLM."""

from topla_lc.members.api.backend import LiteLLMBackend

__all__ = ["LiteLLMBackend"]
