import json
import re

import jsonschema
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableLambda

from tests.servers import ScriptedServer
from tests.support import Scripted, decision, says
from topla_lc import ChatEnsemble, EnsembleError, TopicClassifier, UsageError

TOPICS = ["Parks", "Rents", "Buses", "Schools", "Bins"]


def echoes():
    """Its reply is the comment itself."""

    def reply(prompt):
        if prompt.startswith("fail"):
            raise RuntimeError("the line is down")
        return prompt.split("\n")[0]

    return Scripted(reply=reply)


def listed(prompt):
    return re.findall(r"^- (.*)", prompt, re.MULTILINE)


def test_one_topic_unless_several_are_asked_for():
    replies = ("Parks, Rents", "Parks", "Rents, Parks")
    assert TopicClassifier([says(*replies)], TOPICS, k=3).invoke("x")["answer"] == ["Parks"]
    assert TopicClassifier([says(*replies)], TOPICS, k=3, multi_label=True).invoke("x")["answer"] == ["Parks", "Rents"]


def test_in_a_chain_and_as_a_chat_model():
    chain = RunnableLambda(HumanMessage) | TopicClassifier(models=[echoes()], topics=TOPICS)
    assert chain.invoke("bins")["answer"] == ["Bins"]
    reply = ChatEnsemble(models=[echoes()], task="labels", choices=TOPICS).invoke("Rents, bins")
    assert (reply.content, decision(reply)["answer"]) == ("Bins\nRents", ["Bins", "Rents"])


async def test_a_failed_row_does_not_lose_the_rest():
    classifier = TopicClassifier([echoes()], TOPICS)
    comments = ["Parks", "fail", "none", "Weather", " ", None]
    statuses = ["answered", "error", "none_of_the_above", "undecided", "error", "error"]
    rows = classifier.batch(comments)
    for found in (
        rows,
        await classifier.abatch(comments),
        [row for _, row in sorted(classifier.batch_as_completed(comments))],
        [row for _, row in sorted([pair async for pair in classifier.abatch_as_completed(comments)])],
    ):
        assert [row["status"] for row in found] == statuses
    assert "the line is down" in json.loads(json.dumps(rows))[1]["reason"]
    assert isinstance(classifier.batch(["fail"], return_exceptions=True)[0], EnsembleError)
    with pytest.raises(EnsembleError):
        classifier.invoke("fail")


def test_an_undecided_comment_goes_to_the_fallback():
    split = TopicClassifier([says("Parks"), says("Bins")], TOPICS, min_confidence=0.6, raise_undecided=True)
    assert split.batch(["Rents"])[0]["status"] == "undecided"
    assert split.with_fallbacks([TopicClassifier([echoes()], TOPICS)]).batch(["Rents"])[0]["answer"] == ["Rents"]


def test_samples_see_the_topics_in_different_orders():
    member = says("Parks")
    TopicClassifier([member], dict.fromkeys(TOPICS) | {"Bins": "litter,\n recycling"}, k=4).invoke("x")
    orders = {tuple(listed(messages[-1].text)) for messages, *_ in member.prompts}
    assert len(orders) == 4
    assert {order[-1] for order in orders} == {"None of the above"}
    assert {frozenset(order[:-1]) for order in orders} == {frozenset([*TOPICS[:4], "Bins: litter, recycling"])}


def test_with_one_sample_no_topic_is_always_first():
    def first(comment):
        TopicClassifier([member := says("None of the above")], TOPICS).invoke(comment)
        return listed(member.prompts[0][0][-1].text)[0]

    assert {first(f"comment {number}") for number in range(40)} == set(TOPICS)
    assert len({first("the same") for _ in range(5)}) == 1


@pytest.mark.parametrize(("multi_label", "reply"), [(True, {"topics": ["Bins"]}), (False, {"topic": "Bins"})])
def test_a_server_is_held_to_the_topics(multi_label, reply):
    with ScriptedServer(json.dumps(reply)) as server:
        assert TopicClassifier([server.member()], TOPICS, multi_label=multi_label).invoke("x")["answer"] == ["Bins"]
    schema = jsonschema.Draft202012Validator(server.calls[0].body["response_format"]["json_schema"]["schema"])
    assert schema.is_valid(reply)
    assert not schema.is_valid(json.loads(json.dumps(reply).replace("Bins", "Weather")))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"multi_label": True, "aggregation": "mode"}, "gives one topic"),
        ({"multi_label": False, "aggregation": "union"}, "gives several topics"),
        ({"task": "short"}, "no option 'task'"),
        ({"kk": 3}, "no option 'kk'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(UsageError, match=message):
        TopicClassifier([echoes()], TOPICS, **settings)
