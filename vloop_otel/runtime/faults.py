"""Containment of our own faults: counted always, logged once, never raised into the user's program."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

log = logging.getLogger("vloop_otel")

counts: Counter[str] = Counter()
observers: list[Callable[[str], None]] = []  # told each cause, for the fault metric


def contain(cause: str, error: BaseException | None = None, advice: str = "") -> None:
    """Count a fault, and log the first of each cause. `cause` is a fixed phrase, since it becomes a metric label."""
    counts[cause] += 1
    with suppress(Exception):  # a log handler or a metric that fails has nowhere left to be reported
        if counts[cause] == 1:
            log.warning("vloop: %s. %s", cause, advice or "Your program is not affected.", exc_info=error)
    for observer in observers:
        with suppress(Exception):
            observer(cause)
