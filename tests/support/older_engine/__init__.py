"""Runs the tests on an older ClickHouse: set VLOOP_TEST_ENGINE to a Python that has an older chdb.

That chdb runs behind the HTTP front, and each embedded store becomes a database there. The folder, its locks and the
way through `vloop serve` stay as they are, so tests need no change.
"""

import os
import uuid
from pathlib import Path

import clickhouse_connect

from vloop_otel.monitor.store import embedded
from vloop_otel.monitor.store.engine import SETTINGS

PORT = "VLOOP_TEST_ENGINE_PORT"


def environment(port):
    """The variables that make a new process use the front at `port`."""
    here = Path(__file__).parent
    return {PORT: str(port), "PYTHONPATH": os.pathsep.join(map(str, [here, here.parents[2]]))}


def redirect():
    embedded._connect = lambda folder: connect(folder, settings=SETTINGS)


def connect(folder, **options):
    """A client in the database that stands for `folder`. A copy of a folder gets a copy of the database."""
    client = clickhouse_connect.get_client(
        host="127.0.0.1", port=int(os.environ[PORT]), compress=False, autogenerate_session_id=False, **options
    )
    record = folder / "database"
    database, _, owner = (record.read_text() if record.exists() else "").partition(" ")
    if owner != str(folder):
        original, database = database, f"vloop_{uuid.uuid4().hex}"
        client.command(f"CREATE DATABASE {database}")
        tables = (
            f"SELECT name, engine, create_table_query FROM system.tables WHERE database = '{original}' "
            "ORDER BY engine LIKE '%View'"  # last, so that copying the rows does not set them off
        )
        for name, engine, create in client.query(tables).result_rows:
            client.command(create.replace(original, database))
            if "View" not in engine:
                client.command(f"INSERT INTO {database}.{name} SELECT * FROM {original}.{name}")
        record.write_text(f"{database} {folder}")
    client.database = database
    return client
