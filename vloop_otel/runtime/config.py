"""The process's configuration: from `configure()`, or from the environment when the first run starts."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from vloop_otel.model.catalog.metrics import FAULTS
from vloop_otel.model.interrupts import reraise_interrupt
from vloop_otel.model.pricing import Rates
from vloop_otel.model.threads import real_lock
from vloop_otel.runtime import faults
from vloop_otel.runtime.export import metrics, providers
from vloop_otel.runtime.export.telemetry import Telemetry, environment_of, reading, silent
from vloop_otel.runtime.options import check_amount, check_function, check_name
from vloop_otel.runtime.privacy import Content, Privacy, clean_name

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from vloop_otel.runtime.shipping.delivery import Delivery

DEFAULT_MAX_BYTES = 256 * 2**20

_active: Telemetry | None = None
_lock = real_lock()


def configure(
    *,
    directory: str | os.PathLike[str] | None = None,
    endpoint: str | None = None,
    service: str | None = None,
    environment: str | None = None,
    content: Content | None = None,
    redact: Callable[[str], str] | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    registry: "CollectorRegistry | None" = None,
    clock: Callable[[], float] | None = None,
    max_bytes: int | None = None,
    export: bool = False,
) -> None:
    """Start the journal, and shipping if there is an endpoint. A later call replaces an earlier one.

    Args:
        directory: Holds the journal. By default `VLOOP_DIR`, or `.vloop`.
        endpoint: An OTLP receiver's URL. By default `VLOOP_ENDPOINT`, or the standard `OTEL_*` variables.
        service: By default `OTEL_SERVICE_NAME`, or the program's name.
        environment: Such as `production`. By default `VLOOP_ENVIRONMENT`, or the resource's
            `deployment.environment.name`.
        content: How much text is recorded: `none`, `template`, `reason` (the default) or `full`. Also `VLOOP_CONTENT`.
        redact: Rewrites each text before it is recorded. The built-in scrubbing still follows.
        prices: By model, US dollars for a million `input`, `output`, `cached` and `cache_write` tokens.
        tracer_provider: By default the global one.
        meter_provider: By default the global one, unless `registry` is given.
        registry: A prometheus-client registry to put the metrics in.
        clock: Gives epoch seconds, for timestamps and durations in tests and simulations.
        max_bytes: The most that the journal may hold on disk. By default `VLOOP_JOURNAL_MAX_BYTES`, or 256 MiB.
        export: Where the program has no providers, install global ones that export by the `OTEL_*` variables.

    Raises:
        TypeError, ValueError: A setting is wrong. The earlier configuration stays in force.
    """
    check_function("redact", redact)
    check_function("clock", clock)
    if service is not None:
        check_name("service", service)
    if environment not in (None, ""):
        check_name("environment", environment)
    _check_method("tracer_provider", tracer_provider, "get_tracer", "an OpenTelemetry TracerProvider")
    _check_method("meter_provider", meter_provider, "get_meter", "an OpenTelemetry MeterProvider")
    _check_method("registry", registry, "register", "a prometheus_client.CollectorRegistry")
    if not isinstance(export, bool):
        raise TypeError(f"export must be True or False, not {export!r}")
    telemetry = silent() if disabled() else Telemetry()
    _identify(telemetry, service, environment)
    if clock is not None:
        telemetry.now = reading(clock)
    telemetry.privacy, telemetry.prices = Privacy(_content(content), redact), _rates(prices or {})
    with _lock:
        if not disabled():
            tracing = export and tracer_provider is None and providers.global_tracers() is None
            metering = export and meter_provider is None and providers.global_meters() is None
            span_exporters = providers.exporters("TRACES") if tracing else []
            metric_exporters = providers.exporters("METRICS") if metering else []
            if tracer_provider is not None:
                telemetry.trace_with(tracer_provider)
            elif export and (tracers := providers.global_tracers()):  # its environment goes to the metrics' resource
                telemetry.trace_with(tracers)
            counted = [metrics.metrics_for(each) for each in (meter_provider, registry) if each is not None]
            telemetry.delivery = _delivery(directory, endpoint, telemetry.service, max_bytes)
            if export:  # last, since it cannot be undone
                providers.install(telemetry.service, telemetry.environment, span_exporters, metric_exporters)
                if meter_provider is None and (meters := providers.global_meters()) and providers.is_ours(meters):
                    counted.append(metrics.metrics_for(meters))
            telemetry.metrics = counted or None
        _replace(telemetry)


def flush(timeout: float = 5.0) -> bool:
    """Wait up to `timeout` seconds for events to be shipped, and with `export=True` spans and metrics too.

    False means that some still wait, or that events were lost.
    """
    deadline, telemetry = time.monotonic() + timeout, _active or silent()
    shipped = telemetry.delivery is None or telemetry.delivery.flush(timeout)
    metrics.wait_for_prices(deadline - time.monotonic())
    return providers.flush(deadline - time.monotonic()) and shipped and not telemetry.misconfigured


def shutdown() -> None:
    """Close the journal and forget the configuration. A program that simply exits need not call this."""
    with _lock:
        _replace(None)


def active() -> Telemetry:
    global _active
    if (telemetry := _active) is not None:
        return telemetry
    with _lock:
        if _active is None:
            _active = silent() if disabled() else _from_environment()
        return _active


def _replace(telemetry: Telemetry | None) -> None:
    global _active
    earlier, _active = _active, telemetry
    if earlier is not None and earlier.delivery is not None:
        earlier.delivery.close()


def _from_environment() -> Telemetry:
    """The program is under way by now, so a wrong variable is reported instead of raised."""
    telemetry = Telemetry(privacy=Privacy("none"))
    _identify(telemetry, None, None)
    try:
        telemetry.privacy = Privacy(_content(None))
    except ValueError as error:
        reraise_interrupt(error)
        faults.contain("VLOOP_CONTENT is wrong", advice=f"{error}. No text is recorded.")
    if os.environ.get("VLOOP_DIR") or os.environ.get("VLOOP_ENDPOINT"):
        # If the variables are wrong, a plain journal still keeps the events.
        telemetry.misconfigured = True
        for endpoint, max_bytes in ((None, None), (None, DEFAULT_MAX_BYTES), ("", DEFAULT_MAX_BYTES)):
            try:
                telemetry.delivery = _delivery(None, endpoint, telemetry.service, max_bytes)
                telemetry.misconfigured = endpoint == ""
                break
            except Exception as error:
                reraise_interrupt(error)
                advice = f"{error} Call vloop.configure() to have this fail at start-up."
                faults.contain("the environment's settings are wrong", advice=advice)
    return telemetry


def _delivery(directory: Any, endpoint: str | None, service: str, max_bytes: int | None) -> "Delivery":
    from vloop_otel.runtime.shipping.delivery import Delivery

    if endpoint is not None and not isinstance(endpoint, str):
        raise TypeError(f"endpoint must be a URL such as 'http://localhost:4318', not {endpoint!r}")
    folder = Path(directory or os.environ.get("VLOOP_DIR") or ".vloop").expanduser().absolute()
    if max_bytes is None:
        cap = os.environ.get("VLOOP_JOURNAL_MAX_BYTES", "").strip() or str(DEFAULT_MAX_BYTES)
        if not cap.isdecimal():
            raise ValueError(f"VLOOP_JOURNAL_MAX_BYTES is {cap!r}. Give a whole number of bytes.")
        max_bytes = int(cap)
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise ValueError(f"{folder} is a file. Give a directory for the journal.")
    return Delivery(folder, endpoint=endpoint, service=service, max_bytes=max_bytes)


def disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def _identify(telemetry: Telemetry, service: str | None, environment: str | None) -> None:
    from vloop_otel.otlp.destination import resource_from_environment

    resource = resource_from_environment()
    given = clean_name(environment or os.environ.get("VLOOP_ENVIRONMENT", "")).strip()
    telemetry.environment, telemetry.environment_given = given or environment_of(resource), bool(given)
    telemetry.service = service or _service(os.environ.get("OTEL_SERVICE_NAME") or resource.get("service.name"))


def _service(name: str | None) -> str:
    program = Path(sys.argv[0] if sys.argv else "")
    program_name = program.parent.name if program.stem == "__main__" else program.stem
    return clean_name(name or (program_name if program_name[:1].isalnum() else "python")).strip()


def _content(given: Content | None) -> Content:
    level: Any = (os.environ.get("VLOOP_CONTENT") or "reason") if given is None else given
    if level not in get_args(Content):
        raise ValueError(f"content must be 'none', 'template', 'reason' or 'full', not {level!r}")
    return level  # type: ignore[no-any-return]


def _rates(prices: Mapping[str, Mapping[str, float]]) -> dict[str, Rates]:
    shape = "{'model': {'input': 2.5, 'output': 10}} in US dollars a million tokens, with 'cached' and 'cache_write'"
    if not isinstance(prices, Mapping):
        raise TypeError(f"prices must look like {shape} optional, not {prices!r}")
    for model, rates in prices.items():
        if not isinstance(rates, Mapping) or not {"input", "output"} <= rates.keys() <= set(Rates._fields):
            raise ValueError(f"prices must look like {shape} optional, but {model!r} has {rates!r}")
        for name, rate in rates.items():
            check_amount(f"prices[{model!r}][{name!r}]", rate)
    return {model: Rates(**rates) for model, rates in prices.items()}


def _check_method(what: str, value: object, method: str, expected: str) -> None:
    if value is not None and not hasattr(value, method):
        raise TypeError(f"{what} must be {expected}, not {value!r}")


def _count_fault(cause: str) -> None:
    for each in (_active.metrics if _active is not None else None) or ():
        each.add(FAULTS, (cause,))


def _after_fork() -> None:
    global _lock
    _lock = real_lock()


faults.observers.append(_count_fault)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
