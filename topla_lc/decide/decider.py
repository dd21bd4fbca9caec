"""From votes to a verdict: combine, calibrate, abstain. Live calls, recordings and reports all come here."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import numpy as np

from topla_lc._util import Floats
from topla_lc.data import NO_PICK, VERIFIED, WHOLE, Ballot, BallotTable, Output, Rounds, Step, Verdict, Votes, standing
from topla_lc.decide.abstention import Abstention
from topla_lc.decide.calibration import Calibration
from topla_lc.decide.cascade import Cascade
from topla_lc.decide.combiners import COMBINERS, Combiner
from topla_lc.decide.fuser import Fuser, Written
from topla_lc.decide.stopping import Counts, SoFar, StoppingRule
from topla_lc.errors import UsageError
from topla_lc.tasks import Task, count_parts, count_votes, read_team, task_of_part
from topla_lc.tasks.vetoes import error_on_a_rival, findings_on, is_barred

# Where no threshold is set, the fields that are no more likely right than wrong are still pointed out.
_MAJORITY = Abstention(min_confidence=0.5 + 1e-6)
_MOST_LOST = 0.25
"""A member that loses more of its votes is down."""


def plain_combiner(task: Task | type[Task]) -> Combiner:
    return COMBINERS[task.plain_vote]()


class Poll(NamedTuple):
    """What the team said to one question."""

    task: Task
    votes: Sequence[Votes]
    written: Written | None = None
    """By the fuser, if it has been asked."""


@dataclass(frozen=True)
class Decider:
    team: tuple[str, ...]
    combiner: Combiner
    labels: tuple[str, ...] | None = None
    """The options that the combiner learned, if every question had the same."""
    calibration: Calibration | None = None
    quorum: int = 1
    abstention: Abstention = field(default_factory=Abstention)
    stopping: StoppingRule | Cascade | None = None
    fuser: Fuser | None = None
    part_calibration: Calibration | None = None
    """For each part of an answer that has several. `calibration` then corrects the product of their confidences."""
    counted: dict[Hashable, dict[str, Ballot]] | None = field(default=None, compare=False)
    """Ballots kept by a fit that replays the same rows many times."""
    follows_scores: bool = False
    """Whether the answer with the verifier's highest score wins, whatever the vote."""
    outages: Mapping[frozenset[str], float] | None = None
    """With an error bound: the least confidence for each set of members that it was tested without."""
    refusal: str | None = None
    """Why it gives no answer, whatever the vote."""

    @property
    def is_calibrated(self) -> bool:
        return self.calibration is not None or self.part_calibration is not None

    @property
    def expects_everyone(self) -> bool:
        """Whether it has learned from votes of the whole team, so that it misses a member whatever the cause."""
        return self.is_calibrated or self.outages is not None

    def down_in(self, ballot: Ballot) -> frozenset[str]:
        return frozenset(name for name, lost in zip(self.team, ballot.lost, strict=False) if lost > _MOST_LOST)

    def check(self, task: Task) -> None:
        """Refuses options that the combiner cannot weigh, before any call is paid for."""
        options = task.fixed_options
        if self.labels and (odd := set(options) ^ set(self.labels)):
            raise UsageError(f"the ensemble was fitted on one set of choices, and these differ from it in {min(odd)!r}")
        if len(options) > (most := self.combiner.width or len(options)):
            raise UsageError(f"the ensemble was fitted on at most {most} choices, not {len(options)}")

    def judge(self, task: Task, votes: Sequence[Votes], written: Written | None = None) -> Verdict:
        return self.judge_all([Poll(task, votes, written)])[0]

    def judge_all(self, polls: Sequence[Poll]) -> list[Verdict]:
        """The ballots of all these questions are scored as one table."""
        if not polls:
            return []
        counted = [self._ballots(poll) for poll in polls]
        scored = self._scored([ballot for ballots in counted for ballot in ballots.values()])
        verdicts = []
        for poll, ballots in zip(polls, counted, strict=True):
            parts = {name: self._verdict(task_of_part(poll.task, name), *next(scored)) for name in ballots}
            verdicts.append(self._final(poll, self._joined(poll.task, parts.pop(WHOLE), parts)))
        return verdicts

    def _ballots(self, poll: Poll) -> dict[str, Ballot]:
        """One for each part, and always one on whole answers."""
        votes = standing(poll.votes)
        ballots = self._parts(poll.task, votes)
        return ballots if WHOLE in ballots else ballots | {WHOLE: count_votes(poll.task, votes, self.labels)}

    def _parts(self, task: Task, votes: Sequence[Votes]) -> dict[str, Ballot]:
        if self.counted is None:
            return count_parts(task, votes, self.labels)
        if (key := (id(task), *votes)) not in self.counted:
            self.counted[key] = count_parts(task, votes, self.labels)
        return self.counted[key]

    def _scored(self, ballots: Sequence[Ballot]) -> Iterator[tuple[Ballot, Floats, int]]:
        table = BallotTable.of(ballots)
        scores = self.combiner.scores(table)
        return zip(ballots, scores, table.winners(scores).tolist(), strict=True)

    def _verdict(self, task: Task, ballot: Ballot, scores: Floats, leader: int) -> Verdict:
        is_unasked = self.combiner.answers_unasked and not ballot.asked and scores.any()
        if not is_unasked and not ballot.named:
            return Verdict(ballot, np.zeros(len(ballot.candidates)), None, objection="no member gave a readable answer")
        support = scores[: len(ballot.candidates)]
        leader = int(scores.argmax()) if is_unasked else leader
        confidence = min(1.0, float(scores[leader]) * ballot.turnout)
        verdict = Verdict(ballot, support, leader, confidence, task.vote_entropy(ballot, support))
        if self._goes_by_score(ballot):
            scored = ballot.features[VERIFIED][:, 0].tolist()
            ranks = [(is_scored, score, support[at], at == leader) for at, (score, is_scored) in enumerate(scored)]
            return verdict.led_by(ranks.index(max(ranks)))
        ruled = verdict if self.combiner.rule is None else task.apply_rule(verdict, self.combiner.rule)
        return verdict if ruled.composed and is_barred(task, ruled.composed) else ruled

    def _goes_by_score(self, ballot: Ballot) -> bool:
        return self.follows_scores and VERIFIED in ballot.features

    def _joined(self, task: Task, whole: Verdict, parts: dict[str, Verdict]) -> Verdict:
        """The parts' winners as one answer. If they do not go together, the vote on whole answers stands."""
        if not parts or self._goes_by_score(whole.ballot) or any(part.leader is None for part in parts.values()):
            return whole
        joined = task.join_verdicts(whole, parts)
        if is_barred(task, joined.answer):
            return whole
        if not (parts := dict(joined.parts)):
            return joined
        if self.part_calibration is not None:
            chances = self.part_calibration.chances(list(parts.values()))
            parts = {
                name: replace(part, confidence=one) for (name, part), one in zip(parts.items(), chances, strict=True)
            }
        # No more of the vote can back the whole than backs its weakest part.
        combine = min if self.part_calibration is None or joined.fields else prod
        confidence = float(combine([part.confidence for part in parts.values()]))
        entropy = max(part.entropy or 0.0 for part in parts.values())
        backing = min(sum(part.ballot.shares[part.leader].tolist()) for part in parts.values()) / len(self.team)
        return replace(joined, confidence=confidence, entropy=entropy, composed_backing=backing, parts=parts)

    def _final(self, poll: Poll, verdict: Verdict) -> Verdict:
        if poll.task.verifying and (objection := _veto(poll, verdict)):
            return replace(verdict, leader=None, confidence=0.0, objection=objection, parts={}, fields={})
        if verdict.leader is None:
            return verdict
        written, voters = poll.written, max(_count_voters(verdict), sum(votes.voted for votes in poll.votes))
        if written and written.answer is not None and not is_barred(poll.task, written.answer):
            verdict = poll.task.lead_with(verdict, written.answer, written.chance)
        if self.calibration is not None and not self.lacks_its_fuser(written):
            verdict = replace(verdict, confidence=self.calibration.chances([verdict])[0])
        rules, refusal = self._rules_for(poll, verdict, voters)
        if verdict.fields:
            for_fields = rules if rules.settings() else _MAJORITY
            for part in verdict.parts.values():
                part.objection = refusal or for_fields.objection(part)
        if refusal:
            return replace(verdict, objection=refusal)
        if rules.min_confidence and self.lacks_its_fuser(written):
            return replace(verdict, objection="the fuser failed, and the least confidence is set for its answers")
        objection = verdict.objection or rules.objection(verdict)
        return verdict if objection is None else replace(verdict, objection=objection)

    def _rules_for(self, poll: Poll, verdict: Verdict, voters: int) -> tuple[Abstention, str | None]:
        """The thresholds that hold for this vote, and any reason why no confidence will do."""
        rules, task = self.abstention.under(poll.task.confidence_rule), poll.task
        if voters < self.quorum:
            return rules, f"only {voters} voted, and the quorum is {self.quorum}"
        leader = verdict.ballot.candidates[verdict.leader or 0]
        if task.verifying and (error := error_on_a_rival(task, standing(poll.votes), leader)):
            return rules, f"the verifier failed on an answer that has more votes: {error}"
        if self.outages is None or not (down := self.down_in(verdict.ballot)):
            return rules, self.refusal
        if down not in self.outages:
            return rules, f"the error bound does not cover a vote that lacks {', '.join(sorted(down))}"
        return rules.updated(min_confidence=max(rules.min_confidence or 0.0, self.outages[down])), self.refusal

    def wants_fuser(self, verdict: Verdict) -> bool:
        """Whether a fuser could change what the members' verdict comes to."""
        if self.fuser is None or self.refusal or _count_voters(verdict) < self.quorum:
            return False
        return self.fuser.is_trained or (len(verdict.ballot.candidates) > 1 and not verdict.objection)

    def lacks_its_fuser(self, written: Written | None) -> bool:
        """The calibration was learned on a trained fuser's confidence, and says nothing of the members' own."""
        return self.fuser is not None and self.fuser.is_trained and (written is None or written.answer is None)

    def rounds_for(self, task: Task) -> Rounds | None:
        """For a live question. None if all is asked at once."""
        return _LiveRounds(self, task) if self.stopping else None

    def so_far(self, task: Task, votes: Sequence[Votes], asked: Counts, rounds: int) -> SoFar:
        return SoFar(votes, asked, rounds, lambda: list(self._parts(task, votes).values()), bool(task.verifying))

    def replay(self, task: Task, votes: Sequence[Votes]) -> tuple[Counts, int]:
        """For a recorded question: how many samples of each member it would draw, and in how many rounds."""
        return self.replay_all([Poll(task, votes)])[0]

    def replay_all(self, polls: Sequence[Poll]) -> list[tuple[Counts, int]]:
        if self.stopping is None:
            return [(tuple(cast.wanted for cast in poll.votes), 1) for poll in polls]
        reached, going_on = [((0,) * len(poll.votes), 0) for poll in polls], list(range(len(polls)))
        while going_on:
            questions = [
                self.so_far(polls[at].task, list(map(Votes.first, polls[at].votes, reached[at][0])), *reached[at])
                for at in going_on
            ]
            wanted = dict(zip(going_on, self.stopping.next_rounds(questions, self.combiner, self.quorum), strict=True))
            going_on = [at for at, counts in wanted.items() if counts]
            for at in going_on:
                reached[at] = wanted[at] or (), reached[at][1] + 1
        return reached


