"""Small attempt logs, and ways to read and store them."""

import json

from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.transfer.importing.checks import Causes
from vloop_otel.monitor.transfer.importing.ledger import Ledger
from vloop_otel.monitor.transfer.importing.load import read_files
from vloop_otel.monitor.transfer.importing.rows import Rows
from vloop_otel.monitor.transfer.importing.source import ImportOptions, Source

NOW = 1_780_000_000  # 28 May 2026
SECOND = 10**9


def row(run_id="a", attempt=1, accepted=True, **fields):
    return {"run_id": run_id, "loop": "sql", "attempt": attempt, "accepted": accepted, **fields}


def lines(*rows):
    return "".join(json.dumps(one) + "\n" for one in rows)


def saved(folder, content, name="log"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path, **options):
    """The checked rows of a file, without their places and empty values, and the ledger."""
    options = ImportOptions(**options)
    ledger = Ledger(options.skip_bad)
    rows = [one for table in Rows(Source(path.name, path, options, ledger), Causes()) for one in table.to_pylist()]
    return [{k: v for k, v in one.items() if v not in (None, "") and k not in ("line", "row")} for one in rows], ledger


def save(store, *paths, now=NOW, **options):
    """Import without deriving the figures, which takes most of the time."""
    with read_files([str(path) for path in paths], ImportOptions(**options)) as rows:
        return rows.save(store, now)


def load(store, *paths, now=NOW, **options):
    ledger = save(store, *paths, now=now, **options)
    refresh(store, now)
    return ledger


def figures(store):
    return {loop.loop: loop for loop in build_report(store).loops}


def said(ledger):
    return "\n".join(ledger.notes)
