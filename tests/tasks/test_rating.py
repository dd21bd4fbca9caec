import statistics

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from tests.servers import ScriptedServer
from tests.support import decision, says, write_jsonl
from tests.tasks.reading import answer_in
from tests.tasks.recorded import scored
from topla_lc import ChatEnsemble, Rating, UsageError

STARS = Rating(1, 5)


@pytest.mark.parametrize(
    ("reply", "rating"),
    [
        ("4", "4"),
        ("4.", "4"),
        ("**4.0**", "4"),
        ("4/5", "4"),
        ("4 out of 5 stars", "4"),
        ("Rating: 3/5 stars", "3"),
        ("It covers 4 of 5 points.", None),
        ("I'd say the answer is 3.", None),
        ("Score - 2 points for the error", None),
        ("It makes 4 out of 5 points clearly. Score: 2", "2"),
        ("Rating - 4", "4"),
        ("Score: 4 out of 5 points\nIt is clear.", "4"),
        ("I'll give it a 4!", "4"),
        ("Rating - 1 to 5", None),
        ("Overall 4/5. Clarity 3/5, accuracy 5/5", "4"),
        ("Overall 4/5 tests pass.", None),
        ("On a scale of 1 to 5, this is a 4.", "4"),
        ("This is a 4 door car.", None),
        ("It's not a 5; I'd say 3.", "3"),
        ("I'd say 3 facts are wrong.", None),
        ("评分：4", "4"),
        ("Bewertung: 4", "4"),
        ("Errors: 3", None),
        ("Fehler: 3", None),
        ("Score: 5/5 for style but 2/5 overall", None),
        ("Score: 4/5 for covering 3 of 5 facts", "4"),
        ("I rate it 4 out of 5", "4"),
        ("Rating: [[4]]", "4"),
        ("It covers 2 of the 3 points. [[3]]", "3"),
        ("Feedback: fine. [RESULT] 2", "2"),
        ("Score: 4\nThere are 2 mistakes in step 3.", "4"),
        ("**Score:** 4 / 5", "4"),
        ("Score (1-5): 3", "3"),
        ('{"reason": "It has 2 flaws", "score": 3}', "3"),
        ("<score>2</score>", "2"),
        (r"\boxed{5}", "5"),
        ("On a scale of 1 to 5, I would give it a 2.", "2"),
        ("On a 5-point scale (5 = best), it is a 3.", "3"),
        ("Four stars.", "4"),
        ("★★★☆☆", "3"),
        ("3 and a half stars", "3.5"),
        ("4,5/5", "4.5"),
        ("Ich gebe 4 von 5.", "4"),
        ("٤", "4"),
        ("4 - good, with 2 small slips", "4"),
        ("Clarity: 5/5\nAccuracy: 2/5\nOverall: 3/5", "3"),
        ("Score: 2\nOn reflection that is harsh.\nFinal answer: 3", "3"),
        ("I wouldn't give it 5/5; it's a 3.", "3"),
        ("The reply gives 3 examples, so I give it a 4 because they fit.", "4"),
        ("Score: 4 - 2 facts are missing", "4"),
        ("The model's final answer is 3, which matches.\n\nScore: 5", "5"),
        ("The assistant wrote \\boxed{2}, which is right.\nRating: [[5]]", "5"),
        ("Final answer: 5\nReason: it correctly gives \\boxed{2}.", "5"),
        ("Final answer: 4\n\nNote: a final score of 5 would require citations.", "4"),
        ("It lists a total of 3 errors.\nScore: 2", "2"),
        ("The total is 5, but should be 7.\nRating: 1", "1"),
        ("The answer is 2, which is correct. I rate it 5 out of 5.", "5"),
        ("The answer is one of the best I have seen. 5/5", "5"),
        ("Overall: one of the better answers.\nScore: 4", "4"),
        ("To get a score of 5, it needs sources. 3/5", "3"),
        ("The review mentions a 3 star hotel. Positive.\n4", "4"),
        ("1. The reply is polite.\nSo I would go with 4.", "4"),
        ("## Score\n4", "4"),
        ("Final answer: <4>", "4"),
        ("Answer: 4", "4"),
        ("My rating is 4.", "4"),
        ('{"reasoning": "The answer is 2.", "score": 5}', "5"),
        ("Initial score: 4. On reflection, I lower it to 3.", None),
        ("Final answer: 3 or 4 stars", None),
        ("Score: 3-4 overall", None),
        ("On a scale of 1 to 10, I'd give it a 4.", None),
        ("Rating (out of 10): 4", None),
        ("★★★★☆☆☆☆☆☆", None),
        ("Clarity: 5/5\nAccuracy: 2/5", None),
        ("Clarity score: 5\nAccuracy score: 2", None),
        ("1. It is clear.\n2. It is short.", None),
        ("3 or 4", None),
        ("Score: 3-4", None),
        ("3/10", None),
        ("Score: 7", None),
        ("Score: 4%", None),
        ("Score: -2", None),
        ("It has 2 mistakes.", None),
        ("One of the best replies.", None),
        ("Score: 8/10, as 4/5 of it is right", None),
    ],
)
def test_reading(reply, rating):
    assert STARS.read(reply) == rating


