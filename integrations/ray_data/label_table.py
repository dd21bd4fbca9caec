"""Labels a Parquet or CSV table with a saved ensemble, one ensemble to a Ray actor."""

import argparse
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray

from topla_lc import ChatEnsemble, EnsembleError, ToplaError

ADDED = pa.schema(
    [
        ("status", pa.string()),
        ("answer", pa.list_(pa.string())),
        ("confidence", pa.float64()),
        ("cost", pa.float64()),
        ("reason", pa.string()),
    ]
)


class Labeller:
    """Ray makes one in each actor, with its own copy of the ensemble."""

    def __init__(self, ensemble: ChatEnsemble, column: str) -> None:
        self._ensemble, self._column = ensemble, column

    def __call__(self, batch: pa.Table) -> pa.Table:
        texts = ["" if cell is None else str(cell).strip() for cell in batch[self._column].to_pylist()]
        asked = list(filter(None, texts))
        replies = self._ensemble.batch(asked, {"max_concurrency": max(1, len(asked))}, return_exceptions=True)
        answered = map(_row, replies)
        rows = [next(answered) if text else {"status": "error", "reason": "the cell is empty"} for text in texts]
        # With a fixed schema, a batch that holds only nulls still fits beside the others.
        added = pa.Table.from_pylist(rows, schema=ADDED)
        return pa.table([*batch.columns, *added.columns], names=[*batch.column_names, *ADDED.names])


def _row(reply: Any) -> dict[str, Any]:
    if isinstance(reply, EnsembleError) and not reply.is_permanent:
        return {"status": "error", "reason": str(reply)}
    if isinstance(reply, Exception):  # Such as a bad key, which would fail every row.
        raise reply
    decision = reply.response_metadata["ensemble"]
    answer = decision["answer"]
    return {name: decision[name] for name in ADDED.names} | {"answer": [answer] if isinstance(answer, str) else answer}


def label(
    table: ray.data.Dataset, ensemble: ChatEnsemble, column: str, actors: int, batch_size: int
) -> ray.data.Dataset:
    return table.map_batches(
        Labeller,
        fn_constructor_args=(ensemble.with_abstention(raise_undecided=False), column),
        compute=ray.data.ActorPoolStrategy(size=actors),
        batch_size=batch_size,
        batch_format="pyarrow",
        num_cpus=0.5,  # An actor mostly waits for its members.
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ensemble", help="a saved ensemble's folder")
    parser.add_argument("table", help="a .csv file, or a Parquet file or folder")
    parser.add_argument("out", help="a new folder for the Parquet files")
    parser.add_argument("--column", required=True, help="the column that holds the questions")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32, help="rows that an actor asks at once")
    given = parser.parse_args()
    if min(given.actors, given.batch_size) < 1:
        parser.exit(2, "--actors and --batch-size must be 1 or more\n")
    if Path(given.out).exists():
        parser.exit(2, f"{given.out} exists already: name a new folder\n")
    try:
        ensemble = ChatEnsemble.load(given.ensemble)
        table = (ray.data.read_csv if given.table.endswith(".csv") else ray.data.read_parquet)(given.table)
    except (ToplaError, FileNotFoundError) as error:
        parser.exit(2, f"{error}\n")
    columns = table.columns() or []
    if given.column not in columns:
        parser.exit(2, f"the table has no column {given.column!r}; its columns are {', '.join(columns)}\n")
    if taken := [name for name in ADDED.names if name in columns]:
        parser.exit(2, f"the table has a column {taken[0]!r} already: rename it\n")
    label(table, ensemble, given.column, given.actors, given.batch_size).write_parquet(given.out)


if __name__ == "__main__":
    main()
