"""Numbers and LaTeX: how they are written, and when two have the same value."""
