"""Turns events into the catalog's metrics, for an OpenTelemetry meter or a prometheus-client registry."""

import os
import threading
import time
from _thread import RLock
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakKeyDictionary, WeakSet

from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider, Observation

from vloop_otel.model import pricing
from vloop_otel.model.catalog import metrics as catalog
from vloop_otel.model.catalog.metrics import Metric
from vloop_otel.model.events import OUTCOMES, Event
from vloop_otel.model.interrupts import suppress
from vloop_otel.runtime.faults import contain

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

MOST_LOOPS = 100
MOST_STAGES = 200  # pairs of loop and stage
OVERFLOW = "_other"
_BATCH = 512  # events that wait for a meter before a thread takes them in
_MOST_WAITING = 16_384
_PAUSE_S = 0.2

Labels = tuple[str, ...]
Update = tuple[Any, ...]  # a function, then its arguments


class Backend(Protocol):
    def add(self, metric: Metric, labels: Labels, amount: float) -> None: ...

    def observe(self, metric: Metric, labels: Labels, value: float) -> None: ...

    def soon(self, update: Update) -> None:
        """Make an update, at the latest when the metrics are next read."""


class MeterBackend:
    """Keeps the SDK, which takes 10 µs for each update, off the calling thread.

    Counters are sums of our own that it reads when it collects. Updates wait in a queue, which each collection
    empties first, and a thread whenever it grows long.
    """

    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter("vloop_otel")
        self.reset_locks()
        self._sums: dict[str, dict[Labels, float]] = {}
        self._waiting: deque[Update] = deque()
        self._histograms: dict[str, Histogram] = {}
        for metric in catalog.APPLICATION_METRICS:
            name = catalog.otel_name(metric)
            if metric.type == "histogram":
                self._histograms[metric.name] = meter.create_histogram(
                    name, metric.unit, metric.description, explicit_bucket_boundaries_advisory=metric.buckets
                )
            else:
                self._sums[metric.name] = {}
                meter.create_observable_counter(name, [partial(self._read, metric)], metric.unit, metric.description)

    def reset_locks(self) -> None:
        # The interpreter's own locks: made before gevent patches `threading` or after, they never block a greenlet.
        self._adding, self._draining = RLock(), RLock()
        self._helped = False  # by a thread, which lives as long as updates keep coming

    def add(self, metric: Metric, labels: Labels, amount: float) -> None:
        sums = self._sums[metric.name]
        with self._adding:
            sums[labels] = sums.get(labels, 0) + amount

    def observe(self, metric: Metric, labels: Labels, value: float) -> None:
        self._histograms[metric.name].record(value, dict(zip(metric.labels, labels, strict=True)))

    def soon(self, update: Update) -> None:
        self._waiting.append(update)
        if (waiting := len(self._waiting)) < _BATCH:
            return
        if not self._helped:
            self._helped = True
            with suppress(RuntimeError):
                threading.Thread(target=self._help, name="vloop-metrics", daemon=True).start()
        elif waiting >= _MOST_WAITING:  # it cannot keep up, or could not start
            self._drain()

    def _help(self) -> None:
        while self._drain():
            time.sleep(_PAUSE_S)
        self._helped = False

    def _drain(self) -> bool:
        """Make the updates that wait. False if there were none."""
        with self._draining:
            waiting = len(self._waiting)
            for _ in range(waiting):
                if not self._waiting:  # a finalizer or a signal handler has drained the rest
                    break
                try:
                    function, *arguments = self._waiting.popleft()
                    function(*arguments)
                except Exception as error:
                    contain("a metric could not be updated", error)
        return waiting > 0

    def _read(self, metric: Metric, _: CallbackOptions) -> Iterable[Observation]:
        self._drain()
        if metric is catalog.COST:
            _prices.wait(5)  # the collection at exit is a short program's only one
        sums = self._sums[metric.name].copy()
        return [Observation(total, dict(zip(metric.labels, labels, strict=True))) for labels, total in sums.items()]


class RegistryBackend:
    """Plain instruments, which is all that prometheus-client's multiprocess mode needs."""

    def __init__(self, registry: "CollectorRegistry") -> None:
        from prometheus_client import Counter, Histogram

        self._series: dict[tuple[str, Labels], Any] = {}
        self._families: dict[str, Counter | Histogram] = {
            metric.name: Histogram(
                metric.name, metric.description, metric.labels, buckets=metric.buckets, registry=registry
            )
            if metric.type == "histogram"
            else Counter(metric.name, metric.description, metric.labels, registry=registry)
            for metric in catalog.APPLICATION_METRICS
        }

    def add(self, metric: Metric, labels: Labels, amount: float) -> None:
        self._bound(metric.name, labels).inc(amount)

    def observe(self, metric: Metric, labels: Labels, value: float) -> None:
        self._bound(metric.name, labels).observe(value)

    def soon(self, update: Update) -> None:
        update[0](*update[1:])

    def _bound(self, name: str, labels: Labels) -> Any:
        if (series := self._series.get((name, labels))) is None:
            series = self._series[name, labels] = self._families[name].labels(*labels)
        return series