def test_a_cut_off_reply_counts_only_if_its_rating_was_whole():
    read = [answer_in(Rating(1, 10), text, "length") for text in ("Score: 7\nIt is", "Fine.\nScore: 1")]
    assert read == ["7", None]


def rated(*ratings, task=STARS):
    return decision(ChatEnsemble(models=[says(str(one)) for one in ratings], task=task).invoke("Rate it."))


def test_the_answer_is_the_median():
    got = rated(1, 1, 3, 4, 5)
    assert (got["answer"], got["mean"], got["spread"], got["confidence"]) == ("3", 2.8, 1.6, pytest.approx(0.2))
    assert rated(4.5, 4.5, 2)["answer"] == "4.5"
    assert rated(1, 3, 4, 4)["answer"] == "3"  # Of two medians, the one nearer the mean.
    assert (rated(4, 3)["answer"], rated(3, 4)["answer"]) == ("4", "3")
    assert (rated("no idea")["status"], rated("no idea")["mean"]) == ("undecided", None)


def test_the_figures_are_those_of_the_votes():
    rng = np.random.default_rng(0)
    for _ in range(30):
        votes = rng.integers(-3, 4, rng.integers(1, 8)).tolist()
        got = rated(*votes, task=Rating(-3, 3))
        assert int(got["answer"]) in (statistics.median_low(votes), statistics.median_high(votes))
        assert [got["mean"], got["spread"]] == pytest.approx([statistics.mean(votes), statistics.pstdev(votes)])


def test_the_scores():
    given, gold = np.random.default_rng(1).integers(1, 6, (2, 80))
    line = scored(list(map(str, given)), gold.tolist(), task=STARS)["ensemble"]
    ranks = [[sum(other < one) + sum(other == one) / 2 for one in other] for other in (given, gold)]
    assert line["kappa"] == pytest.approx(cohen_kappa_score(given, gold, weights="quadratic"))
    assert line["spearman"] == pytest.approx(np.corrcoef(ranks)[0, 1])
    assert (line["mae"], line["accuracy"]) == (abs(given - gold).mean(), (given == gold).mean())
    assert [scored([one], ["3.67"], task=STARS)["ensemble"]["accuracy"] for one in ("3", "4", None)] == [0, 1, 0]


def biased(count, start=0):
    """On a scale of ten, one judge is two too kind, one is two too harsh at half the range, and one only guesses."""
    rng = np.random.default_rng(start)
    for row in range(start, start + count):
        gold = int(rng.integers(2, 9))
        said = {"kind": gold + 2, "narrow": gold // 2 + 5, "noise": int(rng.integers(6, 11))}
        outputs = {name: {"samples": [f"Score: {one}/10"]} for name, one in said.items()}
        yield {"question": f"Rate text {row}.", "gold": gold, "outputs": outputs}


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_fit_corrects_bias_and_scale(tmp_path, adaptive):
    rows = list(biased(120))
    ChatEnsemble.from_records(rows, task=Rating(1, 10)).fit(rows, adaptive=adaptive, progress=False).save(tmp_path)
    fitted, new = ChatEnsemble.load(tmp_path), list(biased(40, 500))
    assert fitted.report["vote"]["mae"] > 2
    for row, got in zip(new, fitted.predict(new, progress=False), strict=True):
        assert (got["answer"], got["confidence"] > 0.6) == (str(row["gold"]), True)
        assert got["mean"] == pytest.approx(row["gold"], abs=0.3)


def test_the_command_line(topla, tmp_path):
    fit = ("fit", write_jsonl(tmp_path / "r.jsonl", biased(60)), "--task", "rating", "--out", tmp_path / "e")
    assert "--scale" in topla.refuses(*fit)
    assert "1-5" in topla.refuses(*fit, "--scale", "ten")
    assert "rank correlation" in topla(*fit, "--scale", "1-10", "--report", tmp_path / "r.html")
    assert "kappa" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("scale", [(5, 1), (1, 1), (1, 5, 0), (1, 5, 3), (0, 1000), ("1", "5"), (0, float("inf"))])
def test_a_scale_that_cannot_be(scale):
    with pytest.raises(UsageError, match="step"):
        Rating(*scale)


def test_ask_tells_the_mean_and_the_spread(topla):
    with ScriptedServer(lambda call: "5/5" if call.model == "c" else "2/5") as server:
        pool = ("-m", "openai/a", "-m", "openai/b", "-m", "openai/c", "--api-base", server.api_base)
        assert topla("ask", "Rate it.", *pool, "--task", "rating", "--scale", "1-5") == "2\n"
    assert "mean rating 3.00, spread 1.41" in topla.err
