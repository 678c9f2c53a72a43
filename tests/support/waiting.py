"""Waits for what another process or thread does in its own time."""

import time


def wait_until(condition, timeout=60):
    """Gives what the condition gave, once that is true."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result
