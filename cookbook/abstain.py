"""Let cheap models answer when they agree, and hand the rest to a stronger one.

python cookbook/abstain.py [STRONG_MODEL CHEAP_MODEL ...]
"""

import sys

from topla_lc import ChatEnsemble, UndecidedError, decision_of

strong, *cheap = sys.argv[1:] or ["hf:google/flan-t5-base", "hf:google/flan-t5-small"]
settings = {"task": "choice", "choices": ["an animal", "a plant", "a machine"]}

# With labelled rows, `fit(rows, max_error=0.1)` finds the threshold for the error rate that you choose.
first = ChatEnsemble(models=cheap, k=5, min_confidence=0.8, raise_undecided=True, **settings)
llm = first.with_fallbacks([ChatEnsemble(models=[strong], **settings)], exceptions_to_handle=(UndecidedError,))

for thing in ("a dog", "a fern", "a lathe"):
    decision = decision_of(llm.invoke(f"What is {thing}?"))
    print(f"{thing}: {decision['answer']} ({decision['confidence']:.2f}), by {', '.join(decision['members'])}")
