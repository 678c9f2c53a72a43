"""Turns the single-node schema into one for a cluster.

Each table `t` becomes a replicated `t_local` on every node, behind a Distributed table `t`, so queries stay as they
are. Rows with the same key go to the same shard, where FINAL can replace them, and a run stays together.
"""

import re

_TABLE = re.compile(r"CREATE TABLE IF NOT EXISTS (\w+)(?: AS (\w+))?(.*)ENGINE = (\w+)(?:\((.*?)\))?(.*)", re.DOTALL)
_VIEW = re.compile(r"CREATE MATERIALIZED VIEW IF NOT EXISTS (\w+) TO (\w+) AS(.*)", re.DOTALL)
_PLAIN_VIEW = re.compile(r"(CREATE (?:OR REPLACE VIEW|VIEW IF NOT EXISTS) \w+)(.*)", re.DOTALL)
_VIEW_QUERY = re.compile(r"(ALTER TABLE \w+)( MODIFY QUERY.*)", re.DOTALL)
_ALTER = re.compile(r"ALTER TABLE (\w+)(.*)", re.DOTALL)
_SORT_KEY = re.compile(r",\s*MODIFY ORDER BY \([^)]*\)")


def on_cluster(statements: list[str], cluster: str) -> list[str]:
    return [each for statement in statements for each in _spread(statement, cluster)]


def _spread(statement: str, cluster: str) -> list[str]:
    everywhere = f"ON CLUSTER `{cluster}`"
    if table := _TABLE.fullmatch(statement):
        name, like, columns, engine, arguments, rest = table.groups()
        keeper = ["'/clickhouse/tables/{shard}/{database}/{table}'", "'{replica}'", *filter(None, [arguments])]
        return [
            f"CREATE TABLE IF NOT EXISTS {name}_local {everywhere}{f' AS {like}_local' if like else ''}{columns}"
            f"ENGINE = Replicated{engine}({', '.join(keeper)}){rest}",
            f"CREATE TABLE IF NOT EXISTS {name} {everywhere} AS {name}_local\n"
            f"ENGINE = Distributed('{cluster}', currentDatabase(), {name}_local, cityHash64({_shard_key(rest)}))",
        ]
    if view := _VIEW.fullmatch(statement):
        name, target, query = view.groups()
        # Through the Distributed table, since the target may be sharded by another key than the source.
        return [f"CREATE MATERIALIZED VIEW IF NOT EXISTS {name} {everywhere} TO {target} AS{_from_local(query)}"]
    if view := _VIEW_QUERY.fullmatch(statement):
        return [f"{view[1]} {everywhere}{_from_local(view[2])}"]
    if view := _PLAIN_VIEW.fullmatch(statement):
        return [f"{view[1]} {everywhere}{view[2]}"]
    if alter := _ALTER.fullmatch(statement):
        name, change = alter.groups()
        local = [f"ALTER TABLE {name}_local {everywhere}{change}"]
        # A Distributed table has no index, no sort key and no rows of its own.
        is_local = " INDEX " in change or " MATERIALIZE " in change
        return local if is_local else [*local, f"ALTER TABLE {name} {everywhere}{_SORT_KEY.sub('', change)}"]
    return [statement]


def _from_local(query: str) -> str:
    return re.sub(r"\bFROM (\w+)", r"FROM \1_local", query)


def _shard_key(clauses: str) -> str:
    """A column of the sort key: the run where there is one, or else the first."""
    order = re.search(r"ORDER BY \(?([\w, ]+)", clauses)
    columns = re.findall(r"\w+", order[1]) if order else []
    return "run_id" if "run_id" in columns else columns[0]
