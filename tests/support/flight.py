"""Events of single runs, which may still be open."""

import json


def run_events(loop, name, start, attempts=1, usd=0.02, *, lasts=30, outcome=None, environment="", **attributes):
    """A run that has cost `usd` over `lasts` seconds. Its attempts are rejected alike, but for an accepted last."""
    common = {"loop": loop, "run_id": name, "started_at": round(start * 1e9), "environment": environment}
    own = {"attributes": json.dumps(attributes, separators=(",", ":"), sort_keys=True)} if attributes else {}
    events = [{"kind": "start", "id": "start", "ts": common["started_at"], **own}]
    rejection = {"verdict": "rejected", "fingerprint": "f", "template": "no such column: total", "signature": "s"}
    for number in range(1, attempts + 1):
        step = {"attempt": number, "ts": round((start + lasts * number / attempts) * 1e9)}
        verdict = {"verdict": "accepted"} if (outcome, number) == ("accepted", attempts) else rejection
        events.append({"kind": "generate", "id": f"g{number}", "usd": usd and usd / attempts, **step})
        events.append({"kind": "check", "id": f"c{number}", "stage": "tests", **step, **verdict})
    if outcome:
        events.append({"kind": "end", "id": "end", "ts": round((start + lasts) * 1e9), "outcome": outcome, **own})
    return [event | common for event in events]
