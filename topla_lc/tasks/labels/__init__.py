"""Topics: answers that are sets of labels."""
