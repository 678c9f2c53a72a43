"""Rollups stay bounded, and the same, whatever values the attributes take."""

import json
from collections import Counter

import pytest

from tests.monitor.store.histories import START
from vloop_otel.model.attributes import OTHER, encode
from vloop_otel.monitor.doctor import stored
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.rebuild import rebuild
from vloop_otel.monitor.store.retention import expire
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.slow

DAY = 86400
MORNING = START // DAY * DAY + 3600


def add(store, at, **loops):
    """For each loop, a run for each mapping of attributes."""
    run = {"v": 1, "kind": "attempt", "id": "a", "attempt": 1, "ts": at * 10**9, "stage": "s", "verdict": "rejected"}
    events = [
        run | {"loop": loop, "run_id": f"{at}-{n}", "attributes": encode(each)}
        for loop, runs in loops.items()
        for n, each in enumerate(runs)
    ]
    write_events(store, events)
    refresh(store, at)


def values(store, loop, key, since=0):
    found = Counter()
    for row in store.rows(f"SELECT attributes, runs FROM runs_1h FINAL WHERE loop = '{loop}' AND slot >= {since}"):
        found[json.loads(row["attributes"] or "{}").get(key)] += row["runs"]
    return found


def rollups(store):
    tables = (f"{name}_{grain}" for name in ("runs", "stages", "reasons") for grain in ("1m", "1h"))
    return [store.rows(f"SELECT * EXCEPT revision FROM {table} FINAL ORDER BY ALL") for table in tables]


def warnings(store):
    return "\n".join(finding.message for finding in stored.events(store, Settings(), START))


def test_a_busy_value_gets_a_place_the_next_day_and_no_row_ever_changes(empty_store):
    store, odd = empty_store, 'a/"é"\\'
    add(store, MORNING, shop=[{}, *({"tenant": f"once-{n}", "tier": odd} for n in range(100))])
    assert OTHER not in values(store, "shop", "tenant")
    assert "(other)" not in warnings(store)
    add(store, MORNING + 60, shop=[{"tenant": "busy", "tier": "free"}] * 50)
    add(store, MORNING + DAY, shop=[{"tenant": "new"}, {"tenant": "busy"}])
    add(store, MORNING - 60, shop=[{"tenant": "once-7"}, {"tenant": "busy"}])  # late

    tenants = values(store, "shop", "tenant")
    assert (tenants.total(), tenants[None], tenants[OTHER], tenants["once-7"]) == (155, 1, 52, 2)
    assert values(store, "shop", "tenant", MORNING + DAY) == {"busy": 1, OTHER: 1}
    assert values(store, "shop", "tier") == {odd: 100, "free": 50, None: 5}
    assert store.value("SELECT countIf(JSONExtractString(attributes, 'tenant') = 'busy') FROM runs FINAL") == 52
    assert "The attribute `tenant` has over 100 values" in warnings(store)
    assert "`tier`" not in warnings(store)

    before = rollups(store)
    assert [sum(OTHER in row["attributes"] for row in rows) for rows in before] == [3] * 6
    rebuild(store, START, 3600, lambda *_: None)
    assert rollups(store) == before
    expire(store, MORNING + 2 * DAY, events_days=1, rollups_days=None)
    assert store.value("SELECT groupUniqArray(day) FROM places") == [MORNING + DAY - 3600]
    assert rollups(store) == before


def test_ids_keys_and_combinations_are_bounded_and_totals_stay_exact(empty_store):
    store = empty_store
    grid = [{"tenant": n % 20, "repo": n // 20 % 60, "tier": n // 1200} for n in range(2400)]
    add(
        store,
        MORNING,
        ids=[{"request": n, "tenant": n % 3} for n in range(30_000)],
        many=[{"tenant": n % 150} for n in range(3000)] + [{"tenant": "zeta"}] * 21,
        keys=[{f"key{n // 2}": "x", "tenant": "acme"} for n in range(600)],
        grid=grid,
        growing=grid[:1],
    )
    add(store, MORNING + 60, growing=grid * 2)

    assert values(store, "ids", "request") == {OTHER: 30_000}
    assert values(store, "ids", "tenant") == {"0": 10_000, "1": 10_000, "2": 10_000}
    many = values(store, "many", "tenant")
    assert (len(many), many["zeta"], many.total()) == (101, 21, 3021)
    assert values(store, "keys", "tenant") == {"acme": 600}
    assert values(store, "keys", OTHER) == {OTHER: 570, None: 30}
    assert values(store, "grid", "repo") == {OTHER: 2400}
    assert set(values(store, "grid", "tenant").values()) == {120}
    assert store.value("SELECT uniqExact(attributes) FROM runs_1h FINAL WHERE loop = 'growing'") == 1001
    assert values(store, "growing", "tenant").total() == 4801
    assert "over 16 keys a day in keys" in warnings(store)
    assert "over 1,000 combinations a day in growing" in warnings(store)
