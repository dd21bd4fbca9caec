"""The tasks whose answers are JSON: an object of a given shape, or a list of tool calls."""
