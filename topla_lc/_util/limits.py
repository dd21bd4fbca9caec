"""Sizes past which input is refused. docs/reference.md lists them."""

MAX_K = 1_000
MAX_POOL = 256
MAX_CHOICES = 256
MAX_REPLY_CHARS = 1_000_000
MAX_LINE_CHARS = 64_000_000
MAX_FUSER_TOKENS = 16_384
