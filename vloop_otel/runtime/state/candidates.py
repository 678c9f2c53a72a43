"""A candidate: its hash, how it stands with the checks, and which values are it."""

import weakref
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import orjson

from vloop_otel.model.events import StepVerdict
from vloop_otel.model.interrupts import raise_interrupt, reraise_interrupt, suppress
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.usage.texts import response_texts

_SHORTEST_EXCERPT = 8
_HASHER = blake2b(digest_size=8)
_JSON = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY


def text_of(value: object) -> str | None:
    """The text of a string or of a provider's response."""
    if isinstance(value, str):
        return value
    if value is NOTHING or value is None:
        return None
    with suppress(Exception):  # the user's own object, whose attributes may do anything
        return next(iter(response_texts(value)), None) or None
    return None


def digest(value: object) -> str:
    """A hash of the value's content. Empty for what has none that we can see, such as None, a path or a handle."""
    if isinstance(value, str):
        data = value.encode("utf-8", "surrogatepass")
    elif isinstance(value, bytes | bytearray):
        data = bytes(value)
    elif value is None or value is NOTHING or isinstance(value, bool):
        return ""
    else:
        try:
            data = orjson.dumps(value, default=_fields, option=_JSON)
        except TypeError as error:
            reraise_interrupt(error)
            # orjson wraps what is raised in `_fields`, less its traceback. All but our own refusal is an interrupt.
            cause = error.__cause__ if "not JSON serializable" in str(error) else None
            if not isinstance(cause, _Opaque | RecursionError | None):
                raise_interrupt(cause)
            return ""
    hasher = _HASHER.copy()  # cheaper than a new one
    hasher.update(data)
    return hasher.hexdigest()


class _Opaque(Exception):
    pass


def _fields(value: Any) -> object:
    with suppress(Exception):
        if hasattr(type(value), "__pydantic_fields__"):
            return vars(value)
        if isinstance(value, tuple):
            return list(value)
    raise _Opaque


class Candidate:
    __slots__ = ("_value", "claims", "evidence_after", "id", "latest", "passes", "sha", "stand_in", "text")

    def __init__(self, id: str = "", value: object = NOTHING, made_at: int = 0) -> None:
        self.id = id
        # It may own a sandbox or a GPU's memory, which must be freed when the program drops it.
        self._value = weakref.ref(value) if type(value).__weakrefoffset__ else value
        self.text = value if type(value) is str else text_of(value)
        self.sha = digest(value if self.text is None else self.text)
        self.latest: dict[str, StepVerdict] = {}  # by gating stage
        self.passes: dict[str, int] = {}  # by gating stage, since the last verdict that was not a pass
        self.claims: dict[str, int] = {}  # checks begun, by stage
        self.evidence_after = {"": made_at}  # by stage; under "", for every stage
        self.stand_in: Sequence[object] = ()  # the arguments of a check that was tied to it by order alone

    @property
    def value(self) -> object:
        if type(self._value) is not weakref.ref:
            return self._value
        return NOTHING if (value := self._value()) is None else value

    def judge(self, stage: str, verdict: StepVerdict) -> None:
        self.latest[stage] = verdict
        if verdict == "accepted":
            self.passes[stage] = self.passes.get(stage, 0) + 1
        else:
            self.passes.clear()

    def standing(self, required_passes: int) -> StepVerdict:
        standing: StepVerdict = "accepted" if self.passes else "unknown"
        for verdict in self.latest.values():
            if verdict == "rejected":
                return verdict
            if verdict != "accepted":
                standing = "unknown"
        if standing == "accepted" and required_passes > 1 and max(self.passes.values()) < required_passes:
            return "unknown"
        return standing

    @property
    def rejected(self) -> bool:
        return "rejected" in self.latest.values()

    def fresh_after(self, stage: str) -> int:
        """The time after which evidence for a check at this stage must have been gathered."""
        after = self.evidence_after
        return max(after[""], after[stage]) if stage in after else after[""]

    def awaits(self, stage: str, required_passes: int) -> bool:
        return self.claims.get(stage, 0) < required_passes and not self.rejected


def find(candidates: Sequence[Candidate], values: Sequence[object]) -> list[Candidate]:
    """The candidates that one of the values is: the same object, else the same content, else an excerpt of it."""
    values = [value for value in values if value is not None and not isinstance(value, bool)]
    if found := [each for each in candidates if any(each.value is value for value in values)]:
        return found
    texts = [text_of(value) for value in values]
    hashes = {digest(value if text is None else text) for value, text in zip(values, texts, strict=True)} - {""}
    if found := [each for each in candidates if each.sha in hashes]:
        return found
    excerpts = [text for text in texts if text and len(text) >= _SHORTEST_EXCERPT]
    holders = ([each for each in candidates if each.text and excerpt in each.text] for excerpt in excerpts)
    return min(filter(None, holders), key=len, default=[])  # all of them may quote the task
