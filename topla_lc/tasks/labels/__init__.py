"""Topics: answers that are sets of labels."""

from topla_lc.tasks.labels import counting, grading

__all__ = ["counting", "grading"]  # Importing them ties them to `Labels`.
