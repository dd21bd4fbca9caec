"""The report as one HTML page. docs/report.md says what each chart shows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from topla_lc._util.atomic import replacing
from topla_lc.errors import StorageError, one_line

if TYPE_CHECKING:
    from topla_lc.fitting.examples import Example
    from topla_lc.pipeline.state import Fitted

__all__ = ["write_page"]


def write_page(path: Path, examples: Sequence["Example"], fitted: "Fitted", report: Mapping[str, Any]) -> None:
    """`examples` are the unseen rows that `report` scores. The file is written whole or not at all."""
    # Here, so that a command that writes no page does not load jinja2.
    from topla_lc.report.render import render

    if not path.name:
        raise StorageError(f"cannot write the report to {path}: it is a folder")
    page = render(examples, fitted, report)
    try:
        with replacing(path) as temporary:
            temporary.write_bytes(page.encode())
    except OSError as error:
        raise StorageError(one_line(f"cannot write the report to {path}: {error.strerror}", limit=1000)) from None
