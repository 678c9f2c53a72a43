"""HTTP's Retry-After header."""

import re
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime


def retry_after(header: str) -> float:
    """The seconds to wait, from a number or a date; zero if there is none. The caller sets its own upper limit."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return float(header)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(header)  # the asctime form names no zone, and means GMT
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0.0)
    return 0.0
