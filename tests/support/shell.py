"""Runs shell scripts that use the wrappers, as real processes, and reads what they recorded."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from tests.support.delivery import drain
from vloop_otel.model.pricing import price

GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
GIT |= {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def environment(**extra):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, **GIT, "PATH": path, **{name: str(value) for name, value in extra.items()}}


@contextmanager
def started(folder, *command, env=None, **options):
    """In a process group of its own, of which nothing outlives the block."""
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"process_group": 0} | options
    with subprocess.Popen(command, cwd=folder, env=environment(**env or {}), **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finished(folder, *command, given=b"", **options):
    with started(folder, *command, **options) as process:
        out, err = process.communicate(given, timeout=120)
    return SimpleNamespace(code=process.returncode, out=out, err=err)


def sh(folder, script, **options):
    result = finished(folder, "sh", "-ec", script, **options)
    assert result.code == 0, result
    return result.out.decode()


def loop(folder, script, *flags, **options):
    """One run of a script, with what it printed and what it recorded."""
    result = finished(folder, "vloop", "loop", "fix", *flags, "--", "sh", "-c", script, **options)
    [run] = runs(folder)
    vars(run).update(vars(result))
    return run


def runs(folder):
    """Those recorded since the last call, in the order started."""
    by_run = {}
    for event in sorted(drain(folder / ".vloop"), key=lambda event: event["ts"]):
        if "run_id" in event:
            price(event)
            by_run.setdefault(event["run_id"], []).append(event)
    return [_run(events) for events in by_run.values()]


def _run(events):
    def total(name):
        known = [event[name] for event in events if name in event]
        return round(sum(known), 9) if known else None

    checks = [event for event in events if event["kind"] == "check"]
    return SimpleNamespace(
        events=events,
        start=events[0],
        outcome=events[-1].get("outcome"),
        attempts=max(event.get("attempt", 0) for event in events),
        checks=checks,
        verdicts=[(check["attempt"], check["verdict"]) for check in checks],
        generates=[event for event in events if event["kind"] == "generate"],
        tokens=(total("input_tokens"), total("output_tokens")),
        usd=total("usd"),
    )
