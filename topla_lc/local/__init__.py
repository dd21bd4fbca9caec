"""Models that run in this process. Most modules here import torch, so import them only when they are needed."""

LOCAL_PREFIX = "hf:"
FUSION_PREFIX = "core:"
DEFAULT_MAX_TOKENS = 256
THINKING_MAX_TOKENS = 8192
