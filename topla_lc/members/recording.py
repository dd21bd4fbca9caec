"""A member that replays a model's recorded samples."""

from collections.abc import Sequence

from topla_lc.data import Output, Request
from topla_lc.data.record_files import read_records
from topla_lc.errors import MemberError, UsageError
from topla_lc.members.base import Backend, Keep
from topla_lc.members.spec import RECORDING, RECORDING_PREFIX


class RecordingBackend(Backend):
    """Named "recording:FILE#NAME". It finds a question by its text and choices."""

    abilities = RECORDING

    def prepare(self) -> None:
        path, _, name = self.member.model.removeprefix(RECORDING_PREFIX).rpartition("#")
        if not path or not name:
            raise UsageError(f"a recording is named {RECORDING_PREFIX}FILE#MODEL, not {self.member.model!r}")
        self._outputs: dict[tuple[str, tuple[str, ...] | None], Output] = {}
        for record in read_records(path, with_gold=False):
            if record.question and name in record.outputs:
                self._outputs.setdefault((record.question, record.choices), record.outputs[name])
        if not self._outputs:
            raise UsageError(f"{path} has no question with an output of {name!r}")

    async def draw(self, request: Request, slots: Sequence[int], keep: Keep) -> None:
        question, choices = request.question.strip(), request.one_pass.options if request.one_pass else None
        output = self._outputs.get((question, choices)) or self._outputs.get((question, None))
        if output is None or not output.samples:
            raise MemberError("this question is not in its recording")
        for slot in slots:
            if slot < len(output.samples):
                keep(slot, output.samples[slot])
        if max(slots) >= len(output.samples) and output.samples[0].probs is None:
            raise MemberError(f"its recording has only {len(output.samples)} of the {self.member.k} samples")
