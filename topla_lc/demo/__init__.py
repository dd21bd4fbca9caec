"""The demo's task: send a tenant's message to the right desk.

The 216 messages in tenant_messages.csv were written and labelled by a language model for this project.
"""

from pathlib import Path

EXAMPLES = Path(__file__).with_name("tenant_messages.csv")
MODELS = (
    "hf:google/flan-t5-small",
    "hf:google/flan-t5-base",
    "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
    "hf:openai-community/gpt2",
)
NEW_MESSAGE = "Something small with a long tail keeps getting into the bread."
