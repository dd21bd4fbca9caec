"""The demo's task: send a tenant's message to the right desk.

The 216 messages in tenant_messages.csv were written and labelled by a language model for this project.
"""

from pathlib import Path

from topla_lc.members.spec import Member

EXAMPLES = Path(__file__).with_name("tenant_messages.csv")
ROWS = 144
"""The demo takes the first two thirds, to be quick. The file is in random order."""
# It is trained to pick an option. Causal models of its size only guess, and larger ones take minutes on two cores.
_MODEL = "hf:google/flan-t5-small"
MODELS = (
    Member(_MODEL, name="flan-t5-small"),
    Member(_MODEL, name="flan-t5-small-briefed", system="What is this tenant's message about?"),
)
NEW_MESSAGE = "Something small with a long tail keeps getting into the bread."
