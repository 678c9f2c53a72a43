"""Removes e-mail addresses and secrets from text.

Every pattern starts at a literal or at the start of a token and does not backtrack far, so time is linear. Substring
tests skip the patterns that cannot match, which for most reasons is all of them.

The patterns are our own because scanners such as detect-secrets, Betterleaks and Kingfisher are made for source files.
They know many services' keys, but miss most secrets that only their place in a message gives away, and cost the calling
thread far more. `benchmarks/scrubbing.py` compares them.
"""

from functools import lru_cache

from vloop_otel.reasons.patterns import pattern
from vloop_otel.reasons.scrub import named, nearby, places, shapes
from vloop_otel.reasons.scrub.values import SECRET

__all__ = ["scrub", "scrub_attribute", "without_secrets"]

_EMAIL = pattern(r"(?<![\w.+%-])(?:[\w.+%-]++'(?=\w))?[\w.+%-]++@(?:[\w-]++\.)+[^\W\d_]{2,}+")
_ENCODED_EMAIL = pattern(r"(?<![\w.+-])[\w.+-]++%40(?:[\w-]++\.)+[A-Za-z]{2,}+")


def scrub(text: str) -> str:
    """Replace e-mail addresses with `<email>`, and keys, tokens and passwords with `<secret>`."""
    text = without_secrets(text)
    if "@" in text:
        text = _EMAIL.sub("<email>", text)
    return _ENCODED_EMAIL.sub("<email>", text) if "%40" in text else text


@lru_cache(maxsize=1024)  # most runs repeat an earlier one's attributes
def scrub_attribute(key: str, value: str) -> str:
    """An attribute's value, which its key alone may show to be a secret."""
    return SECRET if named.holds_secret(key, value) else scrub(value)


def without_secrets(text: str) -> str:
    if "PRIVATE KEY" in text:
        text = shapes.without_private_keys(text)
    if "@" in text:
        text = places.without_passwords_in_addresses(text)
    if "-" in text:
        text = places.without_passwords_in_commands(text)
    lower = text.lower()
    if "auth" in lower or "header" in lower or "bearer" in lower or "basic " in lower or "cred" in lower:
        text = named.without_values(places.without_credentials(text))
    elif (
        "key" in lower
        or "pass" in lower
        or "token" in lower
        or "secret" in lower
        or "pw" in lower
        or "sig" in lower
        or "sess" in lower
        or "sid" in lower
        or "cookie" in lower
        or "_pat" in lower
        or "jwt" in lower
        or "identified " in lower
    ):
        text = named.without_values(text)
    return nearby.without_random_words(shapes.without_keys(text))
