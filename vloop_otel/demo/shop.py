"""The demo's verifier: a real SQLite database with real constraints."""

import sqlite3

CUSTOMERS = 200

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


class Shop:
    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", isolation_level=None)
        self._db.executescript(_SCHEMA)
        ids = [(number,) for number in range(1, CUSTOMERS + 1)]
        self._db.executemany("INSERT INTO customers VALUES (?1, 'customer ' || ?1, 'SE')", ids)
        self._db.executemany("INSERT INTO orders VALUES (?1, ?1, 1000, 'EUR', 'open')", ids)

    def plan(self, sql: str) -> None:
        """Raises unless the statement compiles against the schema."""
        self._db.execute(f"EXPLAIN {sql}").close()

    def try_out(self, sql: str) -> None:
        """Raises if the statement breaks a constraint. It changes nothing either way."""
        self._db.execute("BEGIN")
        try:
            self._db.execute(sql).fetchall()
        finally:
            self._db.execute("ROLLBACK")

    def rename_total(self) -> None:
        self._db.execute("ALTER TABLE orders RENAME COLUMN total_cents TO amount_cents")
