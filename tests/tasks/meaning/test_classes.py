from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.meaning.scripted import ScriptedJudge, judge_of
from tests.tasks.recorded import decided
from topla_lc.meaning import ByMeaning

SMALLEST_BUDGET, VERDICTS_PER_ANSWER, REMEMBERED_VERDICTS = 12, 10, 100_000
CITIES = ["Paris", "Lyon", "Marseille", "Toulouse", "Nantes"]
FORMS = ["{}", "It is {}", "{} city", "surely {}"]
CITY_OF = {form.format(city): city for city in CITIES for form in FORMS}
answer_lists = st.lists(st.sampled_from(list(CITY_OF)), max_size=14)


def components(answers, entails):
    """Every pair judged both ways, then every path followed."""
    reach = [{j for j, b in enumerate(answers) if a == b or (entails(a, b) and entails(b, a))} for a in answers]
    for _ in answers:
        reach = [set().union(*(reach[j] for j in near)) for near in reach]
    return [min(near) for near in reach]


def same_city(a, b):
    return float(CITY_OF[a] == CITY_OF[b])


@given(answer_lists)
def test_a_consistent_judge_gives_the_connected_components(answers):
    assert ByMeaning(ScriptedJudge(same_city), "Where?").group(answers) == components(answers, same_city)


@given(answer_lists, st.randoms(use_true_random=False))
def test_an_erratic_judge_never_joins_more_than_its_verdicts_allow(answers, random):
    table = {pair: random.choice([1.0, 1.0, 1.0, 0.0, None]) for pair in permutations(CITY_OF, 2)}
    judge = ScriptedJudge(lambda a, b: table[a, b])
    first = ByMeaning(judge, "Where?").group(answers)
    whole = components(answers, judge.entails)
    for i, j in combinations(range(len(answers)), 2):
        if first[i] == first[j]:
            assert whole[i] == whole[j]
            assert all(table[pair] for pair in judge.asked if set(pair) == {answers[i], answers[j]})
    assert all(first[at] <= at and first[first[at]] == first[at] for at in range(len(answers)))
    distinct = len(set(answers))
    assert len(judge.asked) == len(set(judge.asked)) <= max(SMALLEST_BUDGET, distinct * (distinct - 1) // 2)


def test_equal_strings_need_no_verdict():
    judge = judge_of()
    assert ByMeaning(judge, "Where?").group(["Paris", "paris.", "PARIS"]) == [0, 0, 0]
    assert ByMeaning(judge, None).group([]) == []
    assert judge.asked == []


def test_unlike_answers_take_one_round_and_one_direction():
    judge = judge_of()
    assert ByMeaning(judge, "Where?").group(CITIES) == [0, 1, 2, 3, 4]
    assert [len(batch) for batch in judge.batches] == [10]


def test_one_meaning_takes_a_few_verdicts_for_each_answer():
    answers = [f"Paris {word}" for word in "red blue green pink grey black white brown gold teal lime navy".split()]  # noqa: SIM905
    judge = judge_of(answers)
    assert ByMeaning(judge, "Where?").group(answers) == [0] * 12
    assert len(judge.asked) <= 3 * 11


def test_many_answers_cost_a_bounded_number_of_verdicts_each():
    answers = [f"Paris {''.join(letters)}" for letters in permutations("bcdfg", 3)]
    judge = judge_of()
    assert ByMeaning(judge, "Where?").group(answers) == list(range(60))
    assert len(judge.asked) == VERDICTS_PER_ANSWER * 60


def test_entailment_one_way_joins_nothing():
    judge = ScriptedJudge(lambda premise, hypothesis: float(hypothesis in premise))
    assert ByMeaning(judge, "Where?").group(["Botswana", "Botswana and Namibia"]) == [0, 1]


def test_names_with_nothing_in_common_can_join():
    judge = judge_of(["Mark Twain", "Samuel Clemens"])
    assert ByMeaning(judge, "Who?").group(["Mark Twain", "Jack London", "Samuel Clemens"]) == [0, 1, 0]


@pytest.mark.parametrize("answers", list(permutations(["Bush", "George Bush", "Jeb Bush"])))
def test_a_vague_answer_does_not_chain_two_others(answers):
    judge = judge_of(["Bush", "George Bush"], ["Bush", "Jeb Bush"])
    first = dict(zip(answers, ByMeaning(judge, "Who?").group(answers), strict=True))
    assert first["George Bush"] != first["Jeb Bush"]
    assert len(set(first.values())) == 2


def test_a_judge_that_agrees_to_everything_cannot_join_clashing_answers():
    answers = ["Apollo 11", "Apollo", "Apollo 12", "not Apollo"]
    first = ByMeaning(ScriptedJudge(lambda a, b: 1.0), "Which?").group(answers)
    assert first == [0, 0, 2, 3]


def test_members_vote_on_the_classes():
    outputs = {"answers": ["Lyon", "Lyon", "Paris"]}, {"answers": ["It is Paris", "Paris", None]}
    result = decided(*outputs, task="short", judge=ScriptedJudge(same_city))
    assert result["distribution"] == pytest.approx({"Paris": 3 / 5, "Lyon": 2 / 5})
    assert (result["answer"], result["confidence"]) == ("Paris", pytest.approx(1 / 2))


def test_verdicts_are_recalled_for_their_own_question_only():
    judge = ScriptedJudge(same_city)
    task = ByMeaning(judge, "Where?")
    task.group(["Paris", "It is Paris", "Lyon"])
    asked = len(judge.asked)
    assert task.group(["it is paris", "PARIS"]) == [0, 0]
    assert ByMeaning(judge, "Where?").group(["Paris", "It is Paris"]) == [0, 0]
    assert len(judge.asked) == asked
    ByMeaning(judge, "Where else?").group(["Paris", "It is Paris"])
    assert len(judge.asked) == asked + 2


def fill_memory(judge, count, question="Filler?"):
    judge.verdicts(question, [(str(number), "") for number in range(count)])


def test_the_least_recently_used_verdict_is_forgotten():
    judge = judge_of()
    for premise in "aba":
        judge.verdicts("", [(premise, "z")])
    fill_memory(judge, REMEMBERED_VERDICTS - 2)
    for premise in "cab":
        judge.verdicts("", [(premise, "z")])
    assert [premise for premise, hypothesis in judge.asked if hypothesis] == list("abcb")


def test_threads_share_a_judge_whose_memory_is_full():
    judge, answers = ScriptedJudge(lambda a, b: same_city(a, b) if b else 0.0), list(CITY_OF)
    fill_memory(judge, REMEMBERED_VERDICTS)

    def group(number):
        fill_memory(judge, 100, f"Filler {number}?")
        return ByMeaning(judge, "Where" + "?" * (number % 3)).group(answers)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(group, range(24))) == [components(answers, same_city)] * 24
