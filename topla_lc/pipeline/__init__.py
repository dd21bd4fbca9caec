"""One question from request to decision, runs of many questions, and saving."""
