"""The paper's definitions, written out slowly, as the check on the fast code."""

from collections import Counter
from statistics import mean


def focal_diversity(failures, team):
    """`failures[question][member]` says whether the member got the question wrong."""
    size, rhos = len(team), []
    for focal in team:
        episodes = [sum(bool(row[member]) for member in team) for row in failures if row[focal]]
        if not episodes:
            rhos.append(1.0)
            continue
        p = {j: episodes.count(j) / len(episodes) for j in range(1, size + 1)}
        one = sum(j / size * p[j] for j in p)
        two = sum(j * (j - 1) / (size * (size - 1)) * p[j] for j in p)
        rhos.append(1 - two / one)
    return mean(rhos)


def plurality_accuracy(answers, team):
    """`answers[question][member]` is 0 if right, -1 if there is none, and else names a wrong answer."""
    credit = 0.0
    for row in answers:
        counts = Counter(int(row[member]) for member in team if row[member] >= 0)
        leaders = [answer for answer, count in counts.items() if count == max(counts.values())]
        credit += (0 in leaders) / max(len(leaders), 1)
    return credit / len(answers)


def calibration_error(confidences, right):
    """The gap between confidence and accuracy in each tenth of the scale, weighted by the rows there."""
    gaps = Counter()
    for confidence, is_right in zip(confidences, right, strict=True):
        gaps[min(int(confidence * 10), 9)] += confidence - is_right
    return sum(map(abs, gaps.values())) / len(right)
