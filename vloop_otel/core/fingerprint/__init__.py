"""Fingerprints name the cause of a rejection; signatures tell whether two reasons are the same."""

import re
from hashlib import blake2b
from typing import NamedTuple

__all__ = ["Fingerprint", "fingerprint", "signature"]


class Fingerprint(NamedTuple):
    id: str
    template: str


def _hash(text: str) -> str:
    return blake2b(text.encode("utf-8", "replace"), digest_size=8).hexdigest()


def fingerprint(text: str) -> Fingerprint:
    template = " ".join(re.sub(r"\d+", "<n>", text[:4000]).split())[:200] or "(no reason given)"
    return Fingerprint("v1-" + _hash(template), template)


def signature(text: str) -> str:
    text = " ".join(re.sub(r"line \d+|/tmp/\S+|0x[0-9a-f]+", "", text).split())
    return _hash(text) if text else ""
