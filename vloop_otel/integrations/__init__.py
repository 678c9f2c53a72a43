"""One module for each framework. Each has `instrument(target, loop=...)`, which imports the framework."""

from importlib import import_module
from types import ModuleType

__all__ = ["dspy", "guardrails", "instructor", "langgraph", "openevolve", "pydantic_ai", "tenacity"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"vloop has no adapter {name!r}; it has {', '.join(__all__)}")
    return import_module(f"{__name__}.{name}")
