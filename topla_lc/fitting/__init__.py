"""Fitting works on records: prune, train, calibrate, and score on rows kept apart."""
