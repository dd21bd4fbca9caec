"""Several LLMs as one LangChain chat model."""
