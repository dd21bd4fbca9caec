"""Train TOPLA-Summary to turn wordy replies into one short answer, and stream it.

python cookbook/text_fusion.py [MODEL ...]

It downloads facebook/bart-base (560 MB) and trains for about a minute. With no models, two stand-ins reply.
"""

import sys

from langchain_core.runnables import RunnableLambda

from topla_lc import ChatEnsemble

PAIRS = """
Austria Vienna, Belgium Brussels, Bulgaria Sofia, Canada Ottawa, Chile Santiago, China Beijing, Croatia Zagreb,
Cuba Havana, Denmark Copenhagen, Egypt Cairo, Estonia Tallinn, Finland Helsinki, France Paris, Germany Berlin,
Ghana Accra, Greece Athens, Hungary Budapest, Iran Tehran, Iraq Baghdad, Ireland Dublin, Italy Rome, Japan Tokyo,
Jordan Amman, Kenya Nairobi, Latvia Riga, Lebanon Beirut, Morocco Rabat, Nepal Kathmandu, Norway Oslo, Peru Lima,
Poland Warsaw, Portugal Lisbon, Qatar Doha, Senegal Dakar, Serbia Belgrade, Spain Madrid, Sweden Stockholm,
Thailand Bangkok, Turkey Ankara, Uganda Kampala, Vietnam Hanoi"""
CAPITALS = {f"What is the capital of {country}?": city for country, city in map(str.split, PAIRS.split(","))}


def stand_in(wording):
    return RunnableLambda(lambda messages: wording.format(CAPITALS[messages[-1].text]))


models = sys.argv[1:] or [stand_in("Good question! That would be {}."), stand_in("I believe {} is the one you mean.")]
*examples, unseen = ({"question": question, "gold": city} for question, city in CAPITALS.items())

llm = ChatEnsemble(models=models)
print("The most central reply:", llm.invoke(unseen["question"]).content)

# With `samples` and `checkpoint`, an interrupted run goes on where it stopped.
fitted = llm.fit(examples, method="summary", epochs=3, samples="capitals.samples.db", checkpoint="capitals.checkpoint")
report = fitted.report
for name, line in {**report["members"], "fused": report["ensemble"]}.items():
    print(f"{name:30} F1 {line['f1']:.2f} on {report['rows']} unseen rows")

print("Fused: ", end="")
for chunk in fitted.stream(unseen["question"]):
    print(chunk.content, end="", flush=True)
print()
