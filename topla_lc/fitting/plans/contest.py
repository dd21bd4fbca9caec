"""Cross-predicts the candidate plans on the same folds, and says what can be expected of those worth keeping.

The best member alone and the plain vote are always candidates, as far as the limits allow, and the better of them is
the baseline. Any other plan was picked from many, partly by luck, so it is ranked below the baseline unless it earns
its place: at a lower cost by being as good, at the same cost by a lead of one standard error, and at a higher cost by a
clear lead. In an adaptive fit, a plan that costs more than the best member needs a clear lead over that member too.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations
from math import log2, sqrt

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import STUDENT
from topla_lc.decide.frontier import AS_GOOD_AS_THE_TOP, Estimate, Target
from topla_lc.decide.plans import Counts
from topla_lc.decide.stopping import MAX_ROUNDS
from topla_lc.fitting.examples import question_numbers
from topla_lc.fitting.plain_votes import PlainVotes
from topla_lc.fitting.plans.candidate import Candidate, cascades_of, spaced, undominated
from topla_lc.fitting.plans.columns import Columns
from topla_lc.fitting.plans.search import exchange_rates, stages_of, teams_to_try
from topla_lc.fitting.plans.stages import FittedStage, Worth, fitted_vote, plain_vote
from topla_lc.fitting.settings import FitSettings
from topla_lc.tasks import Counting, aids_of

_AS_GOOD_WITHIN = 0.005
"""A plan is as good as another if its lead, less one standard error, falls no further short of 0."""
_ERRORS_OF_A_CLEAR_LEAD = 1.5
_GAIN_FOR_TWICE_THE_COST = 0.0025
"""What a cascade must add to the accuracy for each doubling of the best member's cost."""
_ERRORS_OF_THE_COST = 2.5
_MOST_PLANS = 12
"""Of teams, and of points. Answers with parts get half as many, as joining the parts is slow."""


