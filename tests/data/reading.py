"""Saves a table, and reads it as every command does. No other test here imports the reader."""

import csv
import gzip
import io

from openpyxl import Workbook

from topla_lc.data.record_files import read_records


def save(path, rows, delimiter=None, gold_format=None):
    if delimiter:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(rows)
        path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(text.getvalue().encode()))
        return path
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cell in book.active["B"][1:] if gold_format else ():
        cell.number_format = gold_format
    book.save(path)
    return path


def records_in(source, **options):
    return list(read_records(source, **options))


def questions_in(source, **options):
    return [record.question for record in read_records(source, **options)]


def golds_in(source, **options):
    return [record.gold for record in read_records(source, **options)]


def count_of(source):
    """Without holding the rows."""
    return sum(1 for _ in read_records(source))
