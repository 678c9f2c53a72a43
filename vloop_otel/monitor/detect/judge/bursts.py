"""Sets aside the runs of a burst, such as one tenant's backfill, whose tasks need not be like any seen before."""

import numpy as np

from vloop_otel.monitor.detect.data.frame import ATTRIBUTE, Frame
from vloop_otel.monitor.detect.judge.schedule import Schedule
from vloop_otel.monitor.detect.judge.signals import UNNAMED
from vloop_otel.monitor.detect.stats.mix import LEAST_NEW, find_bursts


def without_bursts(frame: Frame, schedule: Schedule) -> Frame:
    """The frame less the bursts that are known at the schedule's time, which then ends where more become known.

    The segments of open pages stay, since those could otherwise see nothing but a recovery.
    """
    kept = {table: np.ones(len(rows["start"]), bool) for table, rows in frame.tables.items()}
    for key in frame.attributes:
        rows, texts = frame.tables["runs"], frame.names[key].texts
        large = np.flatnonzero(np.bincount(rows[key], rows["runs"]) > LEAST_NEW)
        stay = {*UNNAMED, *((page.segment or {}).get(key.removeprefix(ATTRIBUTE), "") for page in schedule.pages)}
        codes = np.array([code for code in large if texts[code] not in stay], int)
        during, until = find_bursts(frame, frame.sums_by("runs", "runs", key, codes), schedule.now)
        schedule.until = min(schedule.until, until)
        for row in np.flatnonzero(during.any(axis=1)):
            for table, rows in frame.tables.items():
                kept[table] &= (rows[key] != codes[row]) | ~during[row, frame.bin_of[table]]
    return frame if kept["runs"].all() else frame.only(kept)