class Contest:
    def __init__(self, columns: Columns, settings: FitSettings, step: Callable[[], None]) -> None:
        self._columns, self._settings, self._step = columns, settings, step
        self._groups = question_numbers(columns.examples)
        self._votes_on_parts = Counting.of(columns.task).splits_answers
        self._most = _MOST_PLANS // (1 + self._votes_on_parts)
        self._stage = cache(lambda team, combiner: FittedStage(columns, team, combiner))
        self._plain = cache(lambda team: Candidate.of_one_round(self._stage(team, plain_vote(columns, team))))
        self._fitted = cache(lambda team: Candidate.of_one_round(self._stage(team, fitted_vote(columns, team))))
        self._worth: Callable[[Candidate], Worth] = cache(lambda plan: plan.as_it_runs(settings))
        best = columns.only(columns.best_first[0])
        fewest = columns.only(*columns.best_first[: columns.context.min_models])
        self._teams = self._allowed([fewest, *teams_to_try(columns, self._most), columns.everyone])
        if not self._teams:
            raise columns.context.too_expensive()
        # Abstaining needs the members' disagreement, so a team need not beat the best member for it.
        abstains = settings.max_error is not None or settings.abstention.settings()
        alone = self._allowed([best]) if columns.is_adaptive or not abstains else []
        self._best_member = [max(self._plain(one), self._fitted(one), key=self._merit) for one in alone]
        self._simple = [*self._best_member, *map(self._plain, self._allowed([columns.everyone]))]
        self._members = self._worth_of_members() if columns.is_adaptive else {}

    def finalists(self, targets: Sequence[Target] = ()) -> list[tuple[Candidate, Estimate]]:
        """The cheapest first. Each target has its own, and some plan matches each member at no more than its cost."""
        plans = list(dict.fromkeys([*self._of_one_round(), *self._simple]))
        if self._columns.is_adaptive:
            plans += self._cascades()
            plans = [*spaced(undominated(plans), self._most), *self._picked(plans, targets, lambda plan: plan.worth)]
            plans += self._picked([*plans, *self._simple], targets, self._worth)
        estimates = {plan: self._estimate(plan, self._worth) for plan in plans}
        for name in filter(self._members.__contains__, self._columns.context.pool):
            for alone in map(self._plain, self._allowed([self._columns.only(name)])):
                if not any(name in one.matches and one.spending <= alone.spending for one in estimates.values()):
                    estimates[alone] = self._estimate(alone, self._worth)
        return sorted(estimates.items(), key=lambda pair: pair[0].outlay)

    def _picked(
        self, plans: Sequence[Candidate], targets: Sequence[Target], worth_of: Callable[[Candidate], Worth]
    ) -> list[Candidate]:
        estimates = [self._estimate(plan, worth_of) for plan in plans]
        return [plans[target.choice(estimates)[0]] for target in targets]

    def _allowed(self, teams: Sequence[Counts]) -> list[Counts]:
        return [team for team in dict.fromkeys(teams) if self._columns.context.allows(self._columns.team(team))]

    def _merit(self, plan: Candidate) -> float:
        return float(self._worth(plan).merit.mean())

    def _of_one_round(self) -> Iterator[Candidate]:
        columns = self._columns
        for team in self._teams:
            yield self._fitted(team)
            self._step()
        if aids_of(columns.task).verifying and columns.shape is None and not columns.is_adaptive:
            yield Candidate.of_one_round(self._plain(self._teams[-1]).stages[0], follows_scores=True)

    def _cascades(self) -> Iterator[Candidate]:
        columns, quorum, rounds = self._columns, self._settings.quorum, self._settings.max_rounds or MAX_ROUNDS
        has_student = STUDENT in (columns.shape.terms if columns.shape else columns.table.features)
        for team in self._teams:
            vote = self._fitted(team).stages[0].combiner
            # The student goes first wherever it may: it costs nothing, and a threshold can still pass it by.
            student = [self._stage((0,) * len(team), vote)] * (has_student and quorum == 1)
            *early, last = (self._stage(one, vote) for one in stages_of(team, columns, quorum, max(rounds, MAX_ROUNDS)))
            for some in combinations(early, min(len(early), rounds - 1)):
                yield from undominated(cascades_of([*student, *some, last], exchange_rates(columns)))
            self._step()

    def _worth_of_members(self) -> dict[str, Worth]:
        columns, examples = self._columns, self._columns.examples
        members = {name: self._worth(self._plain(columns.only(name))) for name in columns.context.pool}
        for name in examples[0].outputs:  # One that was left out of the team may still be matched.
            if name not in members and all(name in example.outputs for example in examples):
                votes = PlainVotes(examples, [name])
                members[name] = Worth.of_grades(votes.grades(votes.answers([name])))
        return members

    def _estimate(self, plan: Candidate, worth_of: Callable[[Candidate], Worth]) -> Estimate:
        worth, merit = worth_of(plan), self._net_merit(plan, worth_of)
        leads = {name: worth.merit - own.merit for name, own in self._members.items()}
        matches = [name for name, lead in leads.items() if lead.mean() - self._noise(lead) >= -_AS_GOOD_WITHIN]
        baseline = [max(self._simple, key=self._merit)] if self._simple else []
        cheaper = [one for one in self._best_member if self._columns.is_adaptive and one.outlay < plan.outlay]
        for rival in (*baseline, *cheaper):
            if rival is not plan and not self._earns_its_place(plan, rival, worth_of):
                below = self._net_merit(rival, worth_of) - 2 * AS_GOOD_AS_THE_TOP
                merit = min(merit, below + (merit - below) * AS_GOOD_AS_THE_TOP)  # Such plans keep their order.
        most = plan.spending + _ERRORS_OF_THE_COST * self._noise(plan.cost)
        return Estimate(float(worth.credit.mean()), self._noise(worth.credit), merit, plan.spending, most, matches)

    def _net_merit(self, plan: Candidate, worth_of: Callable[[Candidate], Worth]) -> float:
        usual = self._best_member[0].spending if self._best_member and self._columns.is_adaptive else 0.0
        doublings = log2(plan.spending / usual) if plan.spending > usual > 0 else 0.0
        return float(worth_of(plan).merit.mean()) - _GAIN_FOR_TWICE_THE_COST * doublings

    def _earns_its_place(self, plan: Candidate, rival: Candidate, worth_of: Callable[[Candidate], Worth]) -> bool:
        _, scores, merits = np.array(worth_of(plan)) - np.array(worth_of(rival))
        if self._votes_on_parts:  # What the pool believes of the parts says too little of the whole.
            merits = scores
        if plan.outlay > rival.outlay:
            return bool(min(merits.mean(), scores.mean()) > _ERRORS_OF_A_CLEAR_LEAD * self._noise(scores))
        noise = self._noise(merits)
        if len(plan.team) < len(rival.team):  # Among many members, some few always match the vote by luck.
            alone = self._plain(self._columns.only(self._columns.best_first[0]))
            noise = max(noise, self._noise(worth_of(alone).score - worth_of(rival).score) / sqrt(len(plan.team)))
        return bool(merits.mean() - noise >= -_AS_GOOD_WITHIN * (plan.outlay < rival.outlay))

    def _noise(self, by_example: Floats) -> float:
        """The standard error of the mean. The rows of a group vary together."""
        return float(np.linalg.norm(np.bincount(self._groups, by_example - by_example.mean())) / len(by_example))
