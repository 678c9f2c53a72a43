"""Works out what each notifier is owed, and sends it."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from vloop_otel.monitor.alerts.incident import Incident, read_incidents
from vloop_otel.monitor.notify.ledger import Action, Notification, read_notifications, write_notifications
from vloop_otel.monitor.notify.notifier import Notifier, Reply
from vloop_otel.monitor.store import Store

log = logging.getLogger("vloop_otel")

BACKOFF_S = (0.5, 2.0)  # within a round; after that, each round tries again
LONGEST_WAIT_S = 5  # a longer Retry-After is left to a later round
BUDGET_S = 20  # for one notifier in one round, so that a flood of incidents cannot hold up evaluation

Save = Callable[[list[Notification]], None]


class Pager:
    def __init__(self, notifiers: Sequence[Notifier], sleep: Callable[[float], object] | None = None) -> None:
        self.notifiers = notifiers
        self.counts = Counter({(each.name, result): 0 for each in notifiers for result in ("sent", "failed")})
        self.stopping = threading.Event()
        self._sleep = sleep or self.stopping.wait

    def page(self, store: Store, now: float, allowed: Callable[[], bool] = lambda: True) -> None:
        """Bring every notifier up to date with the stored alerts. Call it with the turn, and `allowed` says so."""
        if self.notifiers:
            names = {notifier.name for notifier in self.notifiers}
            known = [each for each in read_notifications(store, now) if each.notifier in names]
            incidents = read_incidents(store, {notification.incident for notification in known})
            self.tell(incidents, known, partial(write_notifications, store), now, allowed)

    def tell(
        self,
        incidents: Sequence[Incident],
        known: Sequence[Notification],
        save: Save,
        now: float,
        allowed: Callable[[], bool] = lambda: True,
    ) -> None:
        """Each notifier has a thread, so that one that hangs delays no other."""

        def work(notifier: Notifier) -> None:
            last = {each.incident: each for each in known if each.notifier == notifier.name}
            if any(each.retry_at > now for each in last.values()):
                return
            due, deadline = _due(notifier, incidents, last), time.monotonic() + BUDGET_S
            for at in range(0, len(due), notifier.batch):
                if at and notifier.gap_s:
                    self._sleep(notifier.gap_s)
                if time.monotonic() > deadline or self.stopping.is_set() or not allowed():
                    return
                if self._tell(notifier, due[at : at + notifier.batch], last, save, now).status == "failed":
                    return

        with ThreadPoolExecutor(len(self.notifiers) or 1, "vloop-notify") as threads:
            list(threads.map(work, self.notifiers))

    def send(self, notifier: Notifier, incidents: Sequence[Incident], now: float) -> Reply:
        """One message, tried again a few times if the service is busy or down."""
        payload = notifier.payload(incidents, now)
        for backoff in (*BACKOFF_S, None):
            reply = notifier.post(payload)
            self.counts[notifier.name, "sent" if reply.status == "sent" else "failed"] += 1
            if backoff is None or not reply.transient or reply.retry_after > LONGEST_WAIT_S:
                break
            self._sleep(max(backoff, reply.retry_after))
            if self.stopping.is_set():
                break
        return reply

    def _tell(
        self, notifier: Notifier, batch: list[Incident], last: dict[str, Notification], save: Save, now: float
    ) -> Reply:
        # Noted before sending: after a crash in between, the incident may be open there and must still be resolved.
        news = {
            incident.id: last.get(incident.id, Notification(incident.id, notifier.name)).revised(
                action=_action(incident), status="sending", target=notifier.target, tried_at=int(now)
            )
            for incident in batch
            if not _told(notifier, incident, last.get(incident.id))
        }
        save(list(news.values()))
        reply = self.send(notifier, batch, now)
        if reply.status == "sent":
            save([each.revised(status="sent", failures=0, error="") for each in news.values()])
            for incident in batch:
                if incident.id in news:
                    state = "firing" if incident.open else "resolved"
                    log.info(
                        "Told %s that incident %s (%s) is %s.", notifier.name, incident.id, incident.leader.name, state
                    )
            return reply
        retry_at = math.ceil(now + reply.retry_after) if reply.retry_after and reply.status == "failed" else 0
        save(
            [
                each.revised(status=reply.status, failures=each.failures + 1, error=reply.error, retry_at=retry_at)
                for each in (news.get(incident.id) or last[incident.id] for incident in batch)
            ]
        )
        advice = (
            "It will be tried again." if reply.status == "failed" else "Mend its settings and run `vloop test-page`."
        )
        log.warning("The notifier %s failed: %s. %s", notifier.name, reply.error, advice)
        return reply


def _action(incident: Incident) -> Action:
    return "trigger" if incident.open else "resolve"


def _told(notifier: Notifier, incident: Incident, last: Notification | None) -> bool:
    """Whether nothing is owed: the service has the news, or has refused it under the present settings."""
    if last is None or last.action != _action(incident):
        return False
    return last.status == "sent" or (
        last.status == "refused" and last.target == notifier.target and not notifier.repeats
    )


def _due(notifier: Notifier, incidents: Sequence[Incident], last: dict[str, Notification]) -> list[Incident]:
    """Most urgent first. What keeps failing goes last, so that it cannot block the rest."""

    def concerns(incident: Incident) -> bool:
        # An incident that was over before anyone could be told wakes no one.
        wanted = incident.open and notifier.options.wants(incident.leader.loop, incident.leader.severity)
        return wanted or incident.id in last

    def order(incident: Incident) -> tuple[int, bool, bool]:
        failures = last[incident.id].failures if incident.id in last else 0
        return failures, not incident.open, incident.leader.severity != "page"

    owed = (each for each in incidents if notifier.repeats or not _told(notifier, each, last.get(each.id)))
    return sorted(filter(concerns, owed), key=order)
