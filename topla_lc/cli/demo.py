"""The demo command."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topla_lc._util import require_local
from topla_lc.chat.ensemble import ChatEnsemble
from topla_lc.cli.output import note, say, say_report
from topla_lc.demo import EXAMPLES, MODELS, NEW_MESSAGE


def demo(
    message: Annotated[str, Argument(help="A tenant's message to route at the end.")] = NEW_MESSAGE,
    out: Annotated[Path | None, Option(help="Also save the ensemble to this folder.")] = None,
) -> None:
    """Fit four small local models to route tenants' messages. It needs no key, and downloads 2.1 GB once."""
    require_local("the demo")
    # The models run side by side, and each taking every core would leave them waiting for one another.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // 2)))
    note(f"Asking {len(MODELS)} small local models to route tenants' messages (a model-labelled example set).")
    fitted = ChatEnsemble(models=MODELS, task="choice").fit(EXAMPLES, out=out)
    say_report(fitted.report or {})
    decision = fitted.invoke(message).response_metadata["ensemble"]
    say()
    say(f"New message: {message}")
    say(f"Answer: {decision['answer']} (confidence {decision['confidence']:.2f}, {decision['calls']} calls)")
    if out:
        note(f"saved to {out}")
