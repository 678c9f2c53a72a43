"""Fingerprinting is most of what a rejection costs, so it leaves the calling thread wherever nothing is lost by that.

A short reason with nothing to scrub goes into the journal whole. Whoever reads the journal derives the rest from it.
"""

from functools import lru_cache

from vloop_otel.model.events import Event
from vloop_otel.reasons.describe import MAX_REASON, describe
from vloop_otel.reasons.scrub import scrub
from vloop_otel.reasons.text import plain

_described = lru_cache(maxsize=256)(describe)  # a rejection often repeats a recent one word for word


def can_wait(reason: str) -> bool:
    """Whether the reason would be recorded exactly as it is."""
    return 0 < len(reason) <= MAX_REASON and scrub(plain(reason)) == reason


def add_fingerprint(event: Event) -> None:
    """Fill in the fingerprint, template and signature of an event from the journal that has only its reason."""
    if "fingerprint" not in event and isinstance(reason := event.get("reason"), str):
        del event["reason"]  # it comes back, unless it is blank
        event.update((_described if len(reason) <= MAX_REASON else describe)(reason))
