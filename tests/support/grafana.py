"""Runs a dashboard's SQL as Grafana and its ClickHouse plugin would: variables, then macros, as a read-only user."""

import atexit
import json
import re
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from tests.support.needs import program, tool
from tests.support.stores import client_of

# Grafana rounds a panel's interval to the nearest of these seconds.
_INTERVALS = (60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 604800, 2592000)
_MACRO = re.compile(r"\$__(\w+)(?:\(([^()]*)\))?")


@dataclass(frozen=True)
class Query:
    board: str
    name: str
    kind: str  # a panel's type, or variable or annotation
    sql: str
    panel: dict = field(default_factory=dict, repr=False)


def queries(board):
    """Every SQL query of a dashboard."""
    name = board["uid"].removeprefix("vloop-")
    for variable in board["templating"]["list"]:
        if variable["type"] == "query":
            yield Query(name, variable["name"], "variable", variable["query"])
    for annotation in board["annotations"]["list"]:
        yield Query(name, annotation["name"], "annotation", annotation["target"]["rawSql"])
    for panel in board["panels"]:
        for target in panel.get("targets", ()):
            yield Query(name, panel["title"], panel["type"], target["rawSql"], panel)


def sql_boards(files):
    """The ClickHouse dashboards among rendered files, by name."""
    boards = (json.loads(text) for path, text in files.items() if path.endswith(".json"))
    return {board["uid"].removeprefix("vloop-"): board for board in boards if board["uid"] != "vloop-prometheus"}


@cache
def _node():
    command = [program("node"), Path(__file__).with_suffix(".cjs"), tool("grafana/grafana.cjs").parent]
    node = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
    atexit.register(node.communicate)
    return node


def ask_grafana(board, start, end, chosen, options=None, **request):
    """Expand a `text`, or `click` a link in a row of `fields`. A variable that is not chosen is as the board opens."""
    times = {
        edge: f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}" for edge, at in (("from", start), ("to", end))
    }
    variables = board.get("templating", {}).get("list", ())
    request |= {**times, "variables": variables, "chosen": chosen, "options": options or {}}
    print(json.dumps(request), file=_node().stdin, flush=True)
    return json.loads(_node().stdout.readline())


def expand(sql, board, start, end, interval=60, **chosen):
    """The text that reaches ClickHouse. The macros are the plugin's, whose Go code cannot be run here."""

    def macro(match):
        name, column = match.groups()
        return {
            "fromTime": f"toDateTime({int(start)})",
            "toTime": f"toDateTime({int(end)})",
            "timeFilter": f"{column} >= toDateTime({int(start)}) AND {column} <= toDateTime({int(end)})",
            "timeInterval": f"toStartOfInterval(toDateTime({column}), INTERVAL {interval} second)",
            "interval_s": str(interval),
        }[name]

    return _MACRO.sub(macro, ask_grafana(board, start, end, chosen, text=sql))


def interval_of(panel, start, end):
    return min(_INTERVALS, key=lambda seconds: abs(seconds - (end - start) / panel.get("maxDataPoints", 100)))


class Reader:
    """A session on an embedded store with `readonly=1`, none of the store's own settings, and no default database."""

    def __init__(self, directory, timezone="UTC", client=None):
        self.client, self.database = (client, "vloop") if client else client_of(directory)
        self.client.set_client_setting("session_timezone", timezone)
        self.client.set_client_setting("output_format_json_quote_64bit_integers", 0)
        self.client.set_client_setting("output_format_json_quote_denormals", 1)  # so that NaN is not taken for null
        self.client.set_client_setting("date_time_output_format", "unix_timestamp")
        self.client.set_client_setting("readonly", 1)

    def run(self, sql):
        """The type of each column, and the rows. Times are epoch seconds."""
        sql = sql.replace("FROM vloop.", f"FROM {self.database}.")
        result = json.loads(self.client.raw_query(sql, fmt="JSON"))
        types = {column["name"]: column["type"] for column in result["meta"]}
        times = [name for name, kind in types.items() if "DateTime" in kind]
        return types, [row | {name: float(row[name]) for name in times if row[name]} for row in result["data"]]

    def close(self):
        self.client.close()
