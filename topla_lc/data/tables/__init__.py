"""The tables that `topla label` reads and writes."""
