"""Containment of our own faults: counted always, logged once, never raised into the user's program."""

import logging
from collections import Counter

log = logging.getLogger("vloop_otel")

counts: Counter[str] = Counter()


def contain(cause: str, error: BaseException | None = None, advice: str = "") -> None:
    """Count a fault, and log the first of each cause. `cause` is a fixed phrase, since it becomes a metric label."""
    counts[cause] += 1
    if counts[cause] == 1:
        log.warning("vloop: %s. %s", cause, advice or "Your program is not affected.", exc_info=error)
