"""Keeps the frameworks from the network: their telemetry is off, and any other way out is refused and reported."""

import ipaddress
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

QUIET = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OPENAI_API_KEY": "unused",
}
_guards = []


def _is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _audit(event, args):
    if not _guards or not event.startswith("socket."):
        return
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not _is_loopback(host):
        _guards[-1].append(host)
        raise ConnectionRefusedError(f"tests may not reach {host}")


sys.addaudithook(_audit)


@contextmanager
def offline():
    """Fails at the end if a connection was refused, since frameworks swallow the errors of their telemetry."""
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        Path(home, ".guardrailsrc").write_text("enable_metrics=false\nuse_remote_inferencing=false\n")
        for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
            patch.delenv(name)  # a proxy on loopback would be a way out
        for name, value in {**QUIET, "HOME": home}.items():
            patch.setenv(name, value)
        _guards.append([])
        try:
            yield
        finally:
            refused = _guards.pop()
    assert not refused, f"tried to reach {refused}"
