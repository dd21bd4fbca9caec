"""Fills a pydantic class from a text, and shows how far the members agree on each field.

python cookbook/extraction.py [MODEL ...]
"""

import sys

from pydantic import BaseModel

from topla_lc import ChatEnsemble, Member, decision_of


class Person(BaseModel):
    name: str
    age: int
    city: str


small = Member("hf:HuggingFaceTB/SmolLM2-360M-Instruct", temperature=0.3, max_tokens=32, seed=0)
llm = ChatEnsemble(models=sys.argv[1:] or [small], k=3)
extract = llm.with_structured_output(Person, method="json_schema", by_field=True, include_raw=True)

result = extract.invoke("Maria is 34 years old and lives in Oslo.")
print(result["parsed"] or result["parsing_error"])
for field, share in decision_of(result["raw"])["agreement"].items():
    print(f"  {field}: {share:.0%} agree")
