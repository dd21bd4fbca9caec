"""Members that are called through LiteLLM. Importing this does not import LiteLLM."""
