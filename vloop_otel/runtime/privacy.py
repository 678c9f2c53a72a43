"""Decides what of the user's text may leave the process, and in what form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from vloop_otel.model.attributes import BadAttributeError, updated
from vloop_otel.model.events import Event
from vloop_otel.model.verdicts import Verdict, reason_text
from vloop_otel.reasons.deferred import can_wait
from vloop_otel.reasons.describe import describe
from vloop_otel.reasons.scrub import scrub, scrub_attribute
from vloop_otel.runtime.faults import contain, contained

Content = Literal["none", "template", "reason", "full"]

NAME_LIMIT = 200
CONTENT_LIMIT = 32_000
_SCRUB_MARGIN = 8_000  # read past the cut, so that a secret that straddles it is still recognised
_REDACTION_FAILED = "the redact hook failed", "It must return a str. The text that it was given is not recorded."


def clean_name(value: object) -> str:
    """A model, stage, version or the like, as short text that can be encoded."""
    text = (value if type(value) is str else str(value))[:NAME_LIMIT]
    return text if text.isascii() else _encodable(text)


def _encodable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()


def _refuse_attribute(error: BadAttributeError) -> None:
    contain("an attribute was left out", advice=f"The run is recorded without it: {error}.")


@dataclass(frozen=True, slots=True)
class Privacy:
    content: Content = "reason"
    redact: Callable[[str], str] | None = None

    def reason(self, verdict: Verdict) -> Event:
        """The reason, fingerprint, template and signature of a rejection, or a reason that the rest follows from."""
        text, code = "", None
        try:
            code = None if verdict.code is None else clean_name(verdict.code)
            text = reason_text(verdict.reason)
        except Exception as error:
            contain("a reason could not be turned into text", error, "The rejection is counted without it.")
        if not text and code is None and isinstance(verdict.reason, BaseException):
            code = type(verdict.reason).__name__
        try:
            if code is None and self.redact is None and self.content in ("reason", "full") and can_wait(text):
                return {"reason": text}
            keep = "reason" if self.content == "full" else self.content
            return describe(text, code=code, keep=keep, redact=self.redact)
        except Exception as error:
            if self.redact is None:
                raise
            contain(_REDACTION_FAILED[0], error, _REDACTION_FAILED[1])
            return describe(text, code=code, keep="none")

    def text(self, value: object, limit: int = CONTENT_LIMIT) -> str:
        """Any value as redacted, scrubbed and cut text; empty if that cannot be done."""
        with contained("a value could not be turned into text", "It was left out."):
            text = _encodable((value if isinstance(value, str) else repr(value))[: limit + _SCRUB_MARGIN])
            with contained(*_REDACTION_FAILED):
                return _encodable(scrub(self.redact(text) if self.redact else text)[:limit])
        return ""

    def attributes(self, stored: dict[str, str], given: Mapping[str, object]) -> dict[str, str]:
        """A run's attributes, with those of the given ones that are good."""
        try:
            return updated(stored, given, self._attribute if self.redact else scrub_attribute, _refuse_attribute)
        except Exception as error:
            contain("attributes could not be read", error, "Give a dict of text, numbers and bools.")
            return stored

    def _attribute(self, key: str, value: str) -> str:
        return scrub_attribute(key, self.text(value))

    def call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        """A call's arguments, one to a line."""
        lines = [*map(self.text, args), *(f"{name}={self.text(value)}" for name, value in kwargs.items())]
        return _encodable("\n".join(lines)[:CONTENT_LIMIT])
