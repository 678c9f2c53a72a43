"""Keeps each cause's history together when the rules for fingerprints change.

The monitor's rules decide. A rejection that other rules described is read again from its stored reason and, if that
changes it, written again; deriving does the rest. Each step looks at what is left to do, so a kill loses nothing.
Where too little was stored, the table `causes` says so, and `detect/judge/heirs.py` allows for it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vloop_otel.model.units import HOUR
from vloop_otel.monitor.store.causes import expired, restate
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.engine import Params
from vloop_otel.reasons.version import RULES

DUE = restate.DUE
Restate = Callable[[str, Params], None]

_FOLLOWED = f"causes_followed_{RULES}"  # when history was last gone over; zero until the upgrade is complete


@contextmanager
def kept_together(store: Store, now: int) -> Iterator[Restate]:
    """Around one pass of derivation. Give the function each scope of events that has some that are `DUE`."""
    followed, scopes = store.fact(_FOLLOWED), []

    def look_at(scope: str, params: Params) -> None:
        scopes.append(scope)
        restate.reread(store, scope, params)
        restate.note_sent(store, scope, params)

    if not followed:
        restate.reread_all(store)
        expired.note_unsure(store)
    yield look_at
    hourly = bool(scopes) and now >= followed + HOUR
    if hourly:
        restate.follow_twins(store)
    if hourly or not followed:
        expired.rename(store)
        store.record(_FOLLOWED, now if hourly else 1)
