import pytest
import torch
from langchain_core.messages import HumanMessage

from tests.local.core.oracle import Oracle
from topla_lc import ChatCoRE

MAIN, ASSISTANTS = "HuggingFaceTB/SmolLM2-135M-Instruct", ["EleutherAI/pythia-160m", "openai-community/gpt2"]


@pytest.fixture(scope="module")
def llm(device: str) -> ChatCoRE:
    fused = ChatCoRE(main=MAIN, assistants=ASSISTANTS, max_tokens=12, device=device, dtype="float32")
    fused.engine()
    return fused


def test_the_fast_path_gives_the_oracles_text(llm: ChatCoRE) -> None:
    team, question = llm.engine().team, "What is 12 + 30?"
    expected = team.main.tokenizer.decode(Oracle(team).reply([HumanMessage(question)], 12), skip_special_tokens=True)
    assert llm.invoke(question).content == expected
    assert llm.batch([question, "Name a colour."])[0].content == expected


def test_with_no_assistants_the_text_is_that_of_generate(llm: ChatCoRE) -> None:
    main, question = llm.engine().team.main, "What is the capital of France?"
    inputs = main.tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    ).to(main.device)
    with torch.inference_mode():
        tokens = main.model.generate(**inputs, max_new_tokens=12)[0, inputs["input_ids"].shape[1] :]
    reply = llm.model_copy(update={"assistants": []}).invoke(question)
    assert reply.content == main.tokenizer.decode(tokens, skip_special_tokens=True)
    assert reply.usage_metadata["output_tokens"] == len(tokens)
