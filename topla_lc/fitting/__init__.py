"""Fitting works on records: prune, train, calibrate, and score on held-out rows."""
