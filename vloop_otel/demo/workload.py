"""The demo's application: a text-to-SQL loop under the real decorators, on a clock that it winds itself.

Its verifier is a real SQLite database for each tenant, with real constraints.
Run as `python -m vloop_otel.demo.workload DIRECTORY END`.
"""

import itertools
import math
import random
import sqlite3
import sys
from pathlib import Path

import vloop_otel as vloop
from vloop_otel.demo import COLUMN_RENAME, PROMPT_CHANGE, TENANT, TENANT_TRIGGER, model
from vloop_otel.model.units import DAY, HOUR

DAYS = 7
MAX_ATTEMPTS = 5
RUNS_AN_HOUR = {"production": 40, "staging": 3}
TENANTS = {"acme": 0.53, "globex": 0.35, TENANT: 0.12}  # shares of the traffic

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
_TRIGGER = "CREATE TRIGGER on_{0} BEFORE {0} ON orders BEGIN SELECT RAISE(ABORT, 'orders need an approver'); END;"


def _database() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.executescript(_SCHEMA)
    ids = [(number,) for number in range(1, model.CUSTOMERS + 1)]
    db.executemany("INSERT INTO customers VALUES (?1, 'customer ' || ?1, 'SE')", ids)
    db.executemany("INSERT INTO orders VALUES (?1, ?1, 1000, 'EUR', 'open')", ids)
    return db


class Application:
    def __init__(self, start: float, prompt: model.Prompt) -> None:
        self.now = start
        self.dice = random.Random(7)
        self.prompt = prompt
        self.databases = {tenant: _database() for tenant in TENANTS}

    @vloop.generate(model=model.NAME)
    def write_sql(self, task: model.Task, previous: str | None, feedback: str) -> str:
        sql = model.write(self.dice, self.prompt, task, previous)
        self.now += self.dice.lognormvariate(0.4, 0.35)
        vloop.usage(input_tokens=self.prompt.tokens + len(feedback) // 2, output_tokens=40 + len(sql) // 3)
        return sql

    @vloop.verify(stage="plan", usd=0.00002, rejects=(sqlite3.Error,))
    def plan(self, sql: str, db: sqlite3.Connection) -> None:
        """Raises unless the statement compiles against the schema."""
        self.now += self.dice.uniform(0.002, 0.006)
        db.execute(f"EXPLAIN {sql}").close()

    @vloop.verify(stage="apply", usd=0.0001, rejects=(sqlite3.Error,))
    def apply(self, sql: str, db: sqlite3.Connection) -> None:
        """Raises if the statement breaks a constraint. It changes nothing either way."""
        self.now += self.dice.lognormvariate(-3, 0.5)
        db.execute("BEGIN")
        try:
            db.execute(sql).fetchall()
        finally:
            db.execute("ROLLBACK")

    def answer(self, task: model.Task, tenant: str) -> str | None:
        with vloop.run(
            "text-to-sql",
            max_attempts=MAX_ATTEMPTS,
            version=self.prompt.version,
            task=task.name,
            attributes={"tenant": tenant},
        ):
            db, sql, feedback = self.databases[tenant], None, ""
            for _ in range(MAX_ATTEMPTS):
                sql = self.write_sql(task, sql, feedback)
                try:
                    self.plan(sql, db)
                    self.apply(sql, db)
                except sqlite3.Error as error:
                    feedback += f"{sql}\n{error}\n"
                else:
                    return sql
        return None

    def shorten_prompt(self) -> None:
        self.prompt = model.SHORT_PROMPT

    def add_trigger(self) -> None:
        self.databases[TENANT].executescript(_TRIGGER.format("INSERT") + _TRIGGER.format("UPDATE"))

    def rename_column(self) -> None:
        for db in self.databases.values():
            db.execute("ALTER TABLE orders RENAME COLUMN total_cents TO amount_cents")


def run(directory: Path, end: float, environment: str) -> None:
    start, live = end - DAYS * DAY, environment == "production"
    app = Application(start, model.FULL_PROMPT if live else model.DRAFT_PROMPT)
    vloop.configure(
        directory=directory,
        service="shop-assistant",
        environment=environment,
        clock=lambda: app.now,
        prices=model.PRICES,
        content="full",  # so that the console can show how one candidate differs from the last
    )
    faults = {PROMPT_CHANGE: app.shorten_prompt, TENANT_TRIGGER: app.add_trigger, COLUMN_RENAME: app.rename_column}
    for number in itertools.count(1):
        # Traffic follows the time since the start, so that the story is the same at whatever hour it is played.
        busy = 1 + 0.4 * math.cos(2 * math.pi * (app.now - start) / DAY)
        busy *= 0.4 + 1.2 * (app.now - start) / (end - start)  # most runs come late, where the faults are
        app.now += app.dice.expovariate(RUNS_AN_HOUR[environment] * busy / HOUR)
        if app.now > end - 30:
            break
        while live and faults and app.now >= end - max(faults):
            faults.pop(max(faults))()
        (tenant,) = app.dice.choices(list(TENANTS), list(TENANTS.values()))
        app.answer(model.pick_task(app.dice, number), tenant)
    vloop.shutdown()


if __name__ == "__main__":
    for name in RUNS_AN_HOUR:
        run(Path(sys.argv[1]), float(sys.argv[2]), name)
