"""Does for the events of any OpenTelemetry SDK what our own runtime does before it sends them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any, Final, cast

import orjson

from vloop_otel.model.attributes import stored_value
from vloop_otel.model.events import EVENT_VERSION, MEASURES, RETURNING, Event
from vloop_otel.model.pricing import price
from vloop_otel.model.validation import LONGEST, MAX_TEXT, REQUIRED
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.imports import stored_starts
from vloop_otel.reasons.deferred import add_fingerprint
from vloop_otel.reasons.describe import describe
from vloop_otel.reasons.scrub import scrub, scrub_attribute

_TEXTS: Final = ("reason", "template", "context", "content", "task", "error")
_SCRUB_MARGIN: Final = 8_000  # past the cut, so that a secret that straddles it is still recognised


def finish(store: Store, requests: Sequence[Sequence[Event]], now: float) -> None:
    """Fill in and scrub each request's events, in place. They must be stored before the next call."""
    for events in requests:
        _identify(events, round(now * 10**9))
        for event in events:
            _fill_in(event)
            _clean(event)
            price(event)
    _give_starts(store, [event for events in requests for event in events if "started_at" in REQUIRED[event["kind"]]])


def _identify(events: Sequence[Event], now: int) -> None:
    """An id comes from what was sent, so that a second delivery has the same one."""
    alike, times = Counter[str](), Counter[tuple[str | None, int]]()
    for event in events:
        if not event.get("id"):
            digest = blake2b(repr(sorted(event.items())).encode(), digest_size=12).hexdigest()
            alike[digest] += 1  # two calls may look the same, down to a coarse clock
            event["id"] = f"{digest}-{alike[digest]}"
            ts = event.get("ts") or now
            # The steps of one tick of that clock stay in the order in which they were sent.
            event["ts"] = ts + times[event.get("run_id"), ts]
            times[event.get("run_id"), ts] += 1
        elif not event.get("ts"):
            event["ts"] = event.get("started_at") or now


def _fill_in(event: Event) -> None:
    event["v"], kind = EVENT_VERSION, event["kind"]
    if kind in ("generate", "check", "attempt") and not event.get("attempt"):
        # As in a resumed run, the store numbers the attempts and works the outcome out. So too if they count from 0.
        event["attempt"], event["resumed"], event["live"] = 1, True, True
    if kind == "attempt":
        event.setdefault("live", True)
    if kind == "end" and "outcome" not in event:
        event["outcome"], event["resumed"] = "error" if event.get("error") else "unverified", True
    if kind == "end" and event["outcome"] in RETURNING and not event.get("resumed"):
        event.setdefault("returned", True)
    if kind in ("check", "attempt") and "verdict" not in event and event.get("error"):
        event["verdict"] = "error"
    if kind in ("check", "attempt") and "verdict" in event and not event.get("stage"):
        event["stage"] = "verify"


def _clean(event: Event) -> None:
    fields = cast(dict[str, Any], event)
    texts = fields.keys() & _TEXTS
    if event.get("verdict") == "rejected" and not (event.get("fingerprint") and event.get("template")):
        texts -= {"reason", "template"}
        if code := event.pop("fingerprint", None):  # as a verdict's code, it is its own template
            given = {"signature": event["signature"]} if event.get("signature") else {}
            fields.update(describe(event.pop("reason", ""), code=code) | given)
        else:
            event.setdefault("reason", "")
            add_fingerprint(event)
    for name in texts:
        fields[name] = scrub(fields[name][: MAX_TEXT + _SCRUB_MARGIN])[: LONGEST[name]]
    if event.get("attributes"):
        event["attributes"] = _scrubbed_attributes(event["attributes"])


@lru_cache(maxsize=1024)
def _scrubbed_attributes(text: str) -> str:
    """Admission deals with what else may be wrong with them."""
    with suppress(ValueError, TypeError, AttributeError):
        given = orjson.loads(text).items()
        secret = {
            key: stored_value(key, value, scrub_attribute)
            for key, value in given
            if type(value) is str and scrub_attribute(key, value) != value
        }
        return orjson.dumps(dict(given) | secret).decode() if secret else text
    return text


def _give_starts(store: Store, events: list[Event]) -> None:
    """A run keeps the start that it was first stored with, since that is a part of its key."""
    lacking = [event for event in events if not event.get("started_at")]
    if not lacking:
        return
    starts: dict[tuple[str, str], int] = {}
    for event in lacking:
        run, seconds = (event["loop"], event["run_id"]), event.get("duration_s", 0)
        began = event["ts"] - int(seconds * 1e9 if 0 <= seconds <= MEASURES["duration_s"].most else 0)
        starts[run] = max(min(began, starts.get(run, began)), 1)
    stored = stored_starts(store, starts)
    starts |= {(event["loop"], event["run_id"]): event["started_at"] for event in events if event.get("started_at")}
    starts |= stored
    for event in lacking:
        event["started_at"] = starts[event["loop"], event["run_id"]]
