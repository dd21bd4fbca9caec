"""An ensemble in a chain.

python cookbook/chain.py [MODEL ...]
"""

import sys

from langchain_core.prompts import ChatPromptTemplate

from topla_lc import ChatEnsemble, decision_of

models = sys.argv[1:] or ["hf:google/flan-t5-small", "hf:google/flan-t5-base"]
prompt = ChatPromptTemplate([("user", "Review: {review}\nHow does the reviewer feel?")])
chain = prompt | ChatEnsemble(models=models, task="choice", choices=["pleased", "disappointed"])

reviews = ["The lid cracked on the second day.", "Boils fast and looks lovely.", "It is a kettle."]
for review, reply in zip(reviews, chain.batch([{"review": review} for review in reviews]), strict=True):
    decision = decision_of(reply)
    print(f"{review:40} {decision['answer']} ({decision['confidence']:.2f})")
