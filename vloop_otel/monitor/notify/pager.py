"""Works out which notifications are due, and sends them."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.incident import Incident, group_incidents, read_incidents
from vloop_otel.monitor.alerts.lease import Held, lease
from vloop_otel.monitor.alerts.notifications import (
    LATE_S,
    Action,
    Notification,
    read_notifications,
    write_notifications,
)
from vloop_otel.monitor.notify.notifier import Notifier, Reply
from vloop_otel.monitor.settings.notifiers import takers
from vloop_otel.monitor.store import Store

log = logging.getLogger("vloop_otel")

BACKOFF_S = (0.5, 2.0)  # within a round; after that, each round tries again
LONGEST_WAIT_S = 5  # a longer Retry-After is left to a later round
BUDGET_S = 20  # for one notifier in one round, so that `vloop check` ends and a new page can pass a flood of tickets

Latest = Mapping[str, Notification]  # one notifier's latest notification of each incident
Save = Callable[[list[Notification]], None]


class Pager:
    def __init__(self, notifiers: Sequence[Notifier], sleep: Callable[[float], object] | None = None) -> None:
        self.notifiers = notifiers
        self.counts = Counter({(each.name, result): 0 for each in notifiers for result in ("sent", "failed")})
        self.stopping = threading.Event()
        self._sleep = sleep or self.stopping.wait
        self._threads = {each: ThreadPoolExecutor(1, "vloop-notify") for each in notifiers}
        self._jobs: list[Future[None]] = []

    def start(self, job: Callable[[Notifier], None]) -> None:
        """Run `job` for each notifier in that notifier's own thread, so that a slow one delays nothing else."""
        self._jobs = [each for each in self._jobs if not each.cancel()]  # replaces those that have not begun
        self._jobs += [thread.submit(job, notifier) for notifier, thread in self._threads.items()]

    def collect(self, *, block: bool) -> BaseException | None:
        """The first error among the jobs that have ended since the last call."""
        done, running = wait(self._jobs, None if block else 0)
        self._jobs = list(running)
        return next(filter(None, (job.exception() for job in done)), None)

    @contextmanager
    def catching_missed(self, store: Store, now: float) -> Iterator[None]:
        """Around an evaluation: queue the incidents that it finds already over, unless they are a loop's history."""
        previous = state.last_evaluated(store) if self.notifiers else None
        if previous is None:
            yield
            return
        known = {alert.incident for alert in state.history(store, now - LATE_S)}
        watched = state.environment_statuses(store)
        yield
        queued = []
        new = [alert for alert in state.history(store, now - LATE_S) if alert.incident not in known]
        for incident in group_incidents(state.with_silences(store, new, now)):
            leader, end = incident.leader, incident.resolved_at
            # The monitor's own outage is left to `Outage`.
            if not end or not leader.loop or _ended_quietly(incident, now):
                continue
            if end > previous or (leader.loop, leader.environment) in watched:
                queued += [
                    Notification(incident.id, name).revised(status="queued", tried_at=int(now))
                    for name in self._takers(incident)
                ]
        write_notifications(store, queued)

    def notify(self, notifier: Notifier, store: Store, directory: Path, clock: Callable[[], float]) -> None:
        """Bring a notifier up to date with the stored alerts. Its lease keeps other monitors from doing the same."""

        def read() -> tuple[list[Incident], Latest]:
            last = {
                each.incident: each for each in read_notifications(store, clock()) if each.notifier == notifier.name
            }
            return read_incidents(store, last, clock()), last

        if self._due(notifier, *read(), clock()):  # most rounds have nothing to send, and need no lease
            with lease(store, directory, notifier.lease, self.stopping) as held:
                if held:
                    self.deliver(notifier, *read(), partial(write_notifications, store), clock(), held)

    def deliver(
        self,
        notifier: Notifier,
        incidents: Sequence[Incident],
        last: Latest,
        save: Save,
        now: float,
        held: Held = lambda: True,
    ) -> None:
        """Send what is due, until something fails or the time for one round is up."""
        due, deadline = self._due(notifier, incidents, last, now), time.monotonic() + BUDGET_S
        for at in range(0, len(due), notifier.batch):
            if at and notifier.gap_s:
                self._sleep(notifier.gap_s)
            if time.monotonic() > deadline or self.stopping.is_set() or not held():
                return
            if self._send_and_record(notifier, due[at : at + notifier.batch], last, save, now).status == "failed":
                return

    def send(self, notifier: Notifier, incidents: Sequence[Incident], now: float) -> Reply:
        """One message, tried again a few times if the service is busy or down."""
        messages = [notifier.message(incident, now) for incident in incidents]
        for backoff in (*BACKOFF_S, None):
            reply = notifier.post(messages if notifier.batch > 1 else messages[0])
            self.counts[notifier.name, "sent" if reply.status == "sent" else "failed"] += 1
            if backoff is None or not reply.transient or reply.retry_after > LONGEST_WAIT_S:
                break
            self._sleep(max(backoff, reply.retry_after))
            if self.stopping.is_set():
                break
        return reply

    def _takers(self, incident: Incident) -> list[str]:
        leader, options = incident.leader, {each.name: each.options for each in self.notifiers}
        return takers(options, leader.loop, leader.environment, leader.severity)

    def _due(self, notifier: Notifier, incidents: Sequence[Incident], last: Latest, now: float) -> list[Incident]:
        """Most urgent first. What keeps failing goes last, so that it cannot block the rest."""

        def order(incident: Incident) -> tuple[int, bool, bool]:
            failures = last[incident.id].failures if incident.id in last else 0
            return failures, not incident.open, incident.leader.severity != "page"

        if any(each.retry_at > now for each in last.values()):
            return []
        own = (each for each in incidents if each.id in last or (each.triggers and notifier.name in self._takers(each)))
        due = []
        for incident in sorted(own, key=order):
            if _withheld(notifier, incident, last.get(incident.id), now):
                continue
            message = replace(incident, late=_is_late(notifier, incident, last.get(incident.id), now))
            if notifier.repeats or not _up_to_date(notifier, message, last.get(incident.id)):
                due += [message, incident] if message.late and not notifier.hold_s else [message]
        return due

    def _send_and_record(self, to: Notifier, batch: list[Incident], last: Latest, save: Save, now: float) -> Reply:
        # Saved before sending: after a crash in between, the incident may be open there and must still be resolved.
        changed = [incident for incident in batch if not _up_to_date(to, incident, last.get(incident.id))]
        news = {
            incident.id: last.get(incident.id, Notification(incident.id, to.name)).revised(
                action=_action(incident), status="sending", target=to.target, tried_at=int(now)
            )
            for incident in changed
        }
        save(list(news.values()))
        reply = self.send(to, batch, now)
        if reply.status == "sent":
            held = {incident.id for incident in changed if incident.late and to.hold_s}
            done = (
                each.revised(status="held" if key in held else "sent", failures=0, error="")
                for key, each in news.items()
            )
            save(list(done))
            for incident in changed:
                said = "firing" if incident.triggers else "silenced" if incident.open else "resolved"
                log.info("Notified %s that incident %s (%s) is %s.", to.name, incident.id, incident.leader.name, said)
            return reply
        retry_at = math.ceil(now + reply.retry_after) if reply.retry_after and reply.status == "failed" else 0
        failed = {"status": reply.status, "error": reply.error, "tried_at": int(now), "retry_at": retry_at}
        save(
            [
                each.revised(**failed, failures=each.failures + 1)
                for each in (news.get(incident.id) or last[incident.id] for incident in batch)
            ]
        )
        advice = (
            "It will be tried again." if reply.status == "failed" else "Fix its settings and run `vloop test-page`."
        )
        log.warning("The notifier %s failed: %s. %s", to.name, reply.error, advice)
        return reply


