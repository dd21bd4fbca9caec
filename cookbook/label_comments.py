"""Give comments their topics. For a whole CSV or xlsx file, use `topla label`.

python cookbook/label_comments.py [MODEL ...]
"""

import sys

from topla_lc import TopicClassifier

classifier = TopicClassifier(
    models=sys.argv[1:] or ["hf:google/flan-t5-base"],
    topics={"Transport": "roads and buses", "Housing": None, "Schools": None},
    multi_label=True,
    k=4,
    orders=2,  # Each order of the topics is a prompt that a local model must read.
    min_confidence=0.5,
)

comments = ["The bus is always late.", "My landlord has raised the rent again."]
for comment, decision in zip(comments, classifier.batch(comments), strict=True):
    print(f"{comment} {decision['answer'] or decision['status']} ({decision['confidence']:.2f})")
