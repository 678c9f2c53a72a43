"""The decorators' options. They are checked when the decorator is applied, so that a mistake shows at start-up.

The checks are not pydantic's, whose import takes longer than the whole runtime's.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import Any, Literal, TypedDict, get_args

from vloop_otel.model.dimensions import DIMENSIONS
from vloop_otel.model.events import VerifierKind
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.privacy import NAME_LIMIT, clean_name
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.usage.responses import Usage

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Text = str | int | Callable[..., object] | None  # a value, or a function of the decorated call's arguments
Attributes = Mapping[str, object] | Callable[..., Mapping[str, object] | None] | None
Exceptions = type[BaseException] | tuple[type[BaseException], ...]
Price = float | Callable[[Any], float | None] | None  # US dollars, or a function of the call's result

# A loop's options that become text on its start and end.
TEXT_OPTIONS = ("task", *(each.name for each in DIMENSIONS if each.scope == "run"))


class AdapterKeywords(TypedDict, total=False):
    """What every adapter takes."""

    max_attempts: int | None
    required_passes: int
    version: Text
    variant: Text
    task: object
    attributes: Attributes
    pauses: Exceptions


class LoopKeywords(AdapterKeywords, total=False):
    """What `vloop.loop`, `vloop.run` and the adapters of tool-using agents take."""

    agent: bool


@dataclass(frozen=True, slots=True)
class LoopOptions:
    name: str
    max_attempts: int | None = None
    required_passes: int = 1
    version: Text = None
    variant: Text = None
    task: object = None
    attributes: Attributes = None
    pauses: Exceptions = ()
    agent: bool = False

    def __post_init__(self) -> None:
        check_name("A loop's name", self.name)
        if self.max_attempts is not None:
            check_count("max_attempts", self.max_attempts)
        check_count("required_passes", self.required_passes)
        if not (self.attributes is None or callable(self.attributes) or isinstance(self.attributes, Mapping)):
            raise TypeError(f"attributes must be a dict, or a function that gives one, not {self.attributes!r}")
        _settle_exceptions(self, "pauses")
        if type(self.agent) is not bool:
            raise TypeError(f"agent must be True or False, not {self.agent!r}")


@dataclass(frozen=True, slots=True, kw_only=True)
class StepOptions:
    name: str  # the generate function's, or the stage
    model: Text = None
    usd: Price = None
    usd_per_hour: float | None = None
    usage: Callable[[Any], object] | Usage | None = None
    rejects: Exceptions = ()
    candidates: bool | int | Callable[[Any], Any] = False
    kind: VerifierKind = "code"
    gate: bool = True
    verdict: Callable[[Any], object] | None = None
    phase: Literal["generate", "verify", "spend"]
    took: float | None = NOTHING  # given for a step that a hook reports when it is over; None if unknown
    span_name: str = field(init=False)
    priced: bool = field(init=False)  # whether an option says what it spends

    def __post_init__(self) -> None:
        check_name("stage", self.name)
        if self.model is not None and not callable(self.model):
            check_name("model", self.model)
        if self.usd is not None and not callable(self.usd):
            check_amount("usd", self.usd)
        if self.usd_per_hour is not None:
            check_amount("usd_per_hour", self.usd_per_hour)
        if not isinstance(self.usage, Usage):
            check_function("usage", self.usage)
        check_function("verdict", self.verdict)
        _settle_exceptions(self, "rejects")
        if not isinstance(self.candidates, int) and not callable(self.candidates):
            raise TypeError(f"candidates must be True or a function of the result, not {self.candidates!r}")
        object.__setattr__(self, "span_name", f"{self.phase} {self.name}")
        object.__setattr__(self, "priced", (self.usd, self.usd_per_hour, self.usage) != (None, None, None))
        if self.kind not in get_args(VerifierKind):
            raise ValueError(f"kind must be 'code', 'judge' or 'human', not {self.kind!r}")
        if not isinstance(self.gate, bool):
            raise TypeError(f"gate must be True or False, not {self.gate!r}")


def check_keywords(given: Mapping[str, object], function: str, keywords: type) -> None:
    known = keywords.__annotations__
    for name in given.keys() - known:
        raise TypeError(f"{function}() has no option {name!r}; it takes {', '.join(known)}")


def check_name(what: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {value!r}")
    if not value.strip() or len(value) > NAME_LIMIT or not value.isprintable():
        raise ValueError(f"{what} must be 1 to {NAME_LIMIT} printable characters, not {value[:NAME_LIMIT]!r}")


def check_count(what: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{what} must be an int, not {value!r}")
    if value < 1:
        raise ValueError(f"{what} must be 1 or more, not {value}")


def check_amount(what: str, value: object) -> None:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"{what} must be a number of US dollars, not {value!r}")
    if not isfinite(value) or value < 0:
        raise ValueError(f"{what} must be zero or more, not {value}")


def check_function(what: str, value: object) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{what} must be a function, not {value!r}")


def _settle_exceptions(options: object, what: str) -> None:
    given = getattr(options, what)
    kinds = tuple(given) if isinstance(given, tuple | list | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise TypeError(f"{what} must be an exception class or a tuple of them, not {given!r}")
    object.__setattr__(options, what, kinds)


def ask(option: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call one of the user's callbacks; None if it fails."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        contain(f"the {option} callback failed", error, "The call is recorded without it.")
        return None


def text_option(
    option: str, value: object, args: tuple[Any, ...], kwargs: dict[str, Any], form: Callable[[Any], str] = clean_name
) -> str:
    if callable(value):
        value = ask(option, value, *args, **kwargs)
    return "" if value is None else ask(option, form, value) or ""
