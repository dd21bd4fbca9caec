"""Finds the options of a question in a reply."""
