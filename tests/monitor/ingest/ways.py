"""Each way into the store in a folder, as a function of that folder and the events to send."""

import json
import os
from functools import partial

from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.support.commands import vloop, vloop_json
from tests.support.delivery import T0, as_json, ids, lost, stored
from tests.support.otlp import request_of
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.feed import FED, feed_for, install

MAP = "Map(LowCardinality(String), String)"
# What a sender may give as attributes, and what is stored of it.
ATTRIBUTES = [
    ('{"tenant":"acme"}', '{"tenant":"acme"}'),
    ('{ "b": "\\u00e9\\/", "a": "\\"" }', '{"a":"\\"","b":"é/"}'),
    ("{}", "{}"),
    ('{"tenant":"acme"', ""),
    ('["tenant"]', ""),
    ("[" * 5000, ""),
    ('{"a":"\\ud800"}', ""),
    ('{"a":7,"b":true,"c":null,"d":[1],"e":{"f":"g"},"h":""}', '{"a":"7","b":"true"}'),
    ('{"model":"x","a b":"x","(other)":"x","":"x","ok":"x"}', '{"ok":"x"}'),
    (json.dumps(dict.fromkeys("abcdefghij", "x")), "{" + ",".join(f'"{key}":"x"' for key in "abcdefgh") + "}"),
]


def create_logs(store, attributes=MAP, *, with_resource=False):
    """The logs table of the Collector's ClickHouse exporter."""
    resource = f", ResourceAttributes {attributes}" * with_resource
    for table in FED:
        store.execute(f"DROP VIEW IF EXISTS {table}_from_otel_otel_logs")
    store.execute("DROP DATABASE IF EXISTS otel")
    store.execute("CREATE DATABASE otel")
    store.execute(
        "CREATE TABLE otel.otel_logs (Timestamp DateTime64(9), TraceId String, SpanId String, Body String, "
        f"ServiceName LowCardinality(String), LogAttributes {attributes}{resource}) "
        "ENGINE = MergeTree PARTITION BY toDate(Timestamp) ORDER BY (ServiceName, Timestamp)"
    )


def export(store, events, *, typed=False, resource=None):
    """As the exporter does: values as text for a Map column, and as they are for a JSON one."""
    rows = []
    for event in events:
        text = {f"vloop.{k}": v if typed or isinstance(v, str) else json.dumps(v) for k, v in event.items()}
        ts = event.get("ts")
        seconds, nanoseconds = divmod(ts if type(ts) is int and 10**18 <= ts < 2**62 else T0, 10**9)
        row = {"Timestamp": f"{seconds}.{nanoseconds:09}", "ServiceName": "shop", "LogAttributes": text | {"host": "a"}}
        rows.append(json.dumps(row | ({"ResourceAttributes": resource} if resource else {})))
    columns = ", ".join(f"{row['name']} {row['type']}" for row in store.rows("DESCRIBE otel.otel_logs"))
    insert = "INSERT INTO otel.otel_logs SELECT * FROM format(JSONEachRow, {columns:String}, {rows:String})"
    store.execute(insert, columns=columns, rows="\n".join(rows))


def by_journal(folder, events):
    journal = folder / ".vloop" / "journal"
    journal.mkdir(parents=True, exist_ok=True)
    (journal / f"{os.urandom(4).hex()}.1.v1.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    vloop(folder, "sql", "SELECT 1")


def _by_otlp(media, encode, folder, events):
    with open_store(folder / ".vloop") as store:
        client = TestClient(Starlette(routes=Receiver(store).routes))
        assert client.post("/v1/logs", content=encode(events), headers={"content-type": media}).status_code == 200


def _by_feed(attributes, folder, events):
    with open_store(folder / ".vloop") as store:
        create_logs(store, attributes)
        install(store, feed_for(store, "otel.otel_logs"))
        export(store, events, typed=attributes == "JSON")


def by_import(folder, rows):
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    done = vloop(folder, "import", "log.jsonl", "--skip-bad", "--json")
    return json.loads(done.stdout) | {"notes": done.stderr}


LIVE_WAYS = {
    "journal": by_journal,
    "protobuf": partial(_by_otlp, "application/x-protobuf", lambda events: request_of(events).SerializeToString()),
    "json": partial(_by_otlp, "application/json", lambda events: json.dumps(as_json(events))),
    "feed": partial(_by_feed, MAP),
    "json-feed": partial(_by_feed, "JSON"),
}


def query(folder, sql):
    return vloop_json(folder, "sql", sql)


def stored_checks(store):
    return ids(stored(store))


def counted_losses(store):
    return lost(stored(store))
