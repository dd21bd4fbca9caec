"""Loads and runs one transformers model. Every module here imports torch."""
