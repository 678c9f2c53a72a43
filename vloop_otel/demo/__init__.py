"""A simulated incident, played through the real decorators, store and detectors."""

import os
import subprocess
import sys
from pathlib import Path

from vloop_otel.model.units import HOUR

# When things happen, in seconds before the end.
PROMPT_CHANGE = 30 * HOUR
TENANT_TRIGGER = 12 * HOUR
COLUMN_RENAME = 2 * HOUR

TENANT = "initech"  # whose database gets the trigger


def play(directory: Path, now: float) -> None:
    """Fill the store under `directory` with a history that ends at `now`, and evaluate its alerts."""
    # A process of its own, as a user's program has, and one that knows of no backend to send simulated runs to.
    command = [sys.executable, "-m", "vloop_otel.demo.workload", str(directory), str(now)]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("VLOOP_", "OTEL_", "PROMETHEUS_"))}
    with subprocess.Popen(command, env=environment) as application:
        from vloop_otel.monitor.detect.evaluate import evaluate
        from vloop_otel.monitor.ingest.journal import take_journal
        from vloop_otel.monitor.settings.alerts import defaults
        from vloop_otel.monitor.store import open_store
        from vloop_otel.monitor.store.derive import refresh

        with open_store(directory) as store:
            if application.wait():
                raise subprocess.CalledProcessError(application.returncode, command)
            take_journal(store, directory)
            refresh(store, now)
            evaluate(store, defaults, now)
