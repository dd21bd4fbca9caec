"""Combiners turn a ballot into a distribution over its candidates. All of it is NumPy, with no I/O."""
