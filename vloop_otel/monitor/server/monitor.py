"""One round of the monitor: take in, count, evaluate, notify, expire. `vloop check` runs one; `vloop serve` many."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vloop_otel.model.errors import InputError, StoreError, StoreUnavailableError
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.lease import EVALUATION, lease
from vloop_otel.monitor.alerts.state import evaluation_times
from vloop_otel.monitor.detect.evaluate import evaluate
from vloop_otel.monitor.ingest import watermark
from vloop_otel.monitor.ingest.inbox import take_inbox
from vloop_otel.monitor.ingest.journal import take_journal
from vloop_otel.monitor.notify.notifier import Notifier
from vloop_otel.monitor.notify.outage import Outage
from vloop_otel.monitor.notify.pager import Pager
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store import Store, open_store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.engine import DiskFullError, StoreDamagedError
from vloop_otel.monitor.store.migrate import migrate
from vloop_otel.monitor.store.remote import open_remote
from vloop_otel.monitor.store.retention import expire

log = logging.getLogger("vloop_otel")

INTERVAL_S = 60.0
RECONNECT_S = 5.0
_CAUSES: dict[type[Exception], str] = {
    StoreUnavailableError: "The store cannot be reached.",
    DiskFullError: "The store's disk is full.",
    StoreDamagedError: "The store is damaged. Run `vloop rebuild`.",
}


class Monitor:
    def __init__(
        self,
        settings: Settings,
        pager: Pager,
        directory: Path,
        url: str | None = None,
        *,
        share: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.settings, self.pager, self.clock = settings, pager, clock
        # A server's schema is brought up to date by the first round that reaches it, so it may be down now.
        self.store: Store = open_remote(url) if url else open_store(directory, share=share)
        self.ready = not url
        self.evaluated = threading.Event()  # the first round has got as far as it can before notifying
        self.updates = 0  # grows whenever this process may have changed a stored figure
        self.evaluating = False  # a round is under way, and readers should leave it room
        self.failures = 0  # rounds in which a step failed
        self.error: Exception | None = None  # why the latest round could not evaluate
        self.duration_s: float | None = None
        self.directory = directory
        self._outage = Outage(directory, pager)
        self._serving = share
        self._watermark: watermark.Watermark | None = None
        self._counting = threading.Lock()
        self._faults: dict[str, str] = {}
        self._firing: dict[str, Alert] = {}

    def catch_up(self, *, advance: bool = False) -> watermark.Watermark:
        """Count what has arrived. With `advance`, as in each round, move the watermark first."""
        with self._counting:
            if not self.ready:
                migrate(self.store)
                self.ready = True
            abandon_after = self.settings.abandon_after_s
            if advance or self._watermark is None:
                rounds, starting = evaluation_times(self.store), self._serving and self._watermark is None
                self._watermark = watermark.advance(self.store, self.clock(), abandon_after, rounds, starting=starting)
            with self._contained("take in the journal"):  # what arrives over OTLP is still worth evaluating
                take_journal(self.store, self.directory)
            with self._contained("take in the Collector's feed"):
                take_inbox(self.store, self.clock)
            self.updates += refresh(self.store, self._watermark.complete_until, abandon_after=abandon_after)
            return self._watermark

    def round(self, *, wait: bool = True) -> None:
        """Raises if alerts could not be evaluated, or notifications recorded.

        Without `wait` the notifiers go on in the background, and an error of theirs fails the next round.
        """
        began, self.evaluating = time.monotonic(), True
        try:
            self._evaluate_and_notify()
        except Exception as error:
            self._start_notifiers(error)
            raise
        finally:
            self.evaluating = False
            self.failures += bool(self.error or self._faults)
            self.updates += 1
            self.duration_s = time.monotonic() - began
            self.evaluated.set()
            failure = self.pager.collect(block=True) if wait else None
        if failure:
            raise failure

    def run(self, interval_s: float = INTERVAL_S) -> None:
        """Rounds until `stop`, whatever fails."""
        logged = None
        while not self.pager.stopping.is_set():
            began, pause = time.monotonic(), interval_s
            try:
                self.round(wait=False)
            except Exception as error:
                if isinstance(error, StoreUnavailableError):
                    pause = min(pause, RECONNECT_S)
                if logged is not type(error):
                    log.error("Alerts cannot be evaluated: %s", error, exc_info=not _expected(error))
                logged = type(error)
            else:
                if logged:
                    log.info("Alerts are being evaluated again.")
                logged = None
            self.pager.stopping.wait(max(began + pause - time.monotonic(), pause / 10))
        self.pager.collect(block=True)

    def stop(self) -> None:
        self.pager.stopping.set()

    def _evaluate_and_notify(self) -> None:
        failure = self.pager.collect(block=False)
        settled = self.catch_up(advance=True).settled
        with lease(self.store, self.directory, EVALUATION, self.pager.stopping) as held:
            if held:
                now = self.clock()
                with self.pager.catching_missed(self.store, now):
                    self._log_changes(evaluate(self.store, self.settings.alerts_for, now, judge_silence=settled))
            else:
                log.info("Another monitor is evaluating this store, so this round was left to it.")
            if failure:
                raise failure
            self._start_notifiers(None)
            self.evaluated.set()
            if held:
                with self._contained("apply retention"):
                    keep = self.settings.retention
                    expire(self.store, self.clock(), events_days=keep.events_days, rollups_days=keep.rollups_days)

    def _log_changes(self, alerts: list[Alert]) -> None:
        before, self._firing = self._firing, {alert.id: alert for alert in alerts if alert.firing}
        for alert in (before | self._firing).values():
            if alert.id not in before:
                log.info("%s fires (%s). %s", alert.name, alert.severity, alert.summary)
            elif alert.id not in self._firing:
                log.info("%s has resolved. %s", alert.name, alert.summary)

    def _start_notifiers(self, error: Exception | None) -> None:
        self.error = error
        reachable = self.ready and not isinstance(error, StoreUnavailableError)

        def job(notifier: Notifier) -> None:
            self._outage.notify(notifier, self.clock())
            if reachable:
                self.pager.notify(notifier, self.store, self.directory, self.clock)

        if self.pager.notifiers:
            enabled = "MonitorDown" not in self.settings.alerts.disabled
            self._outage.note(self.clock(), _cause(error) if error and enabled else None)
            self.pager.start(job)

    @contextmanager
    def _contained(self, step: str) -> Iterator[None]:
        """For a step that evaluation can do without. A fault is logged when it begins or changes."""
        try:
            yield
        except StoreUnavailableError:
            raise
        except Exception as error:
            if self._faults.get(step) != str(error):
                log.error("Cannot %s: %s", step, error, exc_info=not _expected(error))
            self._faults[step] = str(error)
        else:
            self._faults.pop(step, None)


def _expected(error: Exception) -> bool:
    return isinstance(error, InputError | StoreError | OSError)


def _cause(error: Exception) -> str:
    """For a page. The error's own words stay in the log, since a driver's may hold an address or a query."""
    return _CAUSES.get(type(error), f"Evaluation fails with {type(error).__name__}. The monitor's log has the details.")
