"""Numbers, times and lists as people write and read them. An unknown value reads as a dash, never as zero."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from vloop_otel.model.errors import InputError

UNKNOWN = "-"
MINUTE, HOUR, DAY = 60, 3600, 86400
_SECONDS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}


def parse_duration(text: str) -> float | None:
    """The seconds in `90s`, `30m`, `24h`, `7d` or `2w`, or None for anything else."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower())
    return float(match[1]) * _SECONDS[match[2]] if match else None


def parse_time(text: str | None, now: float) -> float | None:
    """Epoch seconds for an age such as `24h`, or for an ISO date or time, which is UTC unless it has an offset."""
    if text is None:
        return None
    if (age := parse_duration(text)) is not None:
        return max(now - age, 0)
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(
            f"{text!r} is not a time. Give an age (30m, 24h, 7d) or an ISO date or time (2026-03-04T09:30+01:00)."
        ) from None
    return min(max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0), 2**32 - 86400)


def iso(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).isoformat(timespec="seconds")


def when(epoch: float) -> str:
    return f"{datetime.fromtimestamp(epoch, UTC):%Y-%m-%d %H:%M} UTC"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], most: int = 5) -> str:
    """The first few names in alphabetical order, and how many more there are."""
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + f" and {len(ordered) - most} more" * (len(ordered) > most)


def finite(value: Any) -> Any:
    """The value with None for each infinite or undefined number in it, as a ratio of extreme amounts can be."""
    if isinstance(value, dict):
        return {key: finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def percent(share: float | None) -> str:
    return UNKNOWN if share is None or not math.isfinite(share) else f"{share:.1%}"


def usd(amount: float | None) -> str:
    if amount is None or not math.isfinite(amount):
        return UNKNOWN
    places = 2 if amount == 0 or abs(amount) >= 1 else min(2 - math.floor(math.log10(abs(amount))), 8)
    whole, cents = f"{abs(amount):,.{places}f}".split(".")
    return f"{'-' * (amount < 0)}${whole}.{cents.rstrip('0'):0<2}"


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return UNKNOWN
    for start, size, unit in ((172800, 86400, "d"), (7200, 3600, "h"), (120, 60, "min"), (1, 1, "s")):
        if seconds >= start:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.3g} ms" if 1e-6 <= seconds < 0.9995 else f"{seconds * 1000:.0f} ms"


def times(ratio: float | None) -> str:
    if ratio is None or not math.isfinite(ratio):
        return UNKNOWN
    if 0 < ratio < 0.001:
        return "<0.001x"
    return f"{ratio:,.0f}x" if ratio >= 9.95 else f"{ratio:.2g}x"
