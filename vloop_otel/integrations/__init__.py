"""One module for each framework. Each has `instrument(target, loop=...)`, which imports the framework."""

from importlib import import_module
from types import ModuleType

from vloop_otel.integrations._frameworks import SUPPORTED

__all__ = list(SUPPORTED)


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"vloop has no adapter {name!r}; it has {', '.join(__all__)}")
    return import_module(f"{__name__}.{name}")
