"""Joins labels that arrive later to their records, by id."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from topla_lc.data.record import Record, parse_record
from topla_lc.data.record_files import Source, read_records
from topla_lc.data.tables.cells import number_in, unguarded
from topla_lc.data.values import as_key, is_blank
from topla_lc.errors import ToplaWarning, UsageError

_DIGITS_KEPT = 15


def with_labels(records: Sequence[Record], labels: Source | Mapping[Any, Any]) -> list[Record]:
    """`labels` are rows with an `id` and `gold`, or a dict from one to the other. They replace a record's own gold."""
    rows = [{"id": key, "gold": gold} for key, gold in labels.items()] if isinstance(labels, Mapping) else labels
    by_id: dict[str, Record] = {}
    ids, respelt = {as_key(record.id) for record in records}, defaultdict[object, list[str]](list)
    for key in ids:
        respelt[_as_in_a_sheet(key)].append(key)
    for label in read_records(rows, column="id"):  # So the id is read as the row's question.
        if (key := as_key(label.question)) not in ids and len(alike := respelt[_as_in_a_sheet(key)]) == 1:
            key = alike[0]
        if not is_blank(label.fields.get("gold")) and by_id.setdefault(key, label).gold != label.gold:
            raise label.error(f"the id {label.question!r:.60} already has another label")
    labelled: dict[str, Record] = {}
    for record in records:
        if (key := as_key(record.id)) in by_id and labelled.setdefault(key, record).wording != record.wording:
            raise record.error(f"another question also has the id {record.id!r:.60}, so its label is ambiguous")
    if not labelled:
        raise UsageError("no label has the `id` of a record" if by_id else "no row of the labels has a `gold` answer")
    if strays := [label for key, label in by_id.items() if key not in labelled]:
        warnings.warn(f"{len(strays)} labels have the id of no record; the first is {strays[0].where}", ToplaWarning, 2)
    return [_joined(one, by_id[as_key(one.id)]) if as_key(one.id) in by_id else one for one in records]


def _as_in_a_sheet(key: str) -> object:
    """In a CSV file `=x` is written as `'=x`, and a spreadsheet saves +007 as 7."""
    return number if len(key) <= _DIGITS_KEPT and (number := number_in(key)) is not None else unguarded(key)


def _joined(record: Record, label: Record) -> Record:
    added = {key: label.fields[key] for key in ("gold", "picked") if key in label.fields}
    form = {key: record.fields[key] for key in ("schema", "tools") if key in record.fields}
    read = parse_record(form | added, label.where, 0, is_for_prompt=True)
    return replace(record, gold=read.gold, has_json_gold=read.has_json_gold, fields={**record.fields, **added})
