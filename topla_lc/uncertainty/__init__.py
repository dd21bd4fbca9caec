"""How sure a decision is, and when not to give it."""
