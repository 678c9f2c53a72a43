"""Runs `vloop` as its user would."""

import json
import os
import subprocess
import sys


def vloop(folder, *args, code=0, env=None, stdin=None):
    """Run a command in `folder`, whose `.vloop` is then the store. Fails unless it exits with `code`."""
    result = subprocess.run(
        [sys.executable, "-m", "vloop_otel.cli", *map(str, args)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def vloop_json(folder, *args, **options):
    return json.loads(vloop(folder, *args, "--json", **options).stdout)
