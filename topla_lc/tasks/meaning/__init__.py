"""Voting by meaning: answers that entail each other, given the question, are one candidate."""
