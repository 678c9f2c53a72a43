"""What the stored events say about how they were recorded and delivered."""

from collections.abc import Iterator

from vloop_otel.model.events import ATTRIBUTE_PREFIX, FIELD_TYPES, MEASURES
from vloop_otel.model.units import counted, duration, listed
from vloop_otel.monitor.doctor.finding import Finding
from vloop_otel.monitor.ingest import dropped
from vloop_otel.monitor.ingest.admission import ATTRIBUTES_RULE
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.settings.file import nearest
from vloop_otel.monitor.store import Store, places
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import health
from vloop_otel.monitor.store.queries.loops import last_runs, lost_events

_SKEW_S = 300

_CAP = "Raise VLOOP_JOURNAL_MAX_BYTES, or keep the endpoint or a vloop command taking the journal."
_LOSS_FIXES = {
    "journal_full": _CAP,
    "unsent": _CAP,
    "write_failed": "Free space in the application's VLOOP_DIR, and check that it can be written.",
    "torn_line": "A process died in mid-write, or its disk was full. Each cost one event.",
    "too_many_loops": "Keep ids out of loop names. The monitor takes 1,000 different loops a day.",
    "too_many_environments": "Keep ids out of environment names. A loop may have 250 different ones a day.",
    "too_old": "Their runs started before the cut of [retention]. Keep events longer, or deliver them sooner.",
    "out_of_range": "Look for an absurd time, or an attempt number over 100,000.",
}


def _folded(store: Store) -> Iterator[Finding]:
    for key, loops in health.folded_keys(store).items():
        what = f"The attribute `{key}` has over {places.MAX_VALUES} values a day, or too many beside the other keys,"
        if key in places.LIMITS:
            what = f"Attributes have over {places.LIMITS[key]:,} {key.strip('()')} a day"
        message = f"{what} in {listed(loops)}. Alerts and dashboards see the rest as (other)."
        yield Finding("events", "warning", message, "Totals stay exact, and --where still finds every run.")


def _unpriced(store: Store, loops: list[Row]) -> Finding:
    models, names = listed({model for row in loops for model in row["models"]}), listed([row["loop"] for row in loops])
    rows = health.unpriced_steps(store, loops)
    causes = [f"{counted(row['steps'], 'step')}{row['model'] and ' of '}{row['model']}: {row['why']}." for row in rows]
    if sum(row["steps"] for row in rows) < sum(row["unpriced"] for row in loops):
        causes.append("Others may report no usage." if rows else "They report no usage.")
    message = f"Some steps have no price in {names}{models and f' ({models})'}, so cost reads low. {' '.join(causes)}"
    fix = "For tokens, upgrade genai-prices or give vloop.configure(prices=...). Otherwise put usd= on the decorator."
    return Finding("events", "warning", message, fix)


def events(store: Store, settings: Settings, now: float) -> Iterator[Finding]:
    for cause, count in lost_events(store, since=now - health.WEEK_S).items():
        fix = _LOSS_FIXES.get(cause, "The application's log and the receiver's say what was wrong with them.")
        yield Finding("events", "warning", f"Lost in the last week: {counted(count, 'event')} ({cause}).", fix)
    for field, count in health.adjusted_events(store).items():
        fault, fix = "beyond the limit on different values, stored as (other)", "Keep ids out of it."
        if field in MEASURES:
            fault, fix = "outside its range, stored as unknown", "Correct what the application records."
        elif field == "attributes":
            fault, fix = "that could not all be stored as sent", f"They must be {ATTRIBUTES_RULE}."
        yield Finding("events", "warning", f"In the last week, {counted(count, 'event')} had `{field}` {fault}.", fix)
    for view in health.feeds_without(store, [ATTRIBUTE_PREFIX + name for name in FIELD_TYPES]):
        message = f"The Collector's feed {view} is from an earlier release, so it drops environments and attributes."
        yield Finding("events", "warning", message, "Run `vloop collector --install` again, with the same --table.")
    for signal, at in dropped.lately(store, now).items():
        what = "Spans" if signal == "traces" else "Metrics"
        message = f"{what} were sent to /v1/{signal} within the last {duration(max(now - at, 60))}, and dropped."
        yield Finding("events", "warning", f"{message} vloop counts log records alone.", dropped.advice(signal))
    yield from _folded(store)
    loops = health.recent_loops(store)
    if not loops:
        fix = (
            "Call vloop.configure() in your program, with the same VLOOP_DIR or with VLOOP_ENDPOINT set to this "
            "monitor, and let a loop finish. `vloop import` loads an existing log."
        )
        yield Finding("events", "warning", "No finished run is stored.", fix)
        return
    names = [row["loop"] for row in loops]
    age = now - max(last_runs(store).values())
    if age < -_SKEW_S:
        fix = "Set the clock of the machine that sent it, or the time zone of an import. Alerts ignore the future."
        yield Finding("events", "warning", f"A run ended {duration(-age)} in the future.", fix)
    else:
        ago = "within the last two minutes" if age < 120 else f"{duration(age)} ago"
        yield Finding("events", "ok", f"Runs of {listed(names)} are stored. The latest ended {ago}.")
    for name in sorted(settings.loops.keys() - names):
        fix = f"The nearest loop is {close}." if (close := nearest(name, names)) else "Check its name."
        yield Finding("settings", "warning", f"There are settings for the loop {name}, which has no runs.", fix)
    if found := [row["loop"] for row in loops if row["abandoned"] > max(row["total"] / 20, 2)]:
        fix = "Look for killed or hung workers. If one step can take longer than `abandon_after`, raise that setting."
        yield Finding("events", "warning", f"Over 5% of runs never ended in {listed(found)}.", fix)
    if found := [row["loop"] for row in loops if row["unverified"] > row["total"] / 2]:
        fix = "Decorate the check with @vloop.verify, and wrap it with vloop.bind if it runs in another thread."
        yield Finding("events", "warning", f"Most runs end unverified in {listed(found)}.", fix)
    if unpriced := [row for row in loops if row["unpriced"]]:
        yield _unpriced(store, unpriced)
