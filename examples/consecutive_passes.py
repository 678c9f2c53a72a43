"""A fix counts only after three passes in a row, each on fresh evidence. The model and the probe are scripted."""

import time

import vloop_otel as vloop

PROBES = {"raise the timeout": [True, True, False], "close the leaked connection": [True, True, True]}


@vloop.generate(usd=0.02)
def propose_fix(attempt):
    return list(PROBES)[attempt]


@vloop.verify(stage="probe")
def probe(fix, nth):
    measured_at = time.time()  # a pass on a measurement older than the fix, or than the last probe, is marked stale
    return vloop.Verdict(PROBES[fix][nth], "the health check timed out", evidence_at=measured_at)


@vloop.loop("remediation", required_passes=3)
def remediate():
    for attempt in range(len(PROBES)):
        fix = propose_fix(attempt)
        if all(probe(fix, nth) for nth in range(3)):
            return fix
    raise RuntimeError("no fix held")


if __name__ == "__main__":
    vloop.configure()
    print(remediate())
