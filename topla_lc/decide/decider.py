"""From votes to a verdict: pace, combine, calibrate, abstain. Live calls, recordings and reports all come here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from topla_lc._util.arrays import Floats
from topla_lc.data.ballot import Votes, count_votes, read_votes
from topla_lc.data.samples import Output
from topla_lc.decide.abstention import Abstention
from topla_lc.decide.calibration import chance_right, evidence
from topla_lc.decide.combiners.base import Combiner, Verdict
from topla_lc.decide.stopping import Pacer
from topla_lc.errors import UsageError
from topla_lc.pipeline.fusers.base import Fuser, Written
from topla_lc.pipeline.fusers.verdict import with_answer
from topla_lc.tasks import Choice, Task
from topla_lc.tasks.meaning.task import ByMeaning


@dataclass(frozen=True)
class Decider:
    team: tuple[str, ...]
    combiner: Combiner
    labels: tuple[str, ...] | None = None
    """The options that the combiner learned, if every question had the same."""
    calibration: Floats | None = None
    quorum: int = 1
    abstention: Abstention = field(default_factory=Abstention)
    pacer: Pacer | None = None
    fuser: Fuser | None = None

    def check(self, task: Task) -> None:
        """Refuses, before anything is bought, options that the combiner cannot weigh."""
        if not isinstance(task, Choice):
            return
        if self.labels and set(task.choices) != set(self.labels):
            odd = min(set(task.choices) ^ set(self.labels))
            raise UsageError(f"the ensemble was fitted on one set of choices, and these differ from it in {odd!r}")
        if len(task.choices) > (most := self.combiner.width or len(task.choices)):
            raise UsageError(f"the ensemble was fitted on at most {most} choices, not {len(task.choices)}")

    def judge(self, task: Task, votes: Sequence[Votes], written: Written | None = None) -> Verdict:
        ballot = count_votes(task, votes, self.labels)
        voters = sum(cast.voted for cast in votes)
        if not voters:
            return Verdict(ballot, np.zeros(len(ballot.candidates)), None, objection="no member gave a readable answer")
        verdict = self.combiner.verdict(task, ballot)
        if isinstance(task, ByMeaning):
            verdict = replace(verdict, entropy=_semantic_entropy(task, votes))
        if written and written.answer is not None:
            verdict = with_answer(verdict, task, written.answer, written.chance)
        if self.calibration is not None and not self.lacks_its_fuser(written):
            verdict = replace(verdict, confidence=float(chance_right(self.calibration, evidence(verdict))))
        if voters < self.quorum:
            return replace(verdict, objection=f"only {voters} voted, and the quorum is {self.quorum}")
        if self.abstention.min_confidence and self.lacks_its_fuser(written):
            return replace(verdict, objection="the fuser failed, and the least confidence is set for its answers")
        objection = verdict.objection or self.abstention.objection(verdict)
        return verdict if objection is None else replace(verdict, objection=objection)

    def wants_fuser(self, verdict: Verdict, votes: Sequence[Votes]) -> bool:
        """Whether a fuser could change what the members' verdict comes to."""
        if self.fuser is None or sum(cast.voted for cast in votes) < self.quorum:
            return False
        return self.fuser.is_trained or (len(verdict.ballot.candidates) > 1 and not verdict.objection)

    def lacks_its_fuser(self, written: Written | None) -> bool:
        """The calibration was learned on a trained fuser's confidence, and says nothing of the members' own."""
        return self.fuser is not None and self.fuser.is_trained and (written is None or written.answer is None)

    def next_round(self, task: Task, outputs: Mapping[str, Output]) -> dict[str, int] | None:
        """For a live question: how many samples each member should have after one more round, or None to stop."""
        assert self.pacer is not None
        so_far = [outputs[name] for name in self.team]
        wanted = self.pacer.next_round(
            partial(count_votes, task, labels=self.labels),
            [read_votes(task, output) for output in so_far],
            [output.asked or 0 for output in so_far],
            max(output.rounds for output in so_far),
            self.quorum,
        )
        return None if wanted is None else dict(zip(self.team, wanted, strict=True))

    def replay(self, task: Task, votes: Sequence[Votes]) -> tuple[list[int], int]:
        """For a recorded question: how many samples of each member it would draw, and in how many rounds."""
        if self.pacer is None:
            return [max(1, len(cast.answers)) for cast in votes], 1
        return self.pacer.replay(partial(count_votes, task, labels=self.labels), votes, self.quorum)


def _semantic_entropy(task: ByMeaning, votes: Sequence[Votes]) -> float:
    shares: dict[str, float] = {}
    for cast in votes:
        for answer in filter(None, cast.answers):
            shares[answer] = shares.get(answer, 0.0) + 1 / len(cast.answers)
    return task.entropy(list(shares), list(shares.values()))
