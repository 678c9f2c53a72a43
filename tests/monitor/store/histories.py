"""Writes runs as events, the way a producer would."""

import itertools

START = 1_790_000_400 // 3600 * 3600  # on the hour


class Run:
    def __init__(self, run_id="run", *, loop="loop", at=START, **start):
        self.common = {"v": 1, "loop": loop, "run_id": run_id, "started_at": int(at * 1e9)}
        self.now, self.ids, self.events = at, itertools.count(), []
        self.attempt, self.candidate = 0, ""
        self.add("start", **start)

    def add(self, kind, *, after=1, **fields):
        self.now += after
        self.events.append(
            {**self.common, "kind": kind, "id": str(next(self.ids)), "ts": int(self.now * 1e9), **fields}
        )
        return self

    def generate(self, *, attempt=None, **fields):
        self.attempt = attempt or self.attempt + 1
        self.candidate = f"candidate-{len(self.events)}"
        return self.add("generate", attempt=self.attempt, **{"candidate": self.candidate, **fields})

    def check(self, verdict, **fields):
        fields = {"attempt": self.attempt, "candidate": self.candidate, "stage": "tests", **fields}
        return self.add("check", verdict=verdict, **fields)

    def reject(self, reason, **fields):
        return self.check("rejected", reason=reason, fingerprint=reason, template=reason, signature=reason, **fields)

    def accept(self, **fields):
        return self.check("accepted", **fields)

    def end(self, outcome, **fields):
        return self.add("end", outcome=outcome, **fields).events


def retried(run_id, *reasons, **options):
    """A run that is rejected for each reason and then accepted."""
    run = Run(run_id, **options)
    for reason in reasons:
        run.generate(usd=0.012, input_tokens=100).reject(reason, usd=0.0002)
    return run.generate(usd=0.012, input_tokens=100).accept(usd=0.0002).end("accepted")
