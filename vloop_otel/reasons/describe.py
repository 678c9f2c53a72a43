"""Turns a rejection's reason into the fields of an event."""

from collections.abc import Callable
from typing import Final, Literal

from vloop_otel.model.events import Event
from vloop_otel.reasons.fingerprint import MAX_TEMPLATE, fingerprint, signature
from vloop_otel.reasons.patterns import pattern
from vloop_otel.reasons.scrub import scrub
from vloop_otel.reasons.text import ERROR_MARKS, plain

MAX_REASON: Final = 2000

CUT: Final = "\n[... cut ...]\n"
# Compilers put the cause first, and tracebacks and test runners last.
_HEAD: Final = MAX_REASON // 2
_TAIL: Final = MAX_REASON - _HEAD - len(CUT)
_OPENING: Final = 150  # what is kept of the progress that comes before the first error
_AFTER_OPENING: Final = MAX_REASON - _OPENING - len(CUT)
_ERRORS = [pattern(word + rest) for word, rest in ERROR_MARKS.items()]
# How much of each end is redacted and scrubbed: far more than is kept, so a secret across the cut is seen whole.
_MARGIN: Final = 16_000

Redact = Callable[[str], str]


def describe(
    reason: str,
    *,
    code: str | None = None,
    keep: Literal["none", "template", "reason"] = "reason",
    redact: Redact | None = None,
) -> Event:
    """The `fingerprint`, `signature`, `template` and `reason` fields for a rejection.

    The fingerprint and the signature come from the reason as given. A `code` stands in for both the fingerprint
    and the template. An exception from `redact` reaches the caller, so that unredacted text is never returned.
    """
    if code and (code := scrub(plain(code[:_MARGIN])).strip()[:MAX_TEMPLATE]):
        cause = template = code
    else:
        cause, template = fingerprint(reason)
    fields: Event = {"fingerprint": cause}
    if mark := signature(reason):
        fields["signature"] = mark
    if keep != "none":
        fields["template"] = _clean(template, redact)[:MAX_TEMPLATE] if redact else template
    if keep == "reason" and mark:
        fields["reason"] = _excerpt(reason, redact)
    return fields


def _excerpt(reason: str, redact: Redact | None) -> str:
    if len(reason) > 2 * _MARGIN:
        head, tail = _clean(reason[:_MARGIN], redact), _clean(reason[-_MARGIN:], redact)
    else:
        head = tail = _clean(reason, redact)
        if len(head) <= MAX_REASON:
            return head
    error = min((found.start() for mark in _ERRORS if (found := mark.search(head))), default=0)
    if error > _HEAD // 2:
        start = max(head.rfind("\n", 0, error) + 1, error - _HEAD // 4)
        if head is not tail or len(head) - start > _AFTER_OPENING:
            head = head[:_OPENING] + CUT + head[start:]
        elif len(head) - start > _TAIL:
            return head[:_OPENING] + CUT + head[-_AFTER_OPENING:]
    return head[:_HEAD] + CUT + tail[-_TAIL:]


def _clean(text: str, redact: Redact | None) -> str:
    text = plain(text)
    return scrub(plain(redact(text)) if redact else text)
