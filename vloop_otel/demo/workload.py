"""The demo's application: a text-to-SQL loop under the real decorators, on a clock that it winds itself.

Its verifier is a real SQLite database with real constraints.
Run as `python -m vloop_otel.demo.workload DIRECTORY END DAYS`.
"""

import math
import random
import sqlite3
import sys
from pathlib import Path

import vloop_otel as vloop
from vloop_otel.demo import COLUMN_RENAME, PROMPT_CHANGE, model
from vloop_otel.model.units import DAY, HOUR

MAX_ATTEMPTS = 5
RUNS_AN_HOUR = 60

_SCHEMA = """
PRAGMA foreign_keys = ON;
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, country TEXT NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers,
    total_cents INTEGER NOT NULL,
    currency TEXT NOT NULL,
    status TEXT NOT NULL CONSTRAINT known_status CHECK (status IN ('open', 'paid', 'shipped'))
);
"""


class Application:
    def __init__(self, start: float) -> None:
        self.now = start
        self.dice = random.Random(7)
        self.prompt = model.FULL_PROMPT
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        self.db.executescript(_SCHEMA)
        ids = [(number,) for number in range(1, model.CUSTOMERS + 1)]
        self.db.executemany("INSERT INTO customers VALUES (?1, 'customer ' || ?1, 'SE')", ids)
        self.db.executemany("INSERT INTO orders VALUES (?1, ?1, 1000, 'EUR', 'open')", ids)

    @vloop.generate(model=model.NAME)
    def write_sql(self, task: model.Task, previous: str | None, feedback: str) -> str:
        sql = model.write(self.dice, self.prompt, task, previous)
        self.now += self.dice.lognormvariate(0.4, 0.35)
        vloop.usage(input_tokens=self.prompt.tokens + len(feedback) // 2, output_tokens=40 + len(sql) // 3)
        return sql

    @vloop.verify(stage="plan", usd=0.00002, rejects=(sqlite3.Error,))
    def plan(self, sql: str) -> None:
        """Raises unless the statement compiles against the schema."""
        self.now += self.dice.uniform(0.002, 0.006)
        self.db.execute(f"EXPLAIN {sql}").close()

    @vloop.verify(stage="apply", usd=0.0001, rejects=(sqlite3.Error,))
    def apply(self, sql: str) -> None:
        """Raises if the statement breaks a constraint. It changes nothing either way."""
        self.now += self.dice.lognormvariate(-3, 0.5)
        self.db.execute("BEGIN")
        try:
            self.db.execute(sql).fetchall()
        finally:
            self.db.execute("ROLLBACK")

    def answer(self, task: model.Task) -> str | None:
        with vloop.run("text-to-sql", max_attempts=MAX_ATTEMPTS, version=self.prompt.version, task=task.name):
            sql, feedback = None, ""
            for _ in range(MAX_ATTEMPTS):
                sql = self.write_sql(task, sql, feedback)
                try:
                    self.plan(sql)
                    self.apply(sql)
                except sqlite3.Error as error:
                    feedback += f"{sql}\n{error}\n"
                else:
                    return sql
        return None


def run(directory: Path, end: float, days: float) -> None:
    start = end - days * DAY
    app = Application(start)
    vloop.configure(directory=directory, service="shop-assistant", clock=lambda: app.now, prices=model.PRICES)
    renamed, number = False, 0
    while True:
        # Traffic follows the time since the start, so that the story is the same at whatever hour it is played.
        busy = 1 + 0.4 * math.cos(2 * math.pi * (app.now - start) / DAY)
        app.now += app.dice.expovariate(RUNS_AN_HOUR * busy / HOUR)
        if app.now > end - 30:
            return
        if app.now >= end - PROMPT_CHANGE:
            app.prompt = model.SHORT_PROMPT
        if app.now >= end - COLUMN_RENAME and not renamed:
            app.db.execute("ALTER TABLE orders RENAME COLUMN total_cents TO amount_cents")
            renamed = True
        number += 1
        app.answer(model.pick_task(app.dice, number))


if __name__ == "__main__":
    run(Path(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
