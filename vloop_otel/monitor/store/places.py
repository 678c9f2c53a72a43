"""Bounds the attributes in rollups. A key, a value or a combination without a place is folded into "(other)".

Each loop has its own lists of places for each day on which runs start. A day's lists begin with what was busiest on
it and the day before, so nothing is shut out for long. After that they only grow, and a list that has turned anything
away takes no more. So a run folds the same way whenever, and by whichever server, it is derived.

Admission's `names` cannot serve: those go by the time of arrival and are forgotten, and a feed or an import has none.
"""

import zlib
from typing import Final

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.units import DAY
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.engine import Params
from vloop_otel.monitor.store.figures import HAS_ENDED

MAX_VALUES: Final = 100  # of one key
KEYS, COMBINATIONS = "(keys)", "(combinations)"  # the two lists that are not of a key's values
LIMITS: Final = {KEYS: 16, COMBINATIONS: 1000}

_DAY = f"intDiv(toUnixTimestamp(started_at), {DAY}) * {DAY}"
_PAIRS = "JSONExtractKeysAndValuesRaw(attributes)"
_OTHER = f"'\"{OTHER}\"'"  # values are listed as JSON

_Day = tuple[str, int]  # a loop, and the epoch second at which the day begins
_Counts = list[tuple[str, int]]  # runs of each name, the busiest first


def assign(store: Store, scope: str, params: Params) -> str | None:
    """Give places to the runs in `scope`. Returns the SQL of such a run's folded attributes, if any may be folded."""
    # Without FINAL, this costs next to nothing where there are no attributes.
    days = store.rows(f"SELECT DISTINCT loop, {_DAY} AS day FROM runs WHERE attributes != '' AND {scope}", **params)
    if not days:
        return None
    ended = f"FROM runs FINAL WHERE attributes != '' AND {HAS_ENDED}"
    lists = _Lists(store, {(row["loop"], row["day"]) for row in days}, params)
    runs = f"SELECT loop, {_DAY} AS day, attributes {ended} AND {scope}"
    if lists.new:
        new = sorted({day for _, day in lists.new})
        runs = f"""{runs} AND (loop, day) IN ({lists.stored_days})
            UNION ALL SELECT loop, {_DAY} + arrayJoin([0, {DAY}]) AS day, attributes {ended}
            AND started_at >= toDateTime({max(new[0] - DAY, 0)}) AND started_at < toDateTime({new[-1] + DAY})
            AND loop IN (SELECT loop FROM runs WHERE {scope})
            AND day IN {new} AND (loop, day) NOT IN ({lists.stored_days})"""
    lists.fill(f"(SELECT loop, day, attributes, count() AS runs FROM ({runs}) GROUP BY loop, day, attributes)")
    return lists.folded(_DAY) if lists.any_closed() else None


