"""A retrieval chain that gives its answer with a confidence and a source.

python cookbook/retrieval.py [MODEL ...]
"""

import sys

from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from rapidfuzz import fuzz, process, utils

from topla_lc import ChatEnsemble, Member, decision_of

HANDBOOK = {
    "returns": "Customers may return an order within 30 days.",
    "warehouse": "All orders are shipped from the warehouse in Rotterdam.",
    "support": "The support desk is closed on Sundays.",
}


def retrieve(question: str) -> dict[str, str]:
    """The page that shares most words with the question. Any LangChain retriever can take its place."""
    text, _, source = process.extractOne(
        question, HANDBOOK, scorer=fuzz.token_set_ratio, processor=utils.default_process
    )
    return {"question": question, "context": text, "source": source}


small = Member("hf:HuggingFaceTB/SmolLM2-135M-Instruct", temperature=0.3, max_tokens=32, seed=0)
llm = ChatEnsemble(models=sys.argv[1:] or [small], task="short", k=5)
prompt = ChatPromptTemplate([("user", "{context}\n\nQuestion: {question}")])
chain = retrieve | RunnablePassthrough.assign(reply=prompt | llm)

result = chain.invoke("From which city are orders shipped?")
decision = decision_of(result["reply"])
print(
    f"{decision['answer'] or result['reply'].text} ({decision['confidence']:.0%} of the vote; see {result['source']})"
)
