"""Imports a framework once its adapter is used, and makes the stand-ins for its objects."""

import copy
import re
import warnings
from importlib import import_module, metadata
from typing import Any

# Every adapter, by the name of its module and its framework's: the distribution,
# and the oldest release that has the hooks that we use.
SUPPORTED = {
    "dspy": ("dspy", (3, 5)),
    "guardrails": ("guardrails-ai", (0, 11)),
    "instructor": ("instructor", (1, 18)),
    "langchain": ("langchain", (1, 7)),
    "langgraph": ("langgraph", (1, 3)),
    "openevolve": ("openevolve", (0, 4)),
    "pydantic_ai": ("pydantic-ai-slim", (2, 82)),
    "tenacity": ("tenacity", (9, 0)),
}
_ORIGINAL = "__vloop_original__"


def require(name: str) -> Any:
    """The framework's module. A later major version is only warned of, since an upgrade must not stop a program."""
    distribution, oldest = SUPPORTED[name]
    wanted = f"{distribution}>={oldest[0]}.{oldest[1]},<{oldest[0] + 1}"
    remedy = f"Install it with: pip install '{wanted}'"
    try:
        installed = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        installed = ""  # absent, or bundled without its metadata
    release = tuple(map(int, re.findall(r"\d+", installed or "")[:2]))
    unsupported = f"vloop's {name} adapter supports {wanted}, but {installed} is installed."
    if release and release < oldest:
        raise ImportError(f"{unsupported} {remedy}", name=name)
    if release and release[0] > oldest[0]:
        warnings.warn(f"{unsupported} Its counts may be wrong. Upgrade vloop-otel.", RuntimeWarning, stacklevel=3)
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        message = f"vloop's {name} adapter needs {distribution}, which is not installed. {remedy}"
        raise ModuleNotFoundError(message, name=name) from None


def wrong_target(name: str, expected: str, target: object) -> TypeError:
    return TypeError(f"vloop's {name} adapter takes {expected}, not a {type(target).__name__}")


def original_class(target: object) -> Any:
    """The class to derive a stand-in from: never an earlier stand-in's, so that instrumenting twice counts once."""
    return vars(type(target)).get(_ORIGINAL, type(target))


def stand_in(target: Any, subclass: type) -> Any:
    """A shallow copy of the target whose class is `subclass`. It passes the framework's own isinstance checks."""
    original = subclass.__base__
    setattr(subclass, _ORIGINAL, original)
    for name in ("__name__", "__qualname__"):  # frameworks name their spans and log lines after the class
        setattr(subclass, name, getattr(original, name))
    twin = copy.copy(target)
    object.__setattr__(twin, "__class__", subclass)
    return twin
