"""Finds the teams in a pool whose members fail on different questions."""
