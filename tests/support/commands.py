"""Runs `vloop` as its user would: in this process where that is sound, since starting Python costs a second."""

import io
import json
import logging
import os
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

_READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ", "TMPDIR")


def vloop(folder, *args, code=0, env=None, stdin=None, process=False):
    """Run a command in `folder`, whose `.vloop` is then the store. Fails unless it exits with `code`.

    It gets a process of its own with `process=True`, if `env` has a variable that Python reads at start, or while
    this process has an embedded store open. Ask for one to test signals, imports or commands that run side by side.
    """
    args, env = [str(arg) for arg in args], env or {}
    apart = process or any(name.startswith(_READ_AT_START) for name in env) or _chdb_is_open()
    result = (_in_subprocess if apart else _in_process)(folder, args, {**os.environ, **env}, stdin)
    assert result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def vloop_json(folder, *args, **options):
    return json.loads(vloop(folder, *args, "--json", **options).stdout)


def _in_subprocess(folder, args, env, stdin):
    command = [sys.executable, "-m", "vloop_otel.cli", *args]
    return subprocess.run(command, cwd=folder, env=env, input=stdin, capture_output=True, text=True, timeout=240)


def _in_process(folder, args, env, stdin):
    from vloop_otel.cli import run

    given, out, err = (_stream(text) for text in (stdin or "", "", ""))
    err.reconfigure(errors="backslashreplace")
    with (
        chdir(folder),
        mock.patch.dict(os.environ, {name: str(value) for name, value in env.items()}),
        mock.patch.multiple(sys, stdin=given, stdout=out, stderr=err),
        _fresh_logging(),
    ):
        code = run(args)
    texts = (io.TextIOWrapper(io.BytesIO(each.buffer.getvalue()), "utf-8").read() for each in (out, err))
    return subprocess.CompletedProcess(args, code, *texts)


class _Kept(io.BytesIO):
    def close(self):
        """What a command wrote is still to be read."""


def _stream(text):
    return io.TextIOWrapper(_Kept(text.encode()), "utf-8", write_through=True)


@contextmanager
def _fresh_logging():
    """The command sets up logging as in a new process, and leaves pytest's as it was."""
    ours = logging.getLogger("vloop_otel")
    level = ours.level
    with mock.patch.object(logging.root, "handlers", []):
        yield
    ours.setLevel(level)


def _chdb_is_open():
    """chdb opens one folder at a time in a process, and holds that folder's `status` file meanwhile."""
    if "chdb" not in sys.modules:
        return False
    descriptors = Path("/proc/self/fd")
    return not descriptors.exists() or any(os.path.realpath(fd).endswith("/status") for fd in descriptors.iterdir())
