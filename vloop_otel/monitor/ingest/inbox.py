"""Finishes the records that the Collector's feed has set aside, since SQL cannot fingerprint, scrub or price."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from vloop_otel.model.events import ATTRIBUTE_PREFIX, FIELD_TYPES
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries import inbox


def take_inbox(store: Store, clock: Callable[[], float] = time.time) -> None:
    """Taking a record twice, as after a crash, is harmless."""
    if not (batches := inbox.waiting(store)):
        return
    # Most commands find nothing waiting, and these imports would be a quarter of their time.
    from vloop_otel.monitor.ingest.admission import Admission, loss
    from vloop_otel.monitor.ingest.finishing import finish
    from vloop_otel.monitor.store.write import as_table
    from vloop_otel.otlp.decode import Decoded, checked

    admission = Admission(store, clock)
    for ids in batches:
        requests, events = [], []
        for records in inbox.records(store, ids):
            decoded = Decoded()
            for record in records:
                try:
                    decoded.add(dict(checked(name, value) for name, value in _fields(record).items()), {}, ours=False)
                except orjson.JSONDecodeError:
                    decoded.reject("it is nested too deeply")
            requests.append(decoded.raw)
            events += decoded.events
            if decoded.rejected:
                events.append(loss("malformed", orjson.dumps(records), clock(), decoded.rejected))
        finish(store, requests, clock())
        if events:
            admission.write(as_table(events))
        inbox.close(store, ids)


def _fields(record: str) -> dict[str, Any]:
    """A Map column has every value as text, and a JSON column nests the keys and may quote its numbers."""
    given, own = orjson.loads(record)
    attributes = given.get(ATTRIBUTE_PREFIX.rstrip("."))
    if not isinstance(attributes, dict):
        attributes = {
            key.removeprefix(ATTRIBUTE_PREFIX): given[key] for key in given if key.startswith(ATTRIBUTE_PREFIX)
        }
    fields = {name: value for name, value in (attributes | own).items() if name in FIELD_TYPES and value != ""}
    for name, value in fields.items():
        if FIELD_TYPES[name] in (int, float, bool) and isinstance(value, str):
            with suppress(ValueError):
                fields[name] = float(value) if FIELD_TYPES[name] is float else orjson.loads(value)
    return fields
