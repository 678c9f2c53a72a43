"""The way from the user's process to the receiver."""

import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

import httpx

from vloop_otel.journal.files import backlog, exit_event, journal_folder
from vloop_otel.model.units import counted, duration
from vloop_otel.monitor.doctor.finding import Finding
from vloop_otel.otlp.destination import destination
from vloop_otel.otlp.encode import encode_request

_LOW_DISK = 512 * 2**20
_STALE_S = 600
_TIMEOUT_S = 5
_START = "Start `vloop serve` or the Collector there, or correct VLOOP_ENDPOINT. Events wait in the journal meanwhile."
_FIXES = {
    401: "Set VLOOP_TOKEN or VLOOP_INGEST_TOKEN, with VLOOP_ENDPOINT, or correct OTEL_EXPORTER_OTLP_HEADERS.",
    403: "Set VLOOP_TOKEN or VLOOP_INGEST_TOKEN as on the server, or correct OTEL_EXPORTER_OTLP_HEADERS.",
    404: "Give the receiver's base URL, such as http://localhost:4318. A Collector needs a logs pipeline.",
    503: "Its store is down or it is overloaded: run `vloop doctor` there. Events wait in the journal meanwhile.",
}


def journal(directory: Path, now: float) -> Iterator[Finding]:
    folder = journal_folder(directory).absolute()
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (existing.is_dir() and os.access(existing, os.R_OK | os.W_OK | os.X_OK)):
        fix = "Run as the user that owns it, or set VLOOP_DIR to a folder that you can write."
        yield Finding("journal", "problem", f"{existing} is not a folder that this user can write.", fix)
        return
    if (free := shutil.disk_usage(existing).free) < _LOW_DISK:
        fix = "Free some space, or set [retention] in vloop.toml. Events are dropped when the disk is full."
        yield Finding("journal", "warning", f"Only {free // 2**20} MiB are free under {existing}.", fix)
    waiting = backlog(directory)
    if waiting.refused_files:
        message = f"The backend refused {waiting.refused_files} batch(es), kept as *.refused in {folder}."
        yield Finding("journal", "warning", message, "Its log says why. Delete the files once you have looked.")
    if waiting.newer_files:
        message = f"Not being read: {counted(waiting.newer_files, 'file')} in {folder} from a newer vloop."
        yield Finding("journal", "problem", message, "Run pip install --upgrade vloop-otel.")
    if waiting.oldest is None:
        yield Finding("journal", "ok", f"Nothing waits in {folder}.")
        return
    age = max(now - waiting.oldest, 1)
    message = f"{-(-waiting.bytes // 1024):,} KiB wait in {folder}, the oldest for {duration(age)}."
    fix = "With an endpoint, the next process that starts ships them. Without one, any vloop command takes them in."
    yield Finding("journal", "warning", message, fix) if age > _STALE_S else Finding("journal", "ok", message)


def endpoint(now: float) -> Finding:
    """Sends one event that changes no figure. A Collector would answer an empty export without passing it on."""
    try:
        target = destination()
    except ValueError as error:
        return Finding("endpoint", "problem", str(error))
    try:
        if target.grpc:
            host, _, port = target.url.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _TIMEOUT_S).close()
            fix = "Run `vloop doctor` at the monitor to see whether they arrive. `vloop serve` takes HTTP, not gRPC."
            return Finding("endpoint", "warning", f"{target.shown} takes connections, but no events were tried.", fix)
        headers = {**target.headers, "content-type": "application/x-protobuf"}
        probe = encode_request([exit_event("probe", int(now * 1e9))], {})
        response = httpx.post(
            target.url, content=probe, headers=headers, verify=target.ssl_context(), timeout=_TIMEOUT_S
        )
    except (OSError, httpx.HTTPError, httpx.InvalidURL) as error:
        tls = "Use http:// if it has no TLS, or set OTEL_EXPORTER_OTLP_CERTIFICATE to its authority's certificate."
        message = f"{target.shown} cannot be reached: {error}"
        return Finding("endpoint", "problem", message, tls if "SSL" in str(error) else _START)
    if not response.is_success:
        fix = _FIXES.get(response.status_code, "Check that this is the URL of an OTLP/HTTP receiver.")
        return Finding("endpoint", "problem", f"{target.shown} answers {response.status_code}.", fix)
    if response.content.lstrip().startswith(b"<"):
        return Finding("endpoint", "problem", f"{target.shown} answers with a web page.", _FIXES[404])
    return Finding("endpoint", "ok", f"{target.shown} takes events. `vloop doctor` at the monitor shows what arrives.")