def _action(incident: Incident) -> Action:
    return "trigger" if incident.triggers else "resolve"


def _up_to_date(notifier: Notifier, incident: Incident, last: Notification | None) -> bool:
    """Whether the service has the incident's state, or has refused it under the present settings."""
    if last is None or last.action != _action(incident):
        return False
    if incident.open and incident.triggers and last.tried_at < int(incident.unsilenced_at):
        return False  # it has outlasted a silence
    return last.status in ("sent", "held") or (
        last.status == "refused" and last.target == notifier.target and not notifier.repeats
    )


def _withheld(notifier: Notifier, incident: Incident, last: Notification | None, now: float) -> bool:
    """Whether a silence leaves nothing to say. Whoever was told of an incident still hears of its end.

    A service that repeats an alert would go on reminding people, so there a silence takes the alert back.
    """
    if incident.open:
        return bool(incident.silence) and not notifier.repeats
    unheard = last is not None and last.action == "trigger" and last.status == "queued"
    return unheard and _ended_quietly(incident, now)


def _ended_quietly(incident: Incident, now: float) -> bool:
    """Whether an incident that is over ended under a silence, or would be under one now."""
    return bool(incident.silence_at(incident.resolved_at or now) or incident.leader.silence_at(now))


def _is_late(notifier: Notifier, incident: Incident, last: Notification | None, now: float) -> bool:
    """Whether an incident is over, but the service has yet to hear of it, or to act on what it heard."""
    if incident.resolved_at is None or last is None or last.action != "trigger":
        return False
    if last.status == "held":
        return last.tried_at <= now < last.tried_at + notifier.hold_s
    unsent = last.status == "queued" or (last.status == "failed" and now < incident.resolved_at + LATE_S)
    return unsent and not _ended_quietly(incident, now)
