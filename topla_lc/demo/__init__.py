"""The demo's task: send a tenant's message to the right desk.

The 216 messages in tenant_messages.csv were written and labelled by a language model for this project.
"""

from pathlib import Path

EXAMPLES = Path(__file__).with_name("tenant_messages.csv")
# Trained to pick an option. Causal models of this size take as long, and are no better than a guess at it.
MODELS = ("hf:google/flan-t5-small", "hf:google/flan-t5-base")
NEW_MESSAGE = "Something small with a long tail keeps getting into the bread."
