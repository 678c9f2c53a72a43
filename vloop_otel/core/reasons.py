"""Turns a rejection's reason into the fields of an event."""

from collections.abc import Callable
from typing import Literal

from vloop_otel.core.events import Event
from vloop_otel.core.fingerprint import fingerprint, signature
from vloop_otel.core.scrub import scrub


def describe(
    reason: str,
    *,
    code: str | None = None,
    keep: Literal["none", "template", "reason"] = "reason",
    redact: Callable[[str], str] | None = None,
) -> Event:
    reason = reason.encode("utf-8", "replace").decode()
    cause = fingerprint(reason)
    fields: Event = {"fingerprint": code or cause.id}
    if mark := signature(reason):
        fields["signature"] = mark
    if keep != "none":
        fields["template"] = code or scrub(redact(cause.template) if redact else cause.template)
    if keep == "reason" and mark:
        fields["reason"] = scrub(redact(reason) if redact else reason)[:2000]
    return fields
