"""Teams by focal diversity and their central reply on `xsum`, on rows that chose nothing.

python -m benchmarks.text_teams DATA
"""

import numpy as np

from benchmarks.pools import SPLITS, Pool, outcomes, print_header, print_row
from topla_lc.tasks.text_scores import TITLES, all_scores

SHOWN = ("f1", "rouge_1", "rouge_2", "rouge_l")


def main():
    pool = Pool("xsum", "text", "all")
    everyone, scores, lines, chosen = tuple(pool.panel.members), {}, {}, {"paper": [], "auto": []}

    def line(team, unseen):
        for row, outcome in zip(unseen, outcomes(pool.plain(list(team)), unseen), strict=True):
            if (row, outcome.verdict.answer) not in scores:
                scores[row, outcome.verdict.answer] = all_scores(outcome.verdict.answer, row.gold)
            yield [100 * scores[row, outcome.verdict.answer][key] for key in SHOWN]

    for seed in range(SPLITS):
        seen, unseen = pool.split(seed)
        teams = {name: (name,) for name in everyone} | {"whole pool": everyone}
        for method, picks in chosen.items():
            report = pool.fit(seen, method=method, seed=seed).report
            teams[method] = tuple(report["team"])
            picks.append(f"{' + '.join(report['team'])} ({report['teams'][0]['diversity']:.3f})")
        for title, team in teams.items():
            lines.setdefault(title, []).append(np.mean(list(line(team, unseen)), axis=0))
    print_header("", *(TITLES[key] for key in SHOWN))
    for title, splits in lines.items():
        print_row(title, *np.mean(splits, axis=0).tolist())
    for method, picks in chosen.items():
        print(f"\n{method} chose, with its diversity: {'; '.join(picks)}")


if __name__ == "__main__":
    main()
