"""What today's rules make of a rejection that other rules described, as far as its stored fields can tell."""

from typing import NamedTuple

from vloop_otel.reasons.describe import CUT
from vloop_otel.reasons.fingerprint import digest, fingerprint
from vloop_otel.reasons.fingerprint.diagnostics import has_compiler_error
from vloop_otel.reasons.version import PREFIX, RULES


class Description(NamedTuple):
    fingerprint: str
    template: str
    signature: str


def reread(stored: Description, reason: str) -> tuple[Description, bool]:
    """The description, the same as stored if it would count the same, and whether its cause is certain."""
    mark, _, rules = stored.signature.partition("~")
    # Only then was nothing cut, scrubbed or redacted.
    whole = bool(reason) and any(digest(reason, each) == mark for each in range(max(int(rules or 1), 1), RULES + 1))
    # The stamp stays, since it tells which senders are up to date.
    found = stored._replace(signature=digest(reason, RULES) + stored.signature[len(mark) :]) if whole else stored
    if not stored.fingerprint.startswith(PREFIX):
        return found, True
    if not reason:
        return found, False
    cause = fingerprint(reason)
    if cause.id == stored.fingerprint or (not whole and cause.template == stored.template):
        return found, True
    head = reason.partition(CUT)[0]
    # Nothing that was left out further down can change which error came first.
    if whole or (has_compiler_error(head) and fingerprint(head) == cause):
        found = found._replace(fingerprint=cause.id, template=cause.template)
    return found, whole
