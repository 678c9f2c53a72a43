"""What the stored events say about how they were recorded and delivered."""

from collections.abc import Iterator

from vloop_otel.model.units import counted, duration, listed
from vloop_otel.monitor.doctor.finding import Finding
from vloop_otel.monitor.server.metrics import lost_events
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.settings.file import nearest
from vloop_otel.monitor.store import Store

_WEEK_S = 7 * 86400
_SKEW_S = 300

# Of each loop, the last week in which it ran.
_LOOPS = """
SELECT loop, sum(runs) AS total, sumIf(runs, outcome = 'abandoned') AS abandoned,
    sumIf(runs, outcome = 'unverified') AS unverified, sum(unpriced_steps) AS unpriced,
    groupUniqArrayIf(5)(toString(model), unpriced_steps > 0 AND model != '') AS models
FROM runs_1h FINAL JOIN (SELECT loop, max(slot) AS latest FROM runs_1h FINAL GROUP BY loop) AS ends USING loop
WHERE slot > latest - {week:UInt32} GROUP BY loop
"""
_CAP = "Raise VLOOP_JOURNAL_MAX_BYTES, or keep the endpoint or a vloop command taking the journal."
_LOSS_MENDS = {
    "journal_full": _CAP,
    "unsent": _CAP,
    "write_failed": "Free space in the application's VLOOP_DIR, and check that it can be written.",
    "torn_line": "A process died in mid-write, or its disk was full. Each cost one event.",
}


def events(store: Store, settings: Settings, now: float) -> Iterator[Finding]:
    for cause, count in lost_events(store, since=now - _WEEK_S).items():
        mend = _LOSS_MENDS.get(cause, "The application's log and the receiver's say what was wrong with them.")
        yield Finding("events", "warning", f"Lost in the last week: {counted(count, 'event')} ({cause}).", mend)
    loops = store.rows(_LOOPS, week=_WEEK_S)
    if not loops:
        mend = (
            "Call vloop.configure() in your program, with the same VLOOP_DIR or with VLOOP_ENDPOINT set to this "
            "monitor, and let a loop finish. `vloop import` loads an existing log."
        )
        yield Finding("events", "warning", "No finished run is stored.", mend)
        return
    names = [row["loop"] for row in loops]
    age = now - store.value("SELECT toUnixTimestamp(max(slot)) FROM runs_1m FINAL")
    if age < -_SKEW_S:
        mend = "Set the clock of the machine that sent it, or the time zone of an import. Alerts ignore the future."
        yield Finding("events", "warning", f"A run ended {duration(-age)} in the future.", mend)
    else:
        ago = "within the last two minutes" if age < 120 else f"{duration(age)} ago"
        yield Finding("events", "ok", f"Runs of {listed(names)} are stored. The latest ended {ago}.")
    for name in sorted(settings.loops.keys() - names):
        mend = f"The nearest loop is {close}." if (close := nearest(name, names)) else "Check its name."
        yield Finding("settings", "warning", f"There are settings for the loop {name}, which has no runs.", mend)
    if found := [row["loop"] for row in loops if row["abandoned"] > max(row["total"] / 20, 2)]:
        mend = "Look for killed or hung workers. If one step can take longer than `abandon_after`, raise that setting."
        yield Finding("events", "warning", f"Over 5% of runs never ended in {listed(found)}.", mend)
    if found := [row["loop"] for row in loops if row["unverified"] > row["total"] / 2]:
        mend = "Decorate the check with @vloop.verify, and wrap it with vloop.bind if it runs in another thread."
        yield Finding("events", "warning", f"Most runs end unverified in {listed(found)}.", mend)
    if found := [row["loop"] for row in loops if row["unpriced"]]:
        models = listed({model for row in loops for model in row["models"]})
        message = f"Some steps have no price in {listed(found)}{f' ({models})' if models else ''}, so cost reads low."
        yield Finding("events", "warning", message, "Give vloop.configure(prices=...), or usd= on the decorator.")