@dataclass(frozen=True)
class _LiveRounds:
    decider: Decider
    task: Task

    def next_steps(self, outputs: Mapping[str, Output]) -> list[Step]:
        decider = self.decider
        assert decider.stopping is not None
        (wanted,) = decider.stopping.next_rounds([self._so_far(outputs, True)], decider.combiner, decider.quorum)
        return list(map(Step, decider.team, wanted or ()))

    def is_settled(self, outputs: Mapping[str, Output]) -> bool:
        """A threshold for abstaining is held against all that was asked for."""
        decider = self.decider
        if decider.stopping is None or decider.abstention.settings():
            return False
        so_far = self._so_far(outputs, False)
        return so_far.voters >= decider.quorum and decider.stopping.is_settled_without(so_far, decider.combiner)

    def _so_far(self, outputs: Mapping[str, Output], is_over: bool) -> SoFar:
        """Until a round `is_over`, a sample that has not come is not lost."""
        team = [outputs[name] for name in self.decider.team]
        asked = tuple(one.asked or 0 for one in team)
        votes = list(map(Votes.out_of, read_team(self.task, team), asked if is_over else [0] * len(team)))
        return self.decider.so_far(self.task, votes, asked, max(output.rounds for output in team))


def _veto(poll: Poll, verdict: Verdict) -> str | None:
    """A combiner may lead with an answer that no member gave, and that has not been verified yet."""
    if verdict.leader is not None:
        return "the verifier did not pass the leading answer" if is_barred(poll.task, verdict.answer) else None
    found = findings_on(poll.task, standing(poll.votes)).values()
    cause = next((f": {finding.error}" for finding in found if finding.error), "")
    return f"the verifier passed no answer{cause}" if found else None


def _count_voters(verdict: Verdict) -> int:
    """An answer that no member voted for is the student's."""
    return int((verdict.ballot.picks != NO_PICK).sum()) or int(verdict.leader is not None)
