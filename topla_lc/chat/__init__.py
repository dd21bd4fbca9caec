"""The LangChain wrappers."""
