"""Requests, samples, ballots, records and tables."""
