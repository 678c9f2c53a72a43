"""What happens without a framework, or with a wrong release of it. These need no framework."""

import subprocess
import sys
from contextlib import suppress
from importlib import metadata

import pytest

from tests.integrations.offline import offline
from tests.support.needs import ROOT
from vloop_otel import integrations

each_adapter = pytest.mark.parametrize("name", integrations.__all__)


@each_adapter
def test_a_missing_framework_is_named_with_the_command_that_installs_it(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"{name} adapter needs .* not installed. .*pip install '[a-z-]+>=\d"):
        getattr(integrations, name).instrument(object(), loop="ages")


@each_adapter
def test_an_old_release_is_refused(name, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda _: "0.1.2")
    with pytest.raises(ImportError, match=r"supports .*>=.*, but 0.1.2 is installed. .*pip install"):
        getattr(integrations, name).instrument(object(), loop="ages")


@each_adapter
def test_a_later_major_release_is_warned_of(name, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda _: "99.0.0rc1")
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.warns(RuntimeWarning, match="but 99.0.0rc1 is installed"), pytest.raises(ModuleNotFoundError):
        getattr(integrations, name).instrument(object(), loop="ages")


def test_importing_the_adapters_imports_no_framework():
    program = (
        "import sys, vloop_otel as vloop\n"
        "names = vloop.integrations.__all__\n"
        "assert all(callable(getattr(vloop.integrations, name).instrument) for name in names)\n"
        "assert not set(names) & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@each_adapter
def test_the_docs_give_the_release_that_is_tested(name):
    pins = "".join(path.read_text() for path in (ROOT / "tests/integrations/requirements").iterdir())
    pin = next(line for line in pins.splitlines() if line.startswith(name.replace("_", "-")))
    row = next(
        line for line in (ROOT / "docs/guides/frameworks.md").read_text().splitlines() if f"with_{name}.py" in line
    )
    assert f"| {pin.partition('==')[2]} |" in row


def test_the_guard_fails_a_test_that_swallows_its_refusal():
    with pytest.raises(AssertionError, match="tried to reach"), offline(), suppress(OSError):
        sys.audit("socket.connect", None, ("elsewhere.invalid", 443))  # the event alone: no socket is opened
