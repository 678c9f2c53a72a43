"""Monitoring for verification loops: generate, check, retry with the reason.

import vloop_otel as vloop

vloop.configure()

@vloop.generate(model="gpt-4o")
def write_sql(task, feedback=None): ...

@vloop.verify(stage="apply", rejects=sqlite3.Error)
def apply_to_scratch_db(sql): ...

@vloop.loop("migration", max_attempts=3)
def migrate(task): ...
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vloop_otel import integrations, testing
    from vloop_otel.model.verdicts import Verdict
    from vloop_otel.reasons.fingerprint import fingerprint
    from vloop_otel.runtime.config import configure, flush, shutdown
    from vloop_otel.runtime.usage.responses import Usage
    from vloop_otel.runtime.wrapping.decorators import bind, generate, label, loop, spend, usage, verify
    from vloop_otel.runtime.wrapping.run import Run, current_run, resume, run

__all__ = [
    "Run",
    "Usage",
    "Verdict",
    "bind",
    "configure",
    "current_run",
    "fingerprint",
    "flush",
    "generate",
    "integrations",
    "label",
    "loop",
    "resume",
    "run",
    "shutdown",
    "spend",
    "testing",
    "usage",
    "verify",
]

# Loaded on first use, so that the monitor, which lives in this package too, never loads the runtime.
_MODULES = {
    "reasons.fingerprint": ("fingerprint",),
    "model.verdicts": ("Verdict",),
    "runtime.config": ("configure", "flush", "shutdown"),
    "runtime.wrapping.decorators": ("bind", "generate", "label", "loop", "spend", "usage", "verify"),
    "runtime.usage.responses": ("Usage",),
    "runtime.wrapping.run": ("Run", "current_run", "resume", "run"),
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name):
        if name == "integrations":
            return import_module(f"{__name__}.integrations")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        for module, names in _MODULES.items():
            loaded = import_module(f"{__name__}.{module}")
            globals().update({each: getattr(loaded, each) for each in names})
        import_module(f"{__name__}.testing")
        return globals()[name]

    def __dir__():
        return __all__
