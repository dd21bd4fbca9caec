"""Learns the cascades that give the most accuracy for each price."""
