"""Turns events into the catalog's metrics, for an OpenTelemetry meter or a prometheus-client registry."""

import _thread
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider, Observation

from vloop_otel.model import pricing
from vloop_otel.model.catalog import metrics as catalog
from vloop_otel.model.catalog.metrics import Metric
from vloop_otel.model.events import OUTCOMES, Event
from vloop_otel.model.interrupts import suppress
from vloop_otel.model.threads import real_lock
from vloop_otel.runtime.faults import contain, contained

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

MOST_LOOPS = 100
MOST_STAGES = 200  # pairs of loop and stage, and as many of loop and model
OVERFLOW = "_other"
_BATCH = 512  # events that wait for a meter before a thread takes them in
_MOST_WAITING = 16_384
_PAUSE_S = 0.2

Labels = tuple[str, ...]


class Metrics(ABC):
    def __init__(self) -> None:
        self._loops: set[str] = set()
        self._stages: set[tuple[str, str]] = set()
        self._models: set[tuple[str, str]] = set()

    @abstractmethod
    def add(self, metric: Metric, labels: Labels, amount: float = 1) -> None: ...

    @abstractmethod
    def observe(self, metric: Metric, labels: Labels, value: float) -> None: ...

    def take(self, event: Event) -> None:
        """Count an event, at the latest when the metrics are next read. An end has the run's last `attempt` here."""
        self._count(event)
        self._price(event)

    def stuck(self, loop: str) -> None:
        self.add(catalog.STUCK_RUNS, (self._loop(loop),))

    def _count(self, event: Event) -> None:
        try:
            if "loop" not in event:
                return
            loop, phase = self._loop(event["loop"]), _phase(event)
            if "outcome" in event:
                self.add(catalog.RUNS, (loop, event["outcome"]))
                if event["outcome"] != "paused":  # its attempts are counted when it ends for good
                    self.observe(catalog.RUN_ATTEMPTS, (loop,), event["attempt"])
            elif event["kind"] == "check":
                self.add(catalog.VERDICTS, (loop, _bounded(self._stages, loop, event["stage"]), event["verdict"]))
            if "duration_s" in event:
                self.observe(catalog.PHASE_DURATION, (loop, phase), event["duration_s"])
            if "input_tokens" in event:
                self.add(catalog.TOKENS, (loop, phase, "input"), event["input_tokens"])
            if "output_tokens" in event:
                self.add(catalog.TOKENS, (loop, phase, "output"), event["output_tokens"])
            if "usd" in event:
                self.spent(event, event["usd"])
        except Exception as error:
            contain("a metric could not be updated", error)

    def _price(self, event: Event) -> None:
        if pricing.is_priceable(event):
            with contained("a metric could not be updated"):
                _prices.add(self, event)

    def spent(self, event: Event, usd: float) -> None:
        loop = self._loop(event["loop"])
        self.add(catalog.COST, (loop, _phase(event)), usd)
        if "model" in event:
            self.add(catalog.MODEL_COST, (loop, _bounded(self._models, loop, event["model"])), usd)

    def _loop(self, name: str) -> str:
        if name not in self._loops:
            if len(self._loops) >= MOST_LOOPS:
                return OVERFLOW
            self._loops.add(name)
            # Prometheus sees no increase in a series that is born at one.
            self.add(catalog.STUCK_RUNS, (name,), 0)
            for outcome in OUTCOMES:
                if outcome != "abandoned":
                    self.add(catalog.RUNS, (name, outcome), 0)
        return name


def _bounded(known: set[tuple[str, str]], loop: str, name: str) -> str:
    if (loop, name) not in known:
        if len(known) >= MOST_STAGES:
            return OVERFLOW
        known.add((loop, name))
    return name


def _phase(event: Event) -> str:
    return "verify" if "stage" in event else "generate"


