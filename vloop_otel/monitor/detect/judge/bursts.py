"""Sets aside the runs of a burst, such as one tenant's backfill, whose tasks need not be like any seen before."""

from collections.abc import Collection

import numpy as np

from vloop_otel.monitor.detect.data.frame import ATTRIBUTE, Frame
from vloop_otel.monitor.detect.judge.signals import UNNAMED
from vloop_otel.monitor.detect.stats.mix import LEAST_NEW, find_bursts


def without_bursts(frame: Frame, now: float, at_fault: Collection[tuple[str, str]]) -> tuple[Frame, float]:
    """The frame less the bursts that are known at `now`, and the time until which no more become known.

    The segments `at_fault` stay, since a page about them could otherwise see nothing but a recovery.
    """
    kept, until = {table: np.ones(len(rows["start"]), bool) for table, rows in frame.tables.items()}, np.inf
    for key in frame.attributes:
        rows, texts = frame.tables["runs"], frame.names[key].texts
        large = np.flatnonzero(np.bincount(rows[key], rows["runs"]) > LEAST_NEW)
        stay = {*UNNAMED, *(value for name, value in at_fault if ATTRIBUTE + name == key)}
        codes = np.array([code for code in large if texts[code] not in stay], int)
        bursts = find_bursts(frame, frame.sums_by("runs", "runs", key, codes), now)
        until = min(until, bursts.until)
        for row in np.flatnonzero(bursts.during.any(axis=1)):
            for table, rows in frame.tables.items():
                kept[table] &= (rows[key] != codes[row]) | ~bursts.during[row, frame.bin_of[table]]
    return frame if kept["runs"].all() else frame.only(kept), until
