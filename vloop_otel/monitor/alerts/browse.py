"""Looks up incidents, open or resolved, as notifiers know them."""

from vloop_otel.model.errors import InputError, NotFoundError
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.incident import OUTAGE, Incident, read_parts
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.selection import Selection, parse_selection

MOST_LISTED = 1000
_STATES = {None: "1", "open": "ended = inf", "resolved": "ended < inf"}


def find_incident(store: Store, key: str, now: float) -> Incident:
    """By its id, the id of any of its alerts, or its key in PagerDuty."""
    name = key.removeprefix("vloop-")
    if name == OUTAGE:  # notifiers hear of every outage of the monitor under this one id
        outages = [alert for alert in (*state.history(store, loop=""), state.monitor_down(store, now)) if alert]
        name = outages[-1].id if outages else name
    found = read_parts(store, "id = {id:String}", now, id=name)
    own = [each for each in found if any(alert.id == name for alert in each.alerts)]
    if own:
        return own[-1]  # a ticket that outlived its page is now in the later one
    if (down := state.monitor_down(store, now)) and down.id == name:
        return Incident(down.id, down)
    raise NotFoundError(f"No incident has the id {key[:80]!r}. Retention may have removed it.")


def list_incidents(
    store: Store,
    now: float,
    selection: Selection | None = None,
    state: str | None = None,
    limit: int = 50,
    cursor: str | None = None,
) -> tuple[list[Incident], str | None]:
    """A page of those that were open at some time in the selection's period, newest first, and the next cursor."""
    selection = selection or Selection()
    if state not in _STATES:
        raise InputError(f"An incident's state is open or resolved, not {state!r}.")
    if not 1 <= limit <= MOST_LISTED:
        raise InputError(f"The limit must be from 1 to {MOST_LISTED:,}.")
    rows = store.rows(
        f"""SELECT toUnixTimestamp64Milli(fired_at) AS at, id, incident FROM ({_LEADERS})
        WHERE {parse_selection(now, selection.loop, environment=selection.environment).where()}
            AND {_STATES[state]}
            AND ended >= {{since:Float64}} AND at < {{until:Float64}} * 1000
            AND (at, id) < ({{at:Int64}}, {{id:String}})
        ORDER BY at DESC, id DESC LIMIT {limit + 1}""",
        **selection.params | _position(cursor),
        since=selection.since or 0,
        until=2**32 if selection.until is None else selection.until,
    )
    page = rows[:limit]
    parts = read_parts(store, "id IN {ids:Array(String)}", now, ids=[row["id"] for row in page])
    found = {each.id: each for each in parts}
    following = f"{page[-1]['at']}-{page[-1]['id']}" if len(rows) > limit else None
    return [found[row["id"]] for row in page if row["id"] in found], following


# The leader of each part of an incident, as `read_parts` finds them, and when that part `ended`.
_LEADERS = """
SELECT * FROM (
    SELECT id, incident, loop, environment, fired_at, max(own_end) OVER part AS ended,
        first_value(id) OVER (PARTITION BY incident, severity ORDER BY id != incident, fired_at, name) AS first
    FROM (
        SELECT id, incident, loop, environment, fired_at, severity, name,
            ifNull(toFloat64(resolved_at), inf) AS own_end,
            maxIf(own_end, severity = 'page') OVER (PARTITION BY incident) AS pages_ended
        FROM alerts FINAL
    )
    WHERE severity = 'page' OR own_end > pages_ended WINDOW part AS (PARTITION BY incident, severity)
) WHERE id = first"""


def _position(cursor: str | None) -> dict[str, int | str]:
    if cursor is None:
        return {"at": 2**62, "id": ""}
    at, _, key = cursor.partition("-")
    if not (at.isascii() and at.isdigit() and len(at) < 16 and key.isascii() and key.isalnum()):
        raise InputError("That is no cursor of this list. Give the `next` of an earlier answer.")
    return {"at": int(at), "id": key}
