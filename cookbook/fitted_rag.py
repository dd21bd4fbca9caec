"""Fit an ensemble on what a retrieval chain sends, and then use it in that chain.

python cookbook/fitted_rag.py [MODEL ...]
"""

import sys
from itertools import cycle, product

from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from rapidfuzz import fuzz, process, utils

from topla_lc import ChatEnsemble, decision_of

CITIES = ["Lisbon", "Oslo", "Prague", "Vienna"]
COLOURS = ["red", "blue", "green", "white", "black", "yellow"]
THINGS = ["lamp", "desk", "chair", "sofa", "rug", "mirror", "kettle", "clock", "vase", "shelf"]
STOCK = dict(zip(map(" ".join, product(COLOURS, THINGS)), cycle(CITIES)))
PAGES = [f"The {item} ships from the warehouse in {city}." for item, city in STOCK.items()]


def retrieve(question: str) -> str:
    """The page that shares most words with the question. Any LangChain retriever can take its place."""
    return process.extractOne(question, PAGES, scorer=fuzz.token_set_ratio, processor=utils.default_process)[0]


template = ChatPromptTemplate([("user", "{context}\n\nQuestion: {question}")])
prompt = RunnablePassthrough.assign(context=lambda row: retrieve(row["question"])) | template

# The rows hold only what the chain is given, and the right answer. The prompt never sees `gold`.
rows = [{"question": f"From which city does the {item} ship?", "gold": city} for item, city in STOCK.items()]
models = sys.argv[1:] or ["hf:google/flan-t5-small", "hf:openai-community/gpt2"]
fitted = ChatEnsemble(models=models, task="choice", choices=CITIES).fit(rows, prompt=prompt, samples="rag.samples.db")

report = fitted.report
for name, line in {**report["members"], "plain vote": report["vote"], "ensemble": report["ensemble"]}.items():
    print(f"{name:30} {line['accuracy']:.0%} of {report['rows']} unseen rows")

chain = prompt | fitted
decision = decision_of(chain.invoke({"question": "Which warehouse ships the red lamp?"}))
print(f"{decision['answer']} (confidence {decision['confidence']:.2f})")
