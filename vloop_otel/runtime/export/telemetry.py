"""Where one configuration sends things: events to the journal, spans to a tracer, counts to metrics."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from opentelemetry import trace

from vloop_otel.model.dimensions import ENVIRONMENT_KEY
from vloop_otel.model.events import Event
from vloop_otel.model.pricing import Rates, is_priceable
from vloop_otel.runtime.export import providers
from vloop_otel.runtime.export.metrics import Metrics, metrics_for
from vloop_otel.runtime.faults import contain, contained
from vloop_otel.runtime.privacy import Privacy, clean_name

if TYPE_CHECKING:
    from vloop_otel.runtime.shipping.delivery import Delivery

_RELEASE_DATE = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")


class Listener(NamedTuple):
    record: Callable[[Event], None]
    stuck: Callable[[str], None]  # takes the run's id


listeners: list[Listener] = []  # open `testing.capture()` blocks; while there is one, the journal gets nothing


@dataclass(slots=True, kw_only=True)
class Telemetry:
    service: str = ""
    environment: str = ""
    environment_given: bool = False  # by our own setting, which a tracer provider's resource does not replace
    delivery: "Delivery | None" = None
    misconfigured: bool = False  # wrong variables keep events from where they were meant to go
    now: Callable[[], int] = time.time_ns  # nanoseconds since the epoch
    privacy: Privacy = field(default_factory=Privacy)
    prices: Mapping[str, Rates] = field(default_factory=dict)
    # Until these are set, each run looks whether the program has installed global providers by now.
    tracer: trace.Tracer | None = None
    metrics: list[Metrics] | None = None

    def find_providers(self) -> None:
        with contained("the global OpenTelemetry providers could not be used"):
            if self.tracer is None and (tracers := providers.global_tracers()):
                self.trace_with(tracers)
            if self.metrics is None and (meters := providers.global_meters()):
                self.metrics = [metrics_for(meters)]

    def trace_with(self, provider: trace.TracerProvider) -> None:
        if not self.environment_given:
            resource = getattr(getattr(provider, "resource", None), "attributes", None)
            self.environment = environment_of(resource) or self.environment
        if hasattr(provider, "add_span_processor"):
            from vloop_otel.runtime.export import llm_spans  # needs the SDK, which such a provider has loaded

            llm_spans.watch(provider)
        self.tracer = provider.get_tracer("vloop_otel")

    def price(self, event: Event, declared_model: str) -> None:
        """Apply the user's own prices. A response names a dated release where the user names the model."""
        if self.prices and "model" in event and is_priceable(event):
            model = event["model"]
            rates = self.prices.get(model) or self.prices.get(_RELEASE_DATE.sub("", model))
            if rates := rates or self.prices.get(declared_model):
                rates.apply(event)

    def record(self, event: Event, counted: Event | None = None) -> None:
        """Send an event to the journal and the metrics, which get `counted` instead where they need more."""
        if listeners:
            for listener in tuple(listeners):
                listener.record(event)
        elif self.delivery is not None:
            self.delivery.record(event)
        for each in self.metrics or ():
            each.take(counted or event)


def reading(clock: Callable[[], float]) -> Callable[[], int]:
    """The user's clock, in nanoseconds. Raises now if it gives no time; a later failure is contained."""
    _nanoseconds(clock())

    def now() -> int:
        try:
            return _nanoseconds(clock())
        except Exception as error:
            contain("the clock callback failed", error, "The system's clock was used instead.")
            return time.time_ns()

    return now


def _nanoseconds(seconds: float) -> int:
    if not 0 <= seconds < 9e9:
        raise ValueError(f"{seconds!r} is not a time in seconds since 1970")
    return round(seconds * 1e6) * 1000  # a float of this size holds no more than microseconds


def environment_of(resource: object) -> str:
    """What a resource's attributes say, under the conventions' name or their older one."""
    if not isinstance(resource, Mapping):
        return ""
    return clean_name(resource.get(ENVIRONMENT_KEY) or resource.get("deployment.environment") or "").strip()


def silent() -> Telemetry:
    return Telemetry(tracer=trace.NoOpTracer(), metrics=[])