class _Lists:
    """The places of some loops on some days."""

    def __init__(self, store: Store, days: set[_Day], params: Params) -> None:
        self._store, self._params = store, params
        loops = sorted({zlib.crc32(loop.encode()) for loop, _ in days})  # short, and not users' text
        self._stored = f"FROM places FINAL WHERE day IN {sorted({day for _, day in days})} AND CRC32(loop) IN {loops}"
        self._lists: dict[_Day, dict[str, list[str]]] = {day: {} for day in days}
        for row in store.rows(f"SELECT loop, day, key, names {self._stored}"):
            self._lists.get((row["loop"], row["day"]), {})[row["key"]] = row["names"]
        # Combinations are listed last, so a day that was interrupted before them begins again.
        self.new = {day for day, lists in self._lists.items() if COMBINATIONS not in lists}
        self._lists |= {day: {} for day in self.new}
        self.stored_days = f"SELECT loop, day {self._stored} AND key = '{COMBINATIONS}'"
        self._unsaved: set[tuple[_Day, str]] = set()

    def fill(self, runs: str) -> None:
        """`runs` counts each loop's runs by day and attributes."""
        listed = f"[('{KEYS}', pair.1), pair]"
        found = self._count(f"{runs} ARRAY JOIN {_PAIRS} AS pair ARRAY JOIN {listed} AS entry", "entry.1", "entry.2")
        for day, counts in found.items():
            self._add(day, KEYS, counts[KEYS])
            for key in counts.keys() & self._lists[day][KEYS]:
                self._add(day, key, counts[key])
        while True:
            self._save()
            found = self._count(runs, f"'{COMBINATIONS}'", self._text("day"))
            crowded = [day for day in self.new & found.keys() if len(found[day][COMBINATIONS]) > LIMITS[COMBINATIONS]]
            if not sum(map(self._give_up_widest_key, crowded)):
                break
        for day, counts in found.items():
            self._add(day, COMBINATIONS, counts[COMBINATIONS])
        self._save()

    def any_closed(self) -> bool:
        return any(names[-1] == OTHER for lists in self._lists.values() for names in lists.values())

    def folded(self, day: str) -> str:
        """Most runs have a listed combination as they are, and need no parsing."""
        text = self._text(day)
        return f"""multiIf(
            attributes = '' OR {self._has(day, f"'{COMBINATIONS}'", "attributes")}, attributes,
            {self._has(day, f"'{COMBINATIONS}'", text)}, {text}, {self._text(day, values=False)})"""

    def _text(self, day: str, *, values: bool = True) -> str:
        """A run's attributes with only the keys, and values, that are listed."""
        value = f"if({self._has(day, 'p.1', 'p.2')}, p.2, {_OTHER})" if values else _OTHER
        member = f"""if({self._has(day, f"'{KEYS}'", "p.1")},
            concat(toJSONString(p.1), ':', {value}), concat({_OTHER}, ':', {_OTHER}))"""
        return (
            f"concat('{{', arrayStringConcat(arraySort(arrayDistinct(arrayMap(p -> {member}, {_PAIRS}))), ','), '}}')"
        )

    def _has(self, day: str, key: str, name: str) -> str:
        listed = f"SELECT cityHash64(loop, toUInt64(day), key, arrayJoin(names)) {self._stored}"
        return f"cityHash64(toString(loop), toUInt64({day}), {key}, {name}) IN ({listed})"

    def _count(self, source: str, key: str, name: str) -> dict[_Day, dict[str, _Counts]]:
        """The busiest names for each list: enough to fill it, whichever of them it holds already."""
        most = f"if(list = '{COMBINATIONS}', {LIMITS[COMBINATIONS]}, {MAX_VALUES}) + 1"
        rows = self._store.rows(
            f"""SELECT loop, day, list, top.1 AS names, top.2 AS counts FROM (
                SELECT loop, day, list, sum(n) AS total, groupArray((name, n)) AS every,
                    arraySlice(arrayPartialSort(x -> (-x.2, x.1), {max(LIMITS.values()) + 1}, every), 1, {most}) AS top
                FROM (SELECT loop, day, {key} AS list, {name} AS name, sum(runs) AS n FROM {source} GROUP BY ALL)
                GROUP BY loop, day, list
                ORDER BY list = '{KEYS}' DESC, {self._has("day", f"'{KEYS}'", "list")} DESC, total DESC, list
                LIMIT {LIMITS[KEYS] + 2} BY loop, day
            )""",
            **self._params,
        )
        found: dict[_Day, dict[str, _Counts]] = {}
        for row in rows:
            if (day := (row["loop"], row["day"])) in self._lists:
                found.setdefault(day, {})[row["list"]] = list(zip(row["names"], row["counts"], strict=True))
        return found

    def _add(self, day: _Day, key: str, counts: _Counts) -> None:
        """A list that ends in "(other)" has turned something away."""
        names, most = self._lists[day].setdefault(key, []), LIMITS.get(key, MAX_VALUES)
        held = set(names)
        wanted = [(name, runs) for name, runs in counts if name not in held]
        if not wanted or OTHER in held:
            return
        if len(names) + len(wanted) <= most:
            names += (name for name, _ in wanted)
        else:  # ids that come once would only take up rows
            names += [*[name for name, runs in wanted if runs > 1][: most - len(names)], OTHER]
        self._unsaved.add((day, key))

    def _give_up_widest_key(self, day: _Day) -> bool:
        """With too many combinations, folding one key whole keeps the others exact."""
        lists = self._lists[day]
        keys = [key for key, names in lists.items() if key not in LIMITS and names != [OTHER]]
        if keys:
            widest = max(keys, key=lambda key: (len(lists[key]), key))
            lists[widest] = [OTHER]
            self._unsaved.add((day, widest))
        return bool(keys)

    def _save(self) -> None:
        if self._unsaved:
            revision = self._store.revision()
            rows = [
                {"loop": day[0], "day": day[1], "key": key, "names": self._lists[day][key], "revision": revision}
                for day, key in self._unsaved
            ]
            self._store.insert("places", rows)
            self._unsaved.clear()
