"""An ensemble as the checker of a reply that the user already has."""

from functools import partial
from typing import Any

from langchain_core.language_models import LanguageModelInput

from topla_lc._util import in_thread
from topla_lc.chat.configured import ConfiguredEnsemble
from topla_lc.data import Record, Sample, last_question
from topla_lc.pipeline.answering import aanswer, answer, on_the_callers_loop
from topla_lc.pipeline.checking import checked, reply_in
from topla_lc.pipeline.decision import Decision
from topla_lc.pipeline.question import Question
from topla_lc.tasks import Binding


class CheckingEnsemble(ConfiguredEnsemble):
    def check(
        self, question: LanguageModelInput, reply: Any, *, choices: Any = None, schema: Any = None, tools: Any = None
    ) -> dict[str, Any]:
        """A decision whose `confidence` is the chance that `reply` is right. Its `answer` is the ensemble's own.

        Args:
            question: What the reply's author was asked. The members are asked the same, and do not see the reply.
            reply: Text, a message, or the answer itself, such as a number or an object.
            choices: The question's options.
            schema: For an object, which is then also checked by field. A fitted ensemble has that of its fit.
            tools: For a reply that may call them.
        """
        asked, sample = self._to_check(question, reply, choices, Binding(schema, tools))
        *_, decision = answer(asked, self._panel, self.deadline, None)
        assert isinstance(decision, Decision)
        return self._told(asked, decision, checked(asked, decision, sample))

    async def acheck(
        self, question: LanguageModelInput, reply: Any, *, choices: Any = None, schema: Any = None, tools: Any = None
    ) -> dict[str, Any]:
        asked, sample = self._to_check(question, reply, choices, Binding(schema, tools))
        *_, decision = [part async for part in aanswer(asked, self._panel, self.deadline, None)]
        assert isinstance(decision, Decision)
        with on_the_callers_loop():
            result = await in_thread(partial(checked, asked, decision, sample), daemon=False)
        return self._told(asked, decision, result)

    def _to_check(self, given: LanguageModelInput, reply: Any, choices: Any, bound: Binding) -> tuple[Question, Sample]:
        messages = tuple(self._convert_input(given).to_messages())
        self._state.spec.task_for_call(choices, "")
        row = Record(None, "the question", last_question(messages), choices, fields={"reply": reply}, messages=messages)
        return Question.of_record(self._state.for_rows(bound, row), row), reply_in(row, "reply")
