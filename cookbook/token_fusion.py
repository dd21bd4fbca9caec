"""Two local models write one reply together, and the trace shows where the assistant changed it."""

from topla_lc import ChatCoRE

llm = ChatCoRE(main="HuggingFaceTB/SmolLM2-135M-Instruct", assistants=["EleutherAI/pythia-160m"], max_tokens=20)
question = "Give me one tip for learning to cook."

reply = llm.invoke(question, trace=True)
print(reply.content)
for step in reply.response_metadata["trace"]:
    if step["overturned_by"]:
        print(f"  {step['main_token']!r} became {step['token']!r}, backed by {', '.join(step['overturned_by'])}")

for chunk in llm.stream("What is the capital of France?", stop=["."]):
    print(chunk.content, end="", flush=True)
print()
