"""What each notifier has been sent. It is stored, so that a restart neither pages again nor forgets."""

import time
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, Self

from vloop_otel.monitor.store import Store

Action = Literal["trigger", "resolve"]
# "queued": it was over when it was found. "held": it was sent after its end, and stays open for the service to act on.
Status = Literal["queued", "sending", "sent", "held", "failed", "refused"]

REPEAT_RESOLVED_S = 300  # how long Alertmanager wants to hear that an alert has resolved
LATE_S = 26 * 3600  # an incident that ended longer ago is history. A daily `vloop check` must fit.

_CURRENT = """
SELECT * REPLACE (toUnixTimestamp(tried_at) AS tried_at, toUnixTimestamp(retry_at) AS retry_at) FROM (
    SELECT * FROM notifications FINAL
    WHERE action = 'trigger' OR status IN ('sending', 'failed') OR tried_at >= toDateTime({since:UInt32})
)
"""


@dataclass(frozen=True)
class Notification:
    """One row of the table `notifications`, whose migration describes the fields."""

    incident: str
    notifier: str
    action: Action = "trigger"
    status: Status = "sending"
    failures: int = 0
    error: str = ""
    target: str = ""
    tried_at: int = 0
    retry_at: int = 0
    revision: int = 0

    def revised(self, **changes: Any) -> Self:
        # Above the last revision even if this machine's clock is behind that of its writer.
        return replace(self, **changes, revision=max(self.revision + 1, time.time_ns()))


@dataclass(frozen=True)
class Delivery:
    """A message to a notifier, or `times` failures in a row with the same answer. `error` holds no secret."""

    notifier: str
    action: Literal["trigger", "resolve", "silence"]
    status: Literal["sent", "failed", "refused"]
    error: str
    first_at: int
    last_at: int
    times: int = 1


def read_deliveries(store: Store, incident: str) -> list[Delivery]:
    """Oldest first. Alertmanager's refresh of what it already has is no message."""
    rows = store.rows(
        """SELECT notifier, action, if(status = 'held', 'sent', status) AS result, error, toUInt32(tried_at) AS at
        FROM deliveries FINAL WHERE incident = {incident:String} ORDER BY notifier, revision""",
        incident=incident,
    )
    found: list[Delivery] = []
    for (notifier, action, result, error), alike in groupby(rows, itemgetter("notifier", "action", "result", "error")):
        times = [row["at"] for row in alike]
        for part in ([at] for at in times) if result == "sent" else [times]:
            found.append(Delivery(notifier, action, result, error, part[0], part[-1], len(part)))
    return sorted(found, key=lambda each: each.first_at)


def read_notifications(store: Store, now: float) -> list[Notification]:
    """All but those of incidents whose end was sent some time ago."""
    return [Notification(**row) for row in store.rows(_CURRENT, since=max(int(now) - REPEAT_RESOLVED_S, 0))]


def write_notifications(store: Store, notifications: list[Notification]) -> None:
    store.insert("notifications", [asdict(notification) for notification in notifications])
