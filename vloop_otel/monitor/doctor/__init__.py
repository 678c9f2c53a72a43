"""Follows an event's path from the journal to a pager, and says what is wrong on the way and how to mend it."""

import os
from collections.abc import Iterator
from pathlib import Path

from vloop_otel.model.errors import InputError, StoreError, StoreUnavailableError
from vloop_otel.monitor.doctor import paging, sending, stored
from vloop_otel.monitor.doctor.finding import Finding
from vloop_otel.monitor.ingest.journal import take_journal
from vloop_otel.monitor.settings import Settings, load_settings, settings_path
from vloop_otel.monitor.settings.file import nearest
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.otlp.destination import endpoint_from_environment

__all__ = ["Finding", "diagnose"]

VARIABLES = (
    "VLOOP_CLICKHOUSE_PASSWORD",
    "VLOOP_CLICKHOUSE_URL",
    "VLOOP_CONFIG",
    "VLOOP_CONTENT",
    "VLOOP_DIR",
    "VLOOP_ENDPOINT",
    "VLOOP_JOURNAL_MAX_BYTES",
    "VLOOP_TOKEN",
)


def diagnose(directory: Path, url: str | None, now: float) -> Iterator[Finding]:
    """Notifies no one, and creates no store on a machine that only sends events."""
    settings = None
    try:
        settings = load_settings()
        yield Finding("settings", "ok", f"{path} is valid." if (path := settings_path()) else "The defaults apply.")
    except InputError as error:
        yield Finding("settings", "problem", str(error), "Mend the file. No other command runs until then.")
    yield from _stray_variables()
    yield from sending.journal(directory, now)
    if endpoint := endpoint_from_environment():
        yield sending.endpoint(endpoint)
    if settings and settings.notifiers:
        yield from paging.notifiers(settings)
    if url or (directory / "store").exists() or (directory.is_dir() and not endpoint):
        yield from _store(directory, url, settings or Settings(), now)
    elif not endpoint:
        mend = "Call vloop.configure() in your program and run it, or set VLOOP_DIR to the folder that it writes to."
        yield Finding("store", "warning", f"Nothing has been recorded in {directory.absolute()}.", mend)


def _stray_variables() -> Iterator[Finding]:
    known = [name.removeprefix("VLOOP_") for name in VARIABLES]
    for name in sorted(os.environ):
        stray = name.upper().startswith("VLOOP_") and name not in VARIABLES and not name.startswith("VLOOP_TEST_")
        if stray and (close := nearest(name[len("VLOOP_") :], known, cutoff=0.75)):
            yield Finding("settings", "warning", f"Nothing reads {name}.", f"The nearest variable is VLOOP_{close}.")


def _store(directory: Path, url: str | None, settings: Settings, now: float) -> Iterator[Finding]:
    try:
        with open_store(directory, url) as store:
            take_journal(store, directory)
            refresh(store, now, abandon_after=settings.abandon_after_s)
            version = store.value("SELECT version()")
            yield Finding("store", "ok", f"ClickHouse {version} at {store.description}.")
            yield from stored.events(store, settings, now)
            yield from paging.evaluation(store, settings, now)
            yield from paging.deliveries(store, settings, now)
    except StoreUnavailableError as error:
        mend = "Start ClickHouse, or correct the host and HTTP port in VLOOP_CLICKHOUSE_URL. Events wait meanwhile."
        yield Finding("store", "problem", str(error), mend)
    except StoreError as error:
        mend = (
            "Check the user, password and grants in VLOOP_CLICKHOUSE_URL." if url else "Check the disk and its space."
        )
        yield Finding("store", "problem", str(error), mend)
    except InputError as error:
        yield Finding("store", "problem", str(error))
    except ModuleNotFoundError:
        mend = "Run pip install 'vloop-otel[all]', or set VLOOP_CLICKHOUSE_URL."
        yield Finding("store", "problem", "Embedded ClickHouse is not installed.", mend)
