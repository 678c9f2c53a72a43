"""The thread that ships the journal: when it tries, and how long others wait for it."""

import random
import time
from pathlib import Path
from typing import Final

from opentelemetry import context

from vloop_otel.journal.files import ReportFault
from vloop_otel.journal.reader import Drain
from vloop_otel.journal.writer import Writer
from vloop_otel.model.events import Event
from vloop_otel.model.pricing import is_priceable, price
from vloop_otel.model.threads import SimpleQueue, receive, start_real_thread
from vloop_otel.otlp.destination import Destination
from vloop_otel.runtime.shipping.batch import HeldError, Sender
from vloop_otel.runtime.shipping.reply import Answer

INTERVAL_S: Final = 1.0
EXIT_WAIT_S: Final = 1.5  # without an acknowledgement
_EXIT_LIMIT_S: Final = 30.0  # while a backlog is being acknowledged
_ADOPT_EVERY_S: Final = 2.0
_MAX_BACKOFF_S: Final = 10.0
_MAX_RETRY_AFTER_S: Final = 600.0
_HURRIED_RETRY_S: Final = 0.25
_BATCH_BYTES: Final = 2**20  # about twice that on the wire, where gRPC allows 4 MiB


class _Waiter:
    """A caller of `flush` or `close`. Queues are used both ways, since only they are safe in a signal handler."""

    def __init__(self, deadline: float, leaving: bool) -> None:
        self.deadline = deadline
        self.leaving = leaving
        self.result: SimpleQueue[bool] = SimpleQueue()


class Shipper:
    def __init__(self, folder: Path, destination: Destination, writer: Writer, report: ReportFault) -> None:
        self._folder = folder
        self._destination = destination
        self._writer = writer
        self._report = report
        self._sender = Sender(folder, destination, writer, report)
        self._tickets = [True]
        self._requests: SimpleQueue[_Waiter | None] = SimpleQueue()
        self._waiters: list[_Waiter] = []
        self._jitter = random.Random()  # the user's seeded sequence must not move
        self._stopped = False
        self._has_prices = False
        self._worth_waiting_until = 0.0
        self._adopt_at = 0.0
        self._not_before = 0.0  # the backend's Retry-After, which even a flush obeys
        self._backoff = 0.0

    def start(self) -> None:
        """Calling it again, after an interrupt or from two threads at once, is harmless."""
        start_real_thread(self._run)

    def flush(self, timeout: float) -> bool:
        waiter = _Waiter(time.monotonic() + timeout, leaving=False)
        self._requests.put(waiter)
        return bool(receive(waiter.result, timeout))

    def close(self) -> None:
        """Ship what is left, for as long as the backend keeps acknowledging it."""
        began = time.monotonic()
        waiter = _Waiter(began + EXIT_WAIT_S, leaving=True)
        try:
            self._requests.put(waiter)
            while not self._stopped and time.monotonic() < waiter.deadline and receive(waiter.result, 0.05) is None:
                waiter.deadline = min(max(self._worth_waiting_until, began + EXIT_WAIT_S), began + _EXIT_LIMIT_S)
        finally:
            self._stopped = True
            self._requests.put(None)

    def _run(self) -> None:
        try:
            self._tickets.pop()  # atomic, so only one thread goes on
        except IndexError:
            return
        # An instrumented HTTP or gRPC client must not trace our own traffic.
        context.attach(context.set_value("suppress_instrumentation", True))
        pause = INTERVAL_S
        while True:
            while waiter := receive(self._requests, pause, yielding=False):
                self._waiters.append(waiter)
                pause = 0
            if self._stopped:
                return
            if time.monotonic() >= self._not_before:
                self._ship()
            next_try = max(self._not_before, time.monotonic())
            self._answer([waiter for waiter in self._waiters if waiter.deadline <= next_try], False)
            usual = max(self._backoff * self._jitter.uniform(0.5, 1.0), INTERVAL_S)
            pause = max(self._not_before - time.monotonic(), _HURRIED_RETRY_S if self._waiters else usual)

    def _answer(self, waiters: list[_Waiter], shipped: bool) -> None:
        for waiter in waiters:
            self._waiters.remove(waiter)
            waiter.result.put(shipped)

    def _ship(self) -> None:
        adopting = bool(self._waiters) or time.monotonic() >= self._adopt_at
        self._backoff = min(max(self._backoff * 2, INTERVAL_S), _MAX_BACKOFF_S)
        try:
            drain = Drain(
                self._folder,
                "sent",
                self._deliver,
                batch_bytes=_BATCH_BYTES,
                destination=self._destination.tag,
                process=self._writer.process,
            ).run(own_only=not adopting)
        except HeldError as held:
            self._not_before = time.monotonic() + min(held.reply.retry_after, _MAX_RETRY_AFTER_S)
            if held.reply.answer is Answer.UNREACHABLE:
                self._answer([waiter for waiter in self._waiters if waiter.leaving], False)
        except Exception as error:
            self._report("shipping failed", error, f"Events wait in {self._folder}, and it is tried again.")
        else:
            self._backoff = 0.0
            if adopting:
                self._adopt_at = time.monotonic() + _ADOPT_EVERY_S
            for note in drain.notes:
                self._report("a part of the journal was left unshipped", None, f"{note}.")
            if drain.complete:
                self._answer(self._waiters[:], not drain.notes)

    def _deliver(self, events: list[Event]) -> bool:
        unpriced = [place for place, event in enumerate(events) if is_priceable(event)]
        sent, lost = 0, False
        if unpriced and not self._has_prices:
            # Loading the prices is slow. An exit waits for it only if the backend has just shown that it is up.
            if sent := unpriced[0]:
                lost = self._send(events[:sent])
            if time.monotonic() < self._worth_waiting_until:
                self._worth_waiting_until = time.monotonic() + _EXIT_LIMIT_S
            price(events[sent])
            self._has_prices = True
            self._worth_waiting_until = min(self._worth_waiting_until, time.monotonic() + EXIT_WAIT_S)
        for place in unpriced:
            price(events[place])
        return self._send(events[sent:]) or lost

    def _send(self, events: list[Event]) -> bool:
        lost = self._sender.deliver(events)
        self._worth_waiting_until = time.monotonic() + EXIT_WAIT_S
        return lost
