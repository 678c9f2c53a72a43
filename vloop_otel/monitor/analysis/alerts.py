"""Which alerts concern a selection of runs."""

from collections.abc import Iterable

from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.selection import Selection


def concerning(store: Store, selection: Selection, alerts: Iterable[Alert], now: float) -> list[Alert]:
    """All but those of another loop or environment, or of another value of a key. The monitor's own are kept."""
    kept = [
        alert
        for alert in alerts
        if (selection.loop is None or alert.loop in (selection.loop, ""))
        and all(selection.matching.get(key, value) == value for key, value in (alert.segment or {}).items())
    ]
    if (wanted := selection.environment) is None:
        return kept
    from vloop_otel.monitor.detect.data.scope import find_scopes

    # An incident from before environments were named belongs to the one that continues its loop.
    nameless = {alert.loop for alert in kept if alert.loop and not alert.environment}
    found = find_scopes(store, [(loop, name) for loop in nameless for name in ("", wanted)], now)
    scopes = {scope.loop: scope for scope in found if scope.environment == wanted}
    return [
        alert
        for alert in kept
        if not alert.loop
        or alert.environment == wanted
        or (alert.loop in scopes and scopes[alert.loop].holds(alert.environment, alert.fired_at))
    ]
