"""The thread that ships the journal: when it tries, and how long others wait for it."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Final

from vloop_otel.journal.reader import Drain
from vloop_otel.model.events import Event
from vloop_otel.model.pricing import is_priceable, price
from vloop_otel.otlp.destination import Destination
from vloop_otel.runtime.faults import contain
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
    def __init__(
        self, folder: Path, destination: Destination, process: Callable[[], str], record: Callable[[Event], None]
    ) -> None:
        self._folder = folder
        self._destination = destination
        self._process = process
        self._sender = Sender(folder, destination, record)
        self._requests: SimpleQueue[_Waiter | None] = SimpleQueue()
        self._waiters: list[_Waiter] = []
        self._jitter = random.Random()  # the user's seeded sequence must not move
        self._stopped = False
        self._has_prices = False
        self._worth_waiting_until = 0.0
        self._adopt_at = 0.0
        self._not_before = 0.0  # the backend's Retry-After, which even a flush obeys
        self._backoff = 0.0
        threading.Thread(target=self._run, name="vloop-shipper", daemon=True).start()

    def flush(self, timeout: float) -> bool:
        timeout = min(max(timeout, 0.0), threading.TIMEOUT_MAX)
        waiter = _Waiter(time.monotonic() + timeout, leaving=False)
        self._requests.put(waiter)
        try:
            return waiter.result.get(timeout=timeout)
        except Empty:
            return False

    def close(self) -> None:
        """Ship what is left, for as long as the backend keeps acknowledging it."""
        began = time.monotonic()
        waiter = _Waiter(began + EXIT_WAIT_S, leaving=True)
        self._requests.put(waiter)
        try:
            while time.monotonic() < waiter.deadline:
                with suppress(Empty):
                    waiter.result.get(timeout=0.05)
                    return
                waiter.deadline = min(max(self._worth_waiting_until, began + EXIT_WAIT_S), began + _EXIT_LIMIT_S)
        finally:
            self._stopped = True
            self._requests.put(None)

    def _run(self) -> None:
        pause = INTERVAL_S
        while True:
            self._listen(pause)
            if self._stopped:
                return
            shipped = time.monotonic() >= self._not_before and self._ship()
            next_try = max(self._not_before, time.monotonic())
            self._answer([waiter for waiter in self._waiters if shipped or waiter.deadline <= next_try], shipped)
            usual = max(self._backoff * self._jitter.uniform(0.5, 1.0), INTERVAL_S)
            pause = max(self._not_before - time.monotonic(), _HURRIED_RETRY_S if self._waiters else usual)

    def _listen(self, pause: float) -> None:
        with suppress(Empty):
            while True:
                if waiter := self._requests.get(timeout=pause):
                    self._waiters.append(waiter)
                pause = 0

    def _answer(self, waiters: list[_Waiter], shipped: bool) -> None:
        for waiter in waiters:
            self._waiters.remove(waiter)
            waiter.result.put(shipped)

    def _ship(self) -> bool:
        adopting = bool(self._waiters) or time.monotonic() >= self._adopt_at
        try:
            drain = Drain(
                self._folder,
                "sent",
                self._deliver,
                batch_bytes=_BATCH_BYTES,
                destination=self._destination.tag,
                process=self._process(),
            ).run(own_only=not adopting)
        except HeldError as held:
            self._hold(held)
        except Exception as error:
            contain("shipping failed", error, f"Events wait in {self._folder}, and it is tried again.")
        else:
            self._backoff = 0.0
            if adopting:
                self._adopt_at = time.monotonic() + _ADOPT_EVERY_S
            for note in drain.notes:
                contain("a part of the journal was left unshipped", None, f"{note}.")
            return drain.complete
        self._backoff = min(max(self._backoff * 2, INTERVAL_S), _MAX_BACKOFF_S)
        return False

    def _deliver(self, events: list[Event]) -> None:
        unpriced = [place for place, event in enumerate(events) if is_priceable(event)]
        sent = 0
        if unpriced and not self._has_prices:
            # Loading the prices is slow. An exit waits for it only if the backend has just shown that it is up.
            if sent := unpriced[0]:
                self._send(events[:sent])
            if time.monotonic() < self._worth_waiting_until:
                self._worth_waiting_until = time.monotonic() + _EXIT_LIMIT_S
            price(events[sent])
            self._has_prices = True
            self._worth_waiting_until = min(self._worth_waiting_until, time.monotonic() + EXIT_WAIT_S)
        for place in unpriced:
            price(events[place])
        self._send(events[sent:])

    def _send(self, events: list[Event]) -> None:
        self._sender.deliver(events)
        self._worth_waiting_until = time.monotonic() + EXIT_WAIT_S

    def _hold(self, held: HeldError) -> None:
        reply = held.reply
        if reply.retry_after > 0:
            self._not_before = time.monotonic() + min(reply.retry_after, _MAX_RETRY_AFTER_S)
        cause = {
            Answer.BUSY: "the backend asks to wait",
            Answer.UNREACHABLE: "the backend cannot be reached",
        }.get(reply.answer, "the backend does not take events")
        advice = f"{self._destination.shown}: {reply.detail}. Events wait in {self._folder} and are sent again."
        if reply.answer is Answer.DOUBTFUL:
            advice += " Check the endpoint and its token or headers."
        contain(cause, None, advice)
        if reply.answer is Answer.UNREACHABLE:
            self._answer([waiter for waiter in self._waiters if waiter.leaving], False)
