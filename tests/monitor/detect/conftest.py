"""Replays are shared: a test file states its loops once, and each test reads one loop's alerts."""

from collections import defaultdict

import pytest

from tests.support import traffic
from vloop_otel.monitor.detect.evaluate import backtest
from vloop_otel.monitor.settings.alerts import defaults
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events


@pytest.fixture(scope="session")
def replayed(tmp_path_factory):
    """Backtests these loops of `Runs`, and these events, in a store of their own. Gives the alerts by loop."""

    def replay(loops, events=(), options=None):
        with open_store(tmp_path_factory.mktemp("replay")) as store:
            traffic.write(store, loops)
            write_events(store, events)
            refresh(store)
            found = defaultdict(list)
            for alert in backtest(store, lambda loop: (options or {}).get(loop, defaults(loop))):
                # The loops end at different times, and that is not what they are there to show.
                if alert.name != "LoopSilent" or "silent" in alert.loop:
                    found[alert.loop].append(alert)
        return {loop: found[loop] for loop in {*loops, *(event["loop"] for event in events)}}

    return replay
