"""Text to SQL: queries that fail are vetoed, and those that give the same rows vote together.

python cookbook/text_to_sql.py MODEL [MODEL ...]
"""

import re
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from topla_lc import ChatEnsemble, Task, decision_of

if len(sys.argv) < 2:
    print(__doc__.splitlines()[-1].replace("python", "usage: python"))
    sys.exit()

SCHEMA = "CREATE TABLE orders (id INTEGER, city TEXT, amount REAL)"
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
SECONDS, MOST_ROWS = 2, 1000

folder = tempfile.TemporaryDirectory()
database = Path(folder.name, "shop.db")
with closing(sqlite3.connect(database)) as setup, setup:
    setup.execute(SCHEMA)
    setup.executemany("INSERT INTO orders VALUES (?, ?, ?)", [(1, "Oslo", 30), (2, "Rome", 50), (3, "Oslo", 45)])


@lru_cache(maxsize=1000)
def rows_of(query):
    """The library runs no model's code, so the limits are yours to set: only reading, in bounded time and size."""
    ends = time.monotonic() + SECONDS
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)
        connection.set_progress_handler(lambda: time.monotonic() > ends, 1000)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 100_000)
        rows = connection.execute(query).fetchmany(MOST_ROWS + 1)
    if len(rows) > MOST_ROWS:
        raise sqlite3.DataError(f"more than {MOST_ROWS} rows")
    return tuple(rows)


class Query(Task):
    def instruction(self):
        return "Reply with one SQLite query in a code block."

    def read(self, reply):
        blocks = re.findall(r"```(?:sql\w*)?(.*?)```", reply, re.DOTALL | re.IGNORECASE)
        return (blocks[-1] if blocks else reply).strip() or None

    def key(self, answer):
        try:
            return tuple(sorted(rows_of(answer), key=repr))  # Leave out `sorted` where the order matters.
        except sqlite3.Error:
            return answer


def finds_rows(messages, query):
    """A query that fails is vetoed. An exception would mean that the check itself had failed."""
    try:
        return bool(rows_of(query))
    except sqlite3.Error:
        return False


with folder:
    llm = ChatEnsemble(models=sys.argv[1:], task=Query(), k=2, verifier=finds_rows)
    decision = decision_of(llm.invoke(f"{SCHEMA}\nWhich city has the highest total amount?"))
    for one in decision["verifier"]:
        if not one["passed"]:
            print(f"vetoed: {one['answer']}")
    if query := decision["answer"]:
        print(f"{rows_of(query)} ({decision['confidence']:.2f}): {query}")
