"""A panel of judges rates replies, and compares two of them without favouring the first.

python cookbook/judge_panel.py MODEL MODEL [MODEL ...]
"""

import sys

from topla_lc import ChatEnsemble, Rating, decision_of

if len(sys.argv) < 3:
    print(__doc__.splitlines()[-1].replace("python", "usage: python"))
    sys.exit()

QUESTION = "How do I undo my last git commit but keep its changes?"
REPLIES = ["Run `git reset --soft HEAD~1`. The changes stay staged.", "Delete the folder and clone it again."]

# With rows that people have rated, `rater.fit(rows)` learns each judge's bias and scale.
rater = ChatEnsemble(models=sys.argv[1:], task=Rating(1, 5))
for reply in REPLIES:
    rated = rater.invoke(f"Rate how helpful this reply is.\nQuestion: {QUESTION}\nReply: {reply}")
    decision = decision_of(rated)
    print(f"{decision['answer']} (mean {decision['mean']:.1f}, spread {decision['spread']:.1f}): {reply}")

# The replies are the options, so with k=2 every judge sees them in both orders.
comparer = ChatEnsemble(models=sys.argv[1:], task="choice", permute=True, k=2, probabilities=False)
decision = decision_of(comparer.invoke(f"Which is the better reply to: {QUESTION}", choices=REPLIES))
print(f"better ({decision['confidence']:.2f}): {decision['answer']}")
print("swayed by the order:", [name for name, judge in decision["members"].items() if judge["flips"]])