class Metrics:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._loops: set[str] = set()
        self._stages: set[tuple[str, str]] = set()

    def take(self, event: Event) -> None:
        """Count an event. An end has the run's last `attempt` here. Never raises."""
        try:
            if "outcome" in event:
                self._backend.soon((Metrics._end, self, event["loop"], event["outcome"], event["attempt"]))
            elif "verdict" in event and "stage" in event:
                seconds = event.get("duration_s")
                self._backend.soon((Metrics._check, self, event["loop"], event["stage"], event["verdict"], seconds))
            elif "duration_s" in event:
                self._backend.soon((Metrics._step, self, event["loop"], "generate", event["duration_s"]))
            elif "loop" in event and event["loop"] not in self._loops:
                self._loop(event["loop"])
            if "input_tokens" in event or "output_tokens" in event or "usd" in event:
                self._spend(event)
        except Exception as error:
            contain("a metric could not be updated", error)

    def _end(self, loop: str, outcome: str, attempts: int) -> None:
        loop = self._loop(loop)
        self._backend.add(catalog.RUNS, (loop, outcome), 1)
        if outcome != "paused":  # its attempts are counted when it ends for good
            self._backend.observe(catalog.RUN_ATTEMPTS, (loop,), attempts)

    def _check(self, loop: str, stage: str, verdict: str, seconds: float | None) -> None:
        label = self._loop(loop)
        self._backend.add(catalog.VERDICTS, (label, self._stage(label, stage), verdict), 1)
        if seconds is not None:
            self._step(loop, "verify", seconds)

    def _step(self, loop: str, phase: str, seconds: float) -> None:
        self._backend.observe(catalog.PHASE_DURATION, (self._loop(loop), phase), seconds)

    def _spend(self, event: Event) -> None:
        backend = self._backend
        labels = (self._loop(event["loop"]), "verify" if "stage" in event else "generate")
        if "input_tokens" in event:
            backend.add(catalog.TOKENS, (*labels, "input"), event["input_tokens"])
        if "output_tokens" in event:
            backend.add(catalog.TOKENS, (*labels, "output"), event["output_tokens"])
        if "usd" in event:
            backend.add(catalog.COST, labels, event["usd"])
        elif "model" in event:
            _prices.add(backend, labels, event)

    def stuck(self, loop: str) -> None:
        self._backend.add(catalog.STUCK_RUNS, (self._loop(loop),), 1)

    def fault(self, cause: str) -> None:
        self._backend.add(catalog.FAULTS, (cause,), 1)

    def _loop(self, name: str) -> str:
        if name not in self._loops:
            if len(self._loops) >= MOST_LOOPS:
                return OVERFLOW
            self._loops.add(name)
            # Prometheus sees no increase in a series that is born at one.
            self._backend.add(catalog.STUCK_RUNS, (name,), 0)
            for outcome in OUTCOMES:
                if outcome != "abandoned":
                    self._backend.add(catalog.RUNS, (name, outcome), 0)
        return name

    def _stage(self, loop: str, name: str) -> str:
        if (loop, name) not in self._stages:
            if len(self._stages) >= MOST_STAGES:
                return OVERFLOW
            self._stages.add((loop, name))
        return name


class _ListPrices:
    """Adds list prices to the cost metric. The table is slow to load, so a thread loads it while the first wait."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._loader: threading.Thread | None = None
        self._waiting: list[tuple[Backend, Labels, Event]] | None = []

    def add(self, backend: Backend, labels: Labels, event: Event) -> None:
        with self._lock:
            if (waiting := self._waiting) is not None:
                waiting.append((backend, labels, event))
        if waiting is None:
            self._count(backend, labels, event)
        elif self._loader is None:
            # No daemon, so that a worker process that is about to end waits for its prices.
            loader = threading.Thread(target=self._load, args=(event,), name="vloop-prices", daemon=False)
            loader.start()
            self._loader = loader

    def wait(self, timeout: float) -> None:
        if self._loader is not None:
            self._loader.join(timeout)

    def _load(self, first: Event) -> None:
        pricing.list_price(first)
        with self._lock:
            waiting, self._waiting = self._waiting, None
        for entry in waiting or ():
            self._count(*entry)

    @staticmethod
    def _count(backend: Backend, labels: Labels, event: Event) -> None:
        if (usd := pricing.list_price(event)) is not None:
            backend.add(catalog.COST, labels, usd)


_prices = _ListPrices()
# An instrument can be registered only once, so a second configure() finds the first one's.
_known: WeakKeyDictionary[Any, Metrics] = WeakKeyDictionary()
_meters: WeakSet[MeterBackend] = WeakSet()


def for_provider(provider: MeterProvider) -> Metrics:
    if provider not in _known:
        _meters.add(backend := MeterBackend(provider))
        _known[provider] = Metrics(backend)
    return _known[provider]


def for_registry(registry: "CollectorRegistry") -> Metrics:
    if registry not in _known:
        _known[registry] = Metrics(RegistryBackend(registry))
    return _known[registry]


def wait_for_prices(timeout: float) -> None:
    _prices.wait(timeout)


def _after_fork() -> None:
    global _prices
    _prices = _ListPrices()
    for backend in _meters:
        backend.reset_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
