"""The counting rules: when an attempt opens, which candidate a check is about, and when a run is stuck.

The store applies the same rules in SQL. Callers hold the run's lock.
"""

from collections.abc import Sequence
from functools import lru_cache

from vloop_otel.model.events import Event, StepVerdict
from vloop_otel.reasons.fingerprint import signature
from vloop_otel.runtime.state.candidates import Candidate, digest, find

MOST_CANDIDATES = 1024  # that one attempt remembers
_MOST_EARLIER = 32  # candidates of earlier attempts that a run remembers


class Attempt:
    __slots__ = ("candidates", "failure", "forgotten", "judged", "number", "rejections", "whole")

    def __init__(self, number: int) -> None:
        self.number = number
        self.candidates: list[Candidate] = []
        self.whole: Candidate | None = None  # takes the checks that name no candidate
        self.forgotten: StepVerdict = "unknown"  # how the candidates beyond MOST_CANDIDATES stood
        self.judged = False
        self.failure: StepVerdict | None = None  # how its latest step ended, if it raised
        self.rejections: list[Event] = []  # at gating stages

    def standing(self, required_passes: int) -> StepVerdict:
        """Accepted if any candidate is, else rejected if any is."""
        standing = self.forgotten
        for candidate in self.candidates or ([self.whole] if self.whole else ()):
            if standing != "accepted" and (own := candidate.standing(required_passes)) != "unknown":
                standing = own
        return standing

    def subjects(self) -> list[Candidate]:
        """Those that a check applies to if it names no candidate."""
        if self.whole is None:
            self.whole = Candidate()
        return [self.whole, *self.candidates]

    def repeats(self, previous: "Attempt") -> bool:
        """Whether it was rejected for the same candidates or the same reasons."""
        for mark in (_hash, _signature):
            marks = set(map(mark, self.rejections)) - {""}
            if marks and marks == set(map(mark, previous.rejections)) - {""}:
                return True
        return False

    def marks(self) -> list[tuple[str, str]]:
        """All that `repeats` needs of its rejections: the hashes of the candidate and of the reason."""
        return sorted({(_hash(each), _signature(each)) for each in self.rejections})

    def restore(self, marks: list[tuple[str, str]]) -> None:
        self.rejections = [{"candidate_sha": sha, "signature": mark, "fingerprint": ""} for sha, mark in marks]


def _hash(rejection: Event) -> str:
    return rejection.get("candidate_sha", "")


def _signature(rejection: Event) -> str:
    return rejection.get("signature", "") if "fingerprint" in rejection else _recent_signature(rejection["reason"])


_recent_signature = lru_cache(maxsize=64)(signature)  # an attempt is compared with the one before and the one after


_NONE_YET = Attempt(0)  # never changed, since any step replaces it