class MeterMetrics(Metrics):
    """Keeps the SDK, which takes 10 µs for each update, off the calling thread.

    Counters are sums of our own that it reads when it collects. Events wait in a queue, which each collection
    empties first, and a thread whenever it grows long.
    """

    def __init__(self, provider: MeterProvider) -> None:
        super().__init__()
        meter = provider.get_meter("vloop_otel")
        self.reset_locks()
        self._sums: dict[str, dict[Labels, float]] = {}
        self._waiting: deque[Event] = deque()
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
        self._adding, self._draining = real_lock(), real_lock()
        self._helped = False  # by a thread, which lives as long as events keep coming

    def add(self, metric: Metric, labels: Labels, amount: float = 1) -> None:
        sums = self._sums[metric.name]
        with self._adding:
            sums[labels] = sums.get(labels, 0) + amount

    def observe(self, metric: Metric, labels: Labels, value: float) -> None:
        self._histograms[metric.name].record(value, dict(zip(metric.labels, labels, strict=True)))

    def take(self, event: Event) -> None:
        if "usd" not in event and ("input_tokens" in event or "output_tokens" in event or "billing" in event):
            _prices.load()  # now, since the list cannot be loaded once the interpreter is exiting
        self._waiting.append(event)
        if (waiting := len(self._waiting)) < _BATCH:
            return
        if not self._helped:
            self._helped = True
            with suppress(RuntimeError):  # a `threading.Thread` breaks if an interrupt lands in its `start`
                _thread.start_new_thread(self._help, ())
        elif waiting >= _MOST_WAITING:  # it cannot keep up, or could not start
            self._drain()

    def _help(self) -> None:
        while self._drain():
            time.sleep(_PAUSE_S)
        self._helped = False

    def _drain(self) -> bool:
        """Count the events that wait. False if there were none."""
        with self._draining, suppress(IndexError):  # a finalizer or another greenlet may drain the rest
            waiting = len(self._waiting)
            for _ in range(waiting):
                super().take(self._waiting.popleft())
        return waiting > 0

    def _read(self, metric: Metric, _: CallbackOptions) -> Iterable[Observation]:
        self._drain()
        if metric in (catalog.COST, catalog.MODEL_COST):
            _prices.wait(5)  # the collection at exit is a short program's only one
        sums = self._sums[metric.name].copy()
        return [Observation(total, dict(zip(metric.labels, labels, strict=True))) for labels, total in sums.items()]


class RegistryMetrics(Metrics):
    """Plain instruments, which is all that prometheus-client's multiprocess mode needs."""

    def __init__(self, registry: "CollectorRegistry") -> None:
        from prometheus_client import Counter, Histogram

        super().__init__()
        self._series: dict[tuple[str, Labels], Any] = {}
        self._families: dict[str, Counter | Histogram] = {
            metric.name: Histogram(
                metric.name, metric.description, metric.labels, buckets=metric.buckets, registry=registry
            )
            if metric.type == "histogram"
            else Counter(metric.name, metric.description, metric.labels, registry=registry)
            for metric in catalog.APPLICATION_METRICS
        }

    def add(self, metric: Metric, labels: Labels, amount: float = 1) -> None:
        self._bound(metric.name, labels).inc(amount)

    def observe(self, metric: Metric, labels: Labels, value: float) -> None:
        self._bound(metric.name, labels).observe(value)

    def _bound(self, name: str, labels: Labels) -> Any:
        if (series := self._series.get((name, labels))) is None:
            series = self._series[name, labels] = self._families[name].labels(*labels)
        return series


class _ListPrices:
    """Adds list prices to the cost metric. The table is slow to load, so a thread loads it while the first wait."""

    def __init__(self) -> None:
        self._loader: threading.Thread | None = None
        self._loaded = False
        self._waiting: deque[tuple[Metrics, Event]] = deque()

    def add(self, metrics: Metrics, event: Event) -> None:
        self._waiting.append((metrics, event))
        if self._loaded:
            self._count()
        else:
            self.load()

    def load(self) -> None:
        if self._loader is None:
            # No daemon, so that a worker process that is about to end waits for its prices.
            loader = threading.Thread(target=self._count, name="vloop-prices", daemon=False)
            with contained("a metric could not be updated"):
                loader.start()
                self._loader = loader

    def wait(self, timeout: float) -> None:
        if self._loader is not None:
            self._loader.join(min(timeout, threading.TIMEOUT_MAX))

    def _count(self) -> None:
        if not self._loaded:
            with contained("a metric could not be updated"):
                pricing.load_list()
            self._loaded = True
        with suppress(IndexError):  # another thread took the last
            while self._waiting:
                metrics, event = self._waiting.popleft()
                if (usd := pricing.list_price(event)) is not None:
                    metrics.spent(event, usd)


_prices = _ListPrices()
# An instrument can be registered only once, so a second configure() finds the first one's.
_known: WeakKeyDictionary[Any, Metrics] = WeakKeyDictionary()


def metrics_for(target: "MeterProvider | CollectorRegistry") -> Metrics:
    if target not in _known:
        _known[target] = MeterMetrics(target) if hasattr(target, "get_meter") else RegistryMetrics(target)  # type: ignore[arg-type]
    return _known[target]


def wait_for_prices(timeout: float) -> None:
    _prices.wait(timeout)


def _after_fork() -> None:
    global _prices
    _prices = _ListPrices()
    for metrics in _known.values():
        if isinstance(metrics, MeterMetrics):
            metrics.reset_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
