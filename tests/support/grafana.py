"""Runs a dashboard's SQL as Grafana and its ClickHouse plugin would: variables, then macros, as a read-only user."""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import quote

import clickhouse_connect

# Grafana rounds a panel's interval to the nearest of these seconds.
_INTERVALS = (60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 604800, 2592000)
_VARIABLE = re.compile(r"\$\{(\w+):(\w+)\}")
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


def expand(sql, board, start, end, interval=60, **chosen):
    """The text that reaches ClickHouse. A variable that is not chosen has the value that the dashboard opens with."""
    variables = {variable["name"]: variable for variable in board.get("templating", {}).get("list", ())}

    def variable(match):
        name, style = match.groups()
        value = chosen.get(name, variables[name]["current"]["value"])
        if value == ["$__all"]:
            return variables[name]["allValue"]  # Grafana does not format it
        if style == "percentencode":
            return quote(value, safe="")
        assert style == "sqlstring"
        return ",".join("'" + each.replace("'", "''").replace('"', '\\"') + "'" for each in value)

    def macro(match):
        name, column = match.groups()
        return {
            "fromTime": f"toDateTime({int(start)})",
            "toTime": f"toDateTime({int(end)})",
            "timeFilter": f"{column} >= toDateTime({int(start)}) AND {column} <= toDateTime({int(end)})",
            "timeInterval": f"toStartOfInterval(toDateTime({column}), INTERVAL {interval} second)",
            "interval_s": str(interval),
        }[name]

    return _MACRO.sub(macro, _VARIABLE.sub(variable, sql))


def interval_of(panel, start, end):
    return min(_INTERVALS, key=lambda seconds: abs(seconds - (end - start) / panel.get("maxDataPoints", 100)))


class Reader:
    """A session on an embedded store with `readonly=1`, none of the store's own settings, and no default database."""

    def __init__(self, directory, timezone="UTC"):
        self.client = clickhouse_connect.get_client(interface="chdb", path=str(directory.resolve() / "store"))
        self.client.set_client_setting("session_timezone", timezone)
        self.client.set_client_setting("output_format_json_quote_64bit_integers", 0)
        self.client.set_client_setting("output_format_json_quote_denormals", 1)  # so that NaN is not taken for null
        self.client.set_client_setting("date_time_output_format", "unix_timestamp")
        self.client.set_client_setting("readonly", 1)

    def run(self, sql):
        """The type of each column, and the rows. Times are epoch seconds."""
        result = json.loads(self.client.raw_query(sql, fmt="JSON"))
        types = {column["name"]: column["type"] for column in result["meta"]}
        times = [name for name, kind in types.items() if "DateTime" in kind]
        return types, [row | {name: float(row[name]) for name in times if row[name]} for row in result["data"]]

    def close(self):
        self.client.close()
