"""A ClickHouse server, cluster or Cloud service, named by URL."""

import os
import re
from functools import partial
from urllib.parse import parse_qsl, unquote, urlsplit

import clickhouse_connect

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.engine import SETTINGS, Engine, prepared

EXAMPLE = "https://user:password@host:8443/vloop"
OPTIONS = ("ca_cert", "cluster", "compress")
REPLICA_SETTLE_S = 60
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]*\Z")


def open_remote(url: str) -> Store:
    try:
        parts = urlsplit(url)
        port = parts.port or (8443 if parts.scheme == "https" else 8123)
    except ValueError:
        parts, port = urlsplit(""), 0
    # No message repeats the URL, since it may hold a password.
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError(
            f"VLOOP_CLICKHOUSE_URL must name ClickHouse's HTTP interface, as in {EXAMPLE}. "
            "Percent-encode the password, or put it in VLOOP_CLICKHOUSE_PASSWORD."
        )
    options = dict(parse_qsl(parts.query))
    if options.keys() - OPTIONS:
        raise InputError(f"VLOOP_CLICKHOUSE_URL has an unknown option. It takes {', '.join(OPTIONS)}.")
    database, cluster = parts.path.strip("/") or "vloop", options.get("cluster")
    if not all(_NAME.match(name) for name in (database, cluster or "none")):
        raise InputError("In VLOOP_CLICKHOUSE_URL, the database and cluster may hold only letters, digits, _ and -.")

    connect = partial(
        clickhouse_connect.get_client,
        interface=parts.scheme,
        host=parts.hostname,
        port=port,
        username=unquote(parts.username or "default"),
        password=unquote(parts.password or "") or os.environ.get("VLOOP_CLICKHOUSE_PASSWORD", ""),
        ca_cert=options.get("ca_cert"),
        compress={"true": True, "false": False}.get(choice := options.get("compress", "gzip"), choice),
        settings=SETTINGS,
        autogenerate_session_id=False,
        connect_timeout=5,
    )

    return Store(
        Engine(lambda: prepared(connect(), database, cluster)),
        description=f"{parts.scheme}://{parts.hostname}:{port}/{database}",
        embedded=False,
        cluster=cluster,
        settle_s=REPLICA_SETTLE_S,
    )
