"""Silences, which stop notifications for a time. Alerts go on firing, and show as silenced."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

from vloop_otel.model.catalog.alerts import BY_NAME
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import DAY, parse_duration
from vloop_otel.monitor.alerts.records import Record, checked_reason
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.keys import require_names
from vloop_otel.monitor.store.selection import parse_selection

LONGEST_DAYS = 90
# Whoever silences a drift has not asked to sleep through one of these, should it join that incident later.
_GRAVE = ("LoopFailing", "ObjectiveMissed", "RunawayRun")
_ENDED_LISTED = 1000


@dataclass(frozen=True, kw_only=True)
class Silence(Record):
    table = "silences"
    times = ("starts_at", "ends_at", "undone_at")

    environment: str | None = None  # None is all of them, and "" the runs that name none
    alert: str | None = None
    incident: str | None = None
    length: str
    starts_at: float
    ends_at: float

    @property
    def until(self) -> float:
        return self.ends_at if self.undone_at is None else self.undone_at

    def holds(self, time: float) -> bool:
        return self.starts_at <= round(time, 3) < self.until

    def state(self, now: float) -> Literal["active", "expired", "undone"]:
        return "undone" if self.undone_at is not None else "active" if now < self.ends_at else "expired"

    def to_json(self, now: float) -> dict[str, Any]:
        found = self._json() | {"state": self.state(now)}
        return {"for" if name == "length" else name: value for name, value in found.items()}


def add_silence(
    store: Store,
    now: float,
    loop: str,
    length: str,
    reason: str,
    alert: str | None = None,
    environment: str | None = None,
    incident: str | None = None,
) -> Silence:
    seconds = parse_duration(length)
    if seconds is None or not 1 <= seconds <= LONGEST_DAYS * DAY:
        raise InputError(
            f"A silence cannot last {length[:80]!r}. Give a time from 1s to {LONGEST_DAYS}d, such as 30m, 2h or 7d. "
            "To end an alert for good, disable it in vloop.toml."
        )
    if not (reason := checked_reason(reason)):
        raise InputError("A silence needs a reason, for whoever is on call next.")
    names = [name for name in BY_NAME if name != "MonitorDown"]
    if alert is not None and alert not in names:
        raise InputError(f"No alert of a loop is named {alert[:80]!r}. There are: {', '.join(sorted(names))}.")
    require_names(store, parse_selection(now, loop, environment=environment))
    now = round(now, 3)
    silence = Silence(
        loop=loop,
        environment=environment,
        alert=alert,
        incident=incident,
        reason=reason,
        length=length.strip(),
        starts_at=now,
        ends_at=round(now + seconds, 3),
    )
    silence.save(store)
    return silence


def undo_silence(store: Store, key: str, now: float) -> Silence:
    """End it now. One that is over stays as it is."""
    silence = Silence.find(store, key)
    if silence.state(now) == "active":
        silence = replace(silence, undone_at=round(now, 3))
        silence.save(store)
    return silence


def read_silences(store: Store, now: float, loop: str | None = None, *, ended: bool = False) -> list[Silence]:
    """Those that hold, newest first. With `ended`, the latest of the others follow."""
    found = Silence.read(store, loop)
    past = [each for each in found if ended and each.state(now) != "active"]
    return [each for each in found if each.state(now) == "active"] + past[:_ENDED_LISTED]


def covering_sql(database: str = "") -> str:
    """A query for each silence with the `alert_id` of each alert that it covers, or did while it lasted.

    One that names an alert covers the incidents which that alert leads, since they notify under its name.
    """
    return f"""SELECT silence.*, alert_id FROM (
    SELECT id AS alert_id, toString(loop) AS of_loop, environment AS of_environment, name, fired_at,
        incident AS of_incident, maxIf(toString(name), id = incident) OVER (PARTITION BY incident) AS leader
    FROM {database}alerts FINAL WHERE loop GLOBAL IN (SELECT loop FROM {database}silences)
) AS fired GLOBAL JOIN (SELECT * FROM {database}silences FINAL) AS silence ON of_loop = silence.loop
WHERE ifNull(environment, of_environment) = of_environment AND fired_at < ifNull(undone_at, ends_at)
    AND ifNull(incident, of_incident) = of_incident AND (ifNull(alert, name) = name
        OR (alert = leader OR incident = of_incident) AND (name NOT IN {_GRAVE} OR fired_at <= starts_at))"""


def silenced_sql(database: str = "") -> str:
    """A query for the ids of the alerts that are silenced now, by the store's clock."""
    return f"SELECT alert_id FROM ({covering_sql(database)}) WHERE undone_at IS NULL AND ends_at > now64(3)"


def read_covering(store: Store, alerts: Collection[str]) -> dict[str, list[Silence]]:
    """The silences of the alerts with these ids, in the order of their ends."""
    found = defaultdict(list)
    if alerts and store.value("SELECT 1 FROM silences LIMIT 1"):
        for row in store.rows(f"{covering_sql()} ORDER BY ifNull(undone_at, ends_at)"):
            if row["alert_id"] in alerts:
                found[row["alert_id"]].append(Silence.of(row))
    return found
