"""Fusers write one answer from the members' replies. docs/text.md describes them."""
