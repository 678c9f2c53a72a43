"""Fingerprints name the cause of a rejection; signatures show whether two reasons are the same."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import Final, NamedTuple

from vloop_otel.reasons.fingerprint.causes import causes
from vloop_otel.reasons.fingerprint.noise import without_noise
from vloop_otel.reasons.patterns import pattern
from vloop_otel.reasons.scrub import scrub, without_secrets
from vloop_otel.reasons.text import plain
from vloop_otel.reasons.version import PREFIX, RULES, STAMP

__all__ = ["MAX_TEMPLATE", "Fingerprint", "digest", "fingerprint", "signature"]

MAX_TEMPLATE: Final = 300

# How many characters are read closely at each end of a reason.
_WINDOW: Final = 128 * 1024
_MAX_CAUSES: Final = 3
_NO_REASON: Final = "(no reason given)"
# "1 row" and "2 rows", or a number and a text in one place, are the same cause.
_PLACEHOLDER = pattern(r"<(?:n|value|path|email|secret)>((?: [A-Za-z/]++){0,2})")


class Fingerprint(NamedTuple):
    """The cause of a rejection."""

    id: str
    """The same for one cause in every process. It is a hash of the template, so it lasts as long as that does."""
    template: str
    """The cause in words, with placeholders where the values were."""


def fingerprint(text: str) -> Fingerprint:
    """The cause that a verifier's message states, whatever the line, path, row, value or time."""
    if len(text) > 2 * _WINDOW:
        text = f"{text[:_WINDOW]} {text[-_WINDOW:]}"
    text = without_secrets(plain(text).strip())  # masking would remove what gives a secret away, but not always it
    found = causes(text) if text else [_NO_REASON]
    if len(found) > _MAX_CAUSES:
        found = sorted(set(found))[:_MAX_CAUSES]
    return _named("; ".join(found))


def signature(text: str) -> str:
    """A hash of the whole text less its noise, or "" if it is blank. Equal signatures mean no progress."""
    return (mark := digest(text, RULES)) and mark + STAMP


def digest(text: str, rules: int) -> str:
    """The hash in the signature that a version of the rules gives."""
    if len(text) <= 2 * _WINDOW:
        text = without_noise(plain(text), rules)
        return blake2b(text.encode(), digest_size=8).hexdigest() if text else ""
    if text.isspace():
        return ""
    # The middle of a huge text is hashed as it is. That can miss a repeat, but never invents one.
    hashed = blake2b(without_noise(plain(text[:_WINDOW]), rules).encode(), digest_size=8)
    end = len(text) - _WINDOW
    for start in range(_WINDOW, end, _WINDOW):
        hashed.update(text[start : min(start + _WINDOW, end)].encode("utf-8", "surrogatepass"))
    hashed.update(without_noise(plain(text[end:]), rules).encode())
    return hashed.hexdigest()


@lru_cache(maxsize=1024)
def _named(masked: str) -> Fingerprint:
    clauses = dict.fromkeys(_once(clause) for clause in scrub(" ".join(masked.split())).split("; "))
    key = "\n".join(sorted({_PLACEHOLDER.sub(_singular, clause) for clause in clauses}))
    template = "; ".join(clauses).replace(":; ", ": ").replace(".; ", ". ") or "<value>"
    if len(template) > MAX_TEMPLATE:
        template = f"{template[: MAX_TEMPLATE // 2 - 5]} ... {template[-MAX_TEMPLATE // 2 :]}"
    return Fingerprint(f"{PREFIX}{blake2b(key.encode(), digest_size=8).hexdigest()}", template)


def _once(clause: str) -> str:
    """The same complaint about each item of a list, said once."""
    parts = clause.split(", ")
    return ", ".join(dict.fromkeys(parts)) if all(" " in part for part in parts) else clause


def _singular(match: re.Match[str]) -> str:
    return "<>" + " ".join(word.removesuffix("s") for word in match[1].split())
