"""Someone looking at the dashboards. Every result is checked for the shape that Grafana needs of it."""

import re
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

from tests.support.grafana import ask_grafana, expand, interval_of, queries

ODD = 'it\'s "odd", 100%25 a+b&c#d $__toTime ${loop} <b>é\\'
# What the plugin converts to each kind of field.
_TYPES = {
    "text": r"String|LowCardinality\(String\)",
    "number": r"U?Int(8|16|32|64)|Float(32|64)",
    "time": r"DateTime(64)?(\(.*\))?",
}


class Viewer:
    def __init__(self, reader, boards, start, end, **chosen):
        self.reader, self.boards, self.start, self.end, self.chosen = reader, boards, start, end, chosen
        every = (query for name, board in boards.items() if name != "prometheus" for query in queries(board))
        self.queries = {(query.board, query.name): query for query in every}

    def choosing(self, **chosen):
        return Viewer(self.reader, self.boards, self.start, self.end, **self.chosen | chosen)

    def during(self, start, end):
        return Viewer(self.reader, self.boards, start, end, **self.chosen)

    def picking(self, variable, *labels, board="fleet"):
        """Tick these entries in a variable's list."""
        options = {row["label"]: row["value"] for row in self.rows(board, variable)}
        return self.choosing(**{variable: [options[label] for label in labels]})

    def rows(self, board, name, interval=None):
        query = self.queries[board, name]
        interval = interval or interval_of(query.panel, self.start, self.end)
        sql = expand(query.sql, self.boards[board], self.start, self.end, interval, **self.chosen)
        types, rows = self.reader.run(sql)
        _check_shape(query, types, rows)
        return rows

    def value(self, board, name):
        return self.rows(board, name)[0]["value"]

    def everything(self):
        """The rows of each distinct query."""
        distinct = {query.sql: key for key, query in reversed(self.queries.items())}
        return {key: self.rows(*key) for key in distinct.values()}

    def link(self, board, name, row, column, options=None):
        """The address that a cell links to. `options` are the values in each variable's list."""
        panel = self.queries[board, name].panel
        styles = {key: properties(panel, "string") | properties(panel, key) for key in row}
        texts = [key for key, value in row.items() if isinstance(value, str)]
        fields = [{"name": key, "type": "string", "values": [row[key]], "config": styles[key]} for key in texts]
        return ask_grafana(self.boards[board], self.start, self.end, self.chosen, options, fields=fields, click=column)

    def clicking(self, board, name, row, column):
        """Follow a cell's link. Returns the dashboard's name, and a viewer with nothing but what the address holds."""
        parts = urlsplit(self.link(board, name, row, column))
        query = parse_qs(parts.query)
        start, end = (datetime.fromisoformat(query.pop(edge)[0]).timestamp() for edge in ("from", "to"))
        chosen = {key[4:]: each if len(each) > 1 else each[0] for key, each in query.items() if key.startswith("var-")}
        return parts.path.removeprefix("/d/vloop-"), Viewer(self.reader, self.boards, start, end, **chosen)

    def instances(self, rule):
        """The labels of what a Grafana rule fires for."""
        query, threshold = (step["model"] for step in rule["data"])
        types, rows = self.reader.run(expand(query["rawSql"], {}, self.end - 600, self.end, 1))
        assert sorted(map(_kind, types.values())) == ["number", *["text"] * (len(types) - 1)]
        labels = [{name: value for name, value in row.items() if name != "value"} for row in rows]
        assert len({str(each) for each in labels}) == len(rows)
        assert set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) <= types.keys()
        (limit,) = threshold["conditions"][0]["evaluator"]["params"]
        return [each for each, row in zip(labels, rows, strict=True) if row["value"] > limit]


def properties(panel, column):
    overrides = (each for each in panel["fieldConfig"]["overrides"] if each["matcher"]["options"] == column)
    return {each["id"]: each["value"] for override in overrides for each in override["properties"]}


def _kind(clickhouse_type):
    bare = re.sub(r"^Nullable\((.*)\)$", r"\1", clickhouse_type)
    (kind,) = (kind for kind, pattern in _TYPES.items() if re.fullmatch(pattern, bare))
    return kind


def _check_shape(query, types, rows):
    names, kinds = list(types), [_kind(each) for each in types.values()]
    numbers = [row[name] for row in rows for name, kind in zip(names, kinds, strict=True) if kind == "number"]
    assert not any(isinstance(number, str) for number in numbers), "NaN or infinity"
    if query.kind == "variable":
        assert kinds == ["text", "text"]
        assert not any(re.search(r"""['"\\$]""", row["value"]) for row in rows)
    elif query.kind == "annotation":
        assert {"time", "text"} <= set(names) <= {"time", "timeEnd", "title", "text", "tags"}
    elif query.kind == "stat":
        assert (kinds, len(rows)) == (["number"], 1)
    elif query.kind == "barchart":
        assert (kinds[0], set(kinds[1:])) == ("text", {"number"})
    elif query.kind == "timeseries":
        assert types["time"].startswith("DateTime")
        assert kinds[0] == "time"
        if "text" in kinds:
            assert (names[1:], kinds[1:]) == (["series", "Value"], ["text", "number"])
        else:
            assert set(kinds[1:]) == {"number"}
        points = [(row["time"], row.get("series")) for row in rows]
        assert [time for time, _ in points] == sorted(time for time, _ in points)
        assert len(set(points)) == len(points)
    if query.kind in ("table", "barchart"):
        assert properties(query.panel, "string") == {"unit": "string"}
    if query.panel and "series" not in names:
        overrides = query.panel["fieldConfig"]["overrides"]
        styled = {each["matcher"]["options"] for each in overrides if each["matcher"]["id"] == "byName"}
        linked = set(re.findall(r"__data\.fields\.(\w+)", str(overrides)))
        assert styled | linked <= set(names)
