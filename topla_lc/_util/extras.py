"""Tells the user which extra to install."""

from importlib.util import find_spec

from topla_lc.errors import UsageError


def require_local(needed_for: str) -> None:
    """Call before importing torch or transformers."""
    if find_spec("torch") is None or find_spec("transformers") is None:
        raise UsageError(
            f"{needed_for} needs torch and transformers: install topla-lc with its [local] extra "
            "(in a clone: pip install '.[local]')"
        )
