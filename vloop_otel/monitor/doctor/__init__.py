"""Follows an event's path from the journal to a pager, and says what is wrong on the way and how to fix it."""

import os
from collections.abc import Iterator
from pathlib import Path

from vloop_otel.client import ApiError, Client
from vloop_otel.model.errors import InputError, StoreError, StoreUnavailableError
from vloop_otel.model.units import counted
from vloop_otel.monitor.doctor import paging, sending, stored
from vloop_otel.monitor.doctor.finding import Finding
from vloop_otel.monitor.ingest.inbox import take_inbox
from vloop_otel.monitor.ingest.journal import take_journal
from vloop_otel.monitor.ingest.watermark import complete_until
from vloop_otel.monitor.settings import Settings, load_settings, settings_path
from vloop_otel.monitor.settings.file import nearest
from vloop_otel.monitor.store import Store, damage, open_store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.engine import DiskFullError
from vloop_otel.monitor.store.queries import health
from vloop_otel.otlp.destination import endpoint_from_environment

__all__ = ["Finding", "diagnose"]

VARIABLES = (
    "VLOOP_CLICKHOUSE_PASSWORD",
    "VLOOP_CLICKHOUSE_URL",
    "VLOOP_CONFIG",
    "VLOOP_CONTENT",
    "VLOOP_DIR",
    "VLOOP_ENDPOINT",
    "VLOOP_ENVIRONMENT",
    "VLOOP_INGEST_TOKEN",
    "VLOOP_JOURNAL_MAX_BYTES",
    "VLOOP_SERVER",
    "VLOOP_TOKEN",
)
_REBUILD = "Run `vloop rebuild`."


def diagnose(directory: Path, url: str | None, now: float) -> Iterator[Finding]:
    """Notifies no one, and creates no store on a machine that only sends events."""
    settings = None
    try:
        settings = load_settings()
        yield Finding("settings", "ok", f"{path} is valid." if (path := settings_path()) else "The defaults apply.")
    except InputError as error:
        yield Finding("settings", "problem", str(error), "Fix the file. No other command runs until then.")
    yield from _stray_variables()
    yield from sending.journal(directory, now)
    if endpoint := endpoint_from_environment():
        yield sending.endpoint(now)
    if settings and settings.notifiers:
        yield from paging.notifiers(settings)
    if server := os.environ.get("VLOOP_SERVER", "").strip():
        yield _server(server)
    elif url or (directory / "store").exists() or (directory.is_dir() and not endpoint):
        yield from _store(directory, url, settings, now)
    elif not endpoint:
        fix = "Call vloop.configure() in your program and run it, or set VLOOP_DIR to the folder that it writes to."
        yield Finding("store", "warning", f"Nothing has been recorded in {directory.absolute()}.", fix)


def _server(address: str) -> Finding:
    try:
        client = Client(address, os.environ.get("VLOOP_TOKEN"), timeout=15)
        client.alerts()
    except (ValueError, ApiError) as error:
        return Finding("server", "problem", str(error), "Check VLOOP_SERVER and VLOOP_TOKEN.")
    elsewhere = "To examine its store and notifiers, run `vloop doctor` there, with VLOOP_SERVER unset."
    return Finding("server", "ok", f"Commands work through {client.url}.", elsewhere)


def _stray_variables() -> Iterator[Finding]:
    known = [name.removeprefix("VLOOP_") for name in VARIABLES]
    for name in sorted(os.environ):
        stray = name.upper().startswith("VLOOP_") and name not in VARIABLES and not name.startswith("VLOOP_TEST_")
        if stray and (close := nearest(name[len("VLOOP_") :], known, cutoff=0.75)):
            yield Finding("settings", "warning", f"Nothing reads {name}.", f"The nearest variable is VLOOP_{close}.")


def _store(directory: Path, url: str | None, settings: Settings | None, now: float) -> Iterator[Finding]:
    try:
        with open_store(directory, url) as store:
            faults = list(_store_faults(store, directory, settings, now))
            yield from faults or [Finding("store", "ok", f"ClickHouse {health.version(store)} at {store.description}.")]
            settings = settings or Settings()
            if not any(fault.status == "problem" for fault in faults):
                yield from stored.events(store, settings, now)
            yield from paging.evaluation(store, settings, now)
            yield from paging.deliveries(store, settings, now)
    except DiskFullError as error:
        yield Finding("store", "problem", str(error))
    except StoreUnavailableError as error:
        fix = "Start ClickHouse, or correct the host and HTTP port in VLOOP_CLICKHOUSE_URL. Events wait meanwhile."
        yield Finding("store", "problem", str(error), fix)
    except StoreError as error:
        fix = "Check the user, password and grants in VLOOP_CLICKHOUSE_URL." if url else "Check the disk and its space."
        yield Finding("store", "problem", str(error), fix)
    except InputError as error:
        yield Finding("store", "problem", str(error))
    except ModuleNotFoundError:
        fix = "Run pip install 'vloop-otel[all]', or set VLOOP_CLICKHOUSE_URL."
        yield Finding("store", "problem", "Embedded ClickHouse is not installed.", fix)


def _store_faults(store: Store, directory: Path, settings: Settings | None, now: float) -> Iterator[Finding]:
    """Why the figures cannot be trusted, once they have been brought up to date."""
    if tables := set(damage.broken_parts(store).values()):
        yield Finding("store", "problem", damage.describe(tables), _REBUILD)
        return
    if not damage.can_see_damage(store):
        fix = "Grant this user SELECT on system.detached_parts."
        yield Finding("store", "warning", "Whether the store is damaged cannot be checked.", fix)
    if not settings:  # with the default `abandon_after`, runs that are still alive could be abandoned
        yield Finding("store", "warning", "New events are not counted while the settings file is invalid.")
        return
    try:
        take_journal(store, directory)
        take_inbox(store)
        refresh(store, complete_until(store), abandon_after=settings.abandon_after_s)
    except (StoreError, OSError) as error:
        yield Finding("store", "problem", f"New events cannot be counted. {error}", "`vloop sql` still reads them.")
        return
    if hours := health.miscounted_hours(store):
        message = f"The store is damaged: `runs` and its rollups disagree on {counted(hours, 'hour')}."
        yield Finding("store", "problem", message, _REBUILD)
