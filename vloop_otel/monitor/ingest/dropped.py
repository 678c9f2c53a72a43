"""That the receiver was sent spans or metrics, kept in the store for `vloop doctor`."""

from typing import Final

from vloop_otel.model.units import DAY, MINUTE
from vloop_otel.monitor.store import Store
from vloop_otel.otlp.decode import NESTING, Signal

RECORD_EVERY_S: Final = 10 * MINUTE


def advice(signal: Signal) -> str:
    return (
        f"Point OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT at a backend that keeps them, "
        f"or set OTEL_{signal.upper()}_EXPORTER=none."
    )


def record(store: Store, signal: Signal, now: float) -> None:
    store.record(f"dropped.{signal}", int(now))


def lately(store: Store, now: float) -> dict[Signal, int]:
    """When each was last recorded, if that was within a day."""
    return {signal: at for signal in NESTING if (at := store.fact(f"dropped.{signal}")) > now - DAY}