class Attempts:
    __slots__ = ("earlier", "held", "last", "over", "previous", "required_passes", "stuck")

    def __init__(self, required_passes: int) -> None:
        self.required_passes = required_passes
        self.last = _NONE_YET
        self.over = True  # the next step, of either kind, opens an attempt
        self.held = 0  # `with run.attempt()` blocks that are open; in one, no generate opens an attempt
        self.stuck = False
        self.earlier: list[Candidate] = []
        self.previous: Attempt | None = None  # if it was rejected

    def await_change(self) -> None:
        """For an agent: the next change opens an attempt, and no check does. Until the first, attempt 0 takes them."""
        if self.last is _NONE_YET:
            self.last = Attempt(0)
        self.last.judged, self.over = True, False

    def open(self) -> None:
        if self.last.number:
            self.previous = self.last if self.close() == "rejected" else None
            for candidate in self.last.candidates:
                candidate.stand_in = ()  # the user's objects, of no more use to us
            self.earlier = (self.earlier + self.last.candidates)[-_MOST_EARLIER:]
        self.last, self.over = Attempt(self.last.number + 1), False

    def close(self) -> StepVerdict:
        """Compare the last attempt with the one before it, and say how it stands."""
        standing = self.last.standing(self.required_passes)
        if standing == "rejected":
            self.stuck = self.is_stuck()
        return standing

    def is_stuck(self) -> bool:
        """What `stuck` would be if the last attempt closed now."""
        if self.stuck or self.previous is None:
            return self.stuck
        return self.last.standing(self.required_passes) == "rejected" and self.last.repeats(self.previous)

    def add(self, attempt: Attempt, candidate: Candidate) -> None:
        attempt.failure = None
        if attempt.whole is not None:
            candidate.latest, candidate.passes = dict(attempt.whole.latest), dict(attempt.whole.passes)
        if attempt is not self.last:
            self.earlier = [*self.earlier[-_MOST_EARLIER:], candidate]
            return
        attempt.candidates.append(candidate)
        if len(attempt.candidates) > MOST_CANDIDATES:
            oldest = attempt.candidates.pop(0).standing(self.required_passes)
            if attempt.forgotten != "accepted" and oldest != "unknown":
                attempt.forgotten = oldest

    def batch(self, stage: str, arguments: Sequence[object]) -> list[Candidate]:
        """The candidates, in order, of an argument that is a list of several."""
        candidates = self.last.candidates
        for argument in arguments:
            if isinstance(argument, list | tuple) and 1 < len(argument) <= len(candidates):
                if any(each.value is argument for each in candidates):
                    continue
                matches = [find(candidates, (item,)) for item in argument]
                if all(matches):
                    return [self._claim(found, stage) for found in matches]
        return []

    def tie(self, stage: str, arguments: Sequence[object]) -> tuple[Candidate | None, bool]:
        """The candidate that a check with these arguments is about, and whether that is certain."""
        candidates = self.last.candidates
        if len(candidates) == 1:
            only = candidates[0]
            for argument in arguments:
                if argument is only.value:
                    only.claims[stage] = only.claims.get(stage, 0) + 1
                    return only, True
        if not arguments:
            return (candidates[0], True) if len(candidates) == 1 else (None, False)
        # Concurrent work may bring a candidate to its checks only after the next attempt has opened.
        late = [each for each in self.earlier if each.awaits(stage, self.required_passes)]
        if (late or len(candidates) > 1) and (found := find([*candidates, *late], arguments)):
            chosen = self._claim(found, stage)
            if chosen not in candidates:
                self.earlier.remove(chosen)
                chosen.latest, chosen.passes = {}, {}
                self.add(self.last, chosen)
            return chosen, True
        if len(candidates) == 1:
            return self._claim(candidates, stage), True
        return self._by_order(stage, arguments), False

    def _claim(self, equals: list[Candidate], stage: str) -> Candidate:
        """Of candidates that are equal, each is checked once before any is checked again."""
        chosen = equals[0]
        if len(equals) > 1:
            waiting = (each for each in equals if each.awaits(stage, self.required_passes))
            chosen = next(waiting, None) or next((each for each in equals if not each.rejected), chosen)
        chosen.claims[stage] = chosen.claims.get(stage, 0) + 1
        return chosen

    def _by_order(self, stage: str, arguments: Sequence[object]) -> Candidate | None:
        """For a check of something derived from a candidate: the one it stood for before, else the next in line."""
        candidates = self.last.candidates
        known = [each for each in candidates if _same_values(each.stand_in, arguments)]
        found = known or [each for each in candidates if each.awaits(stage, self.required_passes)]
        if not found:
            return None
        chosen = self._claim(found, stage)
        chosen.stand_in = arguments
        return chosen

    def is_rejected(self, result: object) -> bool:
        """Whether a run's result is, or directly holds, a rejected candidate and no other."""
        for candidate in self.last.candidates:
            if candidate.value is result and not candidate.rejected:
                return False
        known = self.earlier + self.last.candidates
        if not any(each.rejected for each in known):
            return False
        held = result if type(result) is tuple else result.values() if type(result) is dict else ()
        for values in ((result,), tuple(held)[:_MOST_EARLIER]):
            if found := find(self.last.candidates, values) or find(known, values):
                return all(each.rejected for each in found)
        return False


def _same_values(these: Sequence[object], those: Sequence[object]) -> bool:
    return len(these) == len(those) and all(
        this is that or "" != digest(this) == digest(that) for this, that in zip(these, those, strict=True)
    )
