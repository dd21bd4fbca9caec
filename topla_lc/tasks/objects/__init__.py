"""Votes on tool calls and on structured output."""
