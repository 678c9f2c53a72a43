"""Simulated runs of a loop, as arrays, and a quick way to put many of them in a store."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.monitor.store.write import write_table

HOUR, DAY = 3600, 86400
MONDAY = 1_772_409_600  # 2026-03-02 00:00 UTC
_CONCENTRATION = 6  # how alike tasks are: each has its own chance to pass, from a beta distribution
_USUAL_REASONS = 12
_TIME = pa.timestamp("ns", "UTC")


@dataclass(frozen=True)
class Runs:
    """`fields` are event fields, with one value for all runs or one for each.

    A run's rejections have assorted reasons, unless `cause` names one. `stuck` makes them identical. A run ends when
    it starts, unless each attempt takes `pace` seconds.
    """

    time: np.ndarray
    attempts: np.ndarray
    accepted: np.ndarray
    fields: dict = field(default_factory=dict)

    def having(self, **fields):
        return replace(self, fields=self.fields | fields)

    def only(self, chosen):
        fields = {name: value[chosen] if np.ndim(value) else value for name, value in self.fields.items()}
        return Runs(self.time[chosen], self.attempts[chosen], self.accepted[chosen], fields)


def arrivals(dice, start, hours, per_hour):
    """Random times in the `hours` that follow hour `start` of the simulation."""
    return MONDAY + HOUR * (start + hours * np.sort(dice.random(round(hours * per_hour))))


def chance_for(mean, cap):
    """The average chance to pass at which runs take this many attempts."""
    chances = np.linspace(0.995, 0.02, 400)
    fails, rounds = (1 - chances[:, None]) * _CONCENTRATION, np.arange(cap - 1)
    return np.interp(mean, 1 + np.cumprod((fails + rounds) / (_CONCENTRATION + rounds), axis=1).sum(axis=1), chances)


def play(dice, time, mean, cap=5, tuned_for=None):
    """Runs at these times. `mean` is their mean attempts under a cap of `tuned_for`, by default their own."""
    chance = np.broadcast_to(chance_for(mean, tuned_for or cap), time.shape)
    needed = dice.geometric(np.maximum(dice.beta(chance * _CONCENTRATION, (1 - chance) * _CONCENTRATION), 1e-6))
    return Runs(time, np.minimum(needed, cap), needed <= cap)


def write(store, loops):
    """Store each loop's list of `Runs` as imported attempts. The caller refreshes the store."""
    tables = [_events(loop, part, runs) for loop, parts in loops.items() for part, runs in enumerate(parts)]
    write_table(store, pa.concat_tables(tables, promote_options="default"))


def _events(loop, part, runs):
    run = np.repeat(np.arange(len(runs.time)), runs.attempts)
    attempt = np.arange(len(run)) - np.searchsorted(run, run) + 1
    passed = runs.accepted[run] & (attempt == runs.attempts[run])
    fields = {k: pa.array(v).take(run) if np.ndim(v) else pa.repeat(v, len(run)) for k, v in runs.fields.items()}
    usual = pa.array([f"rule {number} is broken" for number in range(_USUAL_REASONS)])
    reason = fields.pop("cause", usual.take(np.random.default_rng(part).integers(_USUAL_REASONS, size=len(run))))
    number = pa.array(attempt).cast(pa.string())
    signature = pc.if_else(fields.pop("stuck", False), reason, number)
    rejection = {"fingerprint": reason, "template": reason, "signature": signature}
    ends = runs.time[run] + attempt * np.asarray(fields.pop("pace", 0))
    times = {"started_at": runs.time[run], "ts": ends}
    return pa.table(
        {
            "kind": pa.repeat("attempt", len(run)),
            "loop": pa.repeat(loop, len(run)),
            "run_id": pa.array(run + part * 10**7).cast(pa.string()),
            "id": number,
            "attempt": attempt,
            **{name: pa.array((at * 1000).astype(np.int64) * 10**6, _TIME) for name, at in times.items()},
            "verdict": pc.if_else(passed, "accepted", "rejected"),
            **{name: pc.if_else(passed, "", value) for name, value in rejection.items()},
            **fields,
        }
    )
