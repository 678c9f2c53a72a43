"""Retry with the reason as feedback, and raise when the attempts run out. The model is scripted; SQLite is real."""

import sqlite3
from contextlib import closing

import vloop_otel as vloop

SCRIPT = {
    "add an e-mail column": ["ALTER TABLE user ADD email TEXT", "ALTER TABLE users ADD email TEXT"],
    "index the phone number": ["CREATE INDEX by_phone ON users (phone)"] * 3,
}


@vloop.generate(model="gpt-4o")
def write_sql(task, attempt, feedback):
    vloop.usage(input_tokens=1200 if feedback else 1000, output_tokens=50)  # read from a real response by itself
    return SCRIPT[task][attempt]


@vloop.verify(stage="apply", usd=0.0002, rejects=sqlite3.Error)
def apply_to_scratch_db(sql):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE users (id INTEGER PRIMARY KEY)")
        db.execute(sql)


@vloop.loop("migration", max_attempts=3, task=lambda task: task)
def migrate(task):
    feedback = None
    for attempt in range(3):
        sql = write_sql(task, attempt, feedback)
        try:
            apply_to_scratch_db(sql)
        except sqlite3.Error as error:
            feedback = str(error)
        else:
            return sql
    raise RuntimeError(f"gave up: {feedback}")


if __name__ == "__main__":
    vloop.configure()
    for task in SCRIPT:
        try:
            print(migrate(task))
        except RuntimeError as error:
            print(error)
