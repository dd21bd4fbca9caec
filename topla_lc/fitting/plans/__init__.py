"""The one fit: list candidate plans, cross-predict each, keep the frontier, and pick the point for the targets."""
