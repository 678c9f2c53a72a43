"""All that is known of one incident: what changed and where, what it costs, who was notified, and what was done."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from vloop_otel.model.units import DAY, HOUR, MINUTE, iso
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.accepts import Accept
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.browse import find_incident
from vloop_otel.monitor.alerts.incident import Incident
from vloop_otel.monitor.alerts.notifications import Delivery, read_deliveries
from vloop_otel.monitor.alerts.silence import Silence
from vloop_otel.monitor.detect.accept import refusal
from vloop_otel.monitor.store import Store, figures
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.queries.loops import named_environments
from vloop_otel.monitor.store.selection import Selection

REASONS_LISTED = 20
_BEFORE_S = 7 * DAY
_ENOUGH_RUNS = 100  # to compare with
_FIGURES = {
    "runs": figures.RUNS,
    "mean_attempts": figures.MEAN_ATTEMPTS,
    "acceptance_rate": figures.ACCEPTANCE,
    "stuck_share": figures.STUCK_SHARE,
    "usd_per_accepted": figures.USD_PER_ACCEPTED,
    "usd_per_run": figures.ratio(figures.PRICED_SPEND, figures.RUNS),
}
# What picks out the runs that show each alert's fault, or puts them first.
_SHOWN_BY = {
    "AttemptsDrift": {"sort": "attempts"},
    "SlowConvergence": {"sort": "attempts"},
    "RepeatedRejection": {"stuck": "true"},
    "LoopFailing": {"outcome": "error"},
    "CostDrift": {"sort": "cost"},
    "RunawayRun": {"sort": "attempts"},
    "max_mean_attempts": {"sort": "attempts"},
    "max_usd_per_accepted": {"sort": "cost"},
    "max_usd_per_day": {"sort": "cost"},
}


@dataclass(frozen=True)
class IncidentReport:
    """Figures are those of the incident's loop, environment and segment. Unknown ones are None."""

    incident: Incident
    before: Selection  # a segment that is new is set against the whole loop
    after: Selection
    figures_before: Row
    figures_after: Row
    reasons: list[Row]  # the largest rise first; `before` and `after` are shares of runs
    runs: list[tuple[str, str]]  # the query parameters that list the runs behind it
    deliveries: list[Delivery]
    silences: list[Silence]
    accepts: list[Accept]
    refusal: str | None  # why it cannot be accepted

    @property
    def culprits(self) -> list[Row]:
        return list(self.incident.leader.details.get("culprits", ()))

    @property
    def examples(self) -> list[Row]:
        return list(self.incident.leader.details.get("examples", ()))

    @property
    def extra_usd_a_day(self) -> float | None:
        """As estimated when it fired."""
        return next(filter(None, (alert.details.get("extra_usd_a_day") for alert in self.incident.alerts)), None)

    @property
    def extra_usd(self) -> float | None:
        """What its runs have cost so far, beyond what as many cost before."""
        old, new = self.figures_before["usd_per_run"], self.figures_after["usd_per_run"]
        return None if old is None or new is None else max(new - old, 0) * self.figures_after["runs"]

    def to_json(self, now: float) -> dict[str, Any]:
        kind = self.incident.kind
        periods = {"before": (self.before, self.figures_before), "after": (self.after, self.figures_after)}
        return {
            **self.incident.to_json(),
            **{
                name: {"since": iso(runs.since or 0), "until": iso(runs.until or now), **found}
                for name, (runs, found) in periods.items()
            },
            **{name: getattr(self, name) for name in ("culprits", "reasons", "examples", "refusal")},
            "extra_usd": self.extra_usd,
            "extra_usd_a_day": self.extra_usd_a_day,
            "runs_filter": self.runs,
            "runbook": kind and {"description": kind.description, "look_at": kind.look_at, "do": kind.do},
            "notifications": [
                asdict(each) | {"first_at": iso(each.first_at), "last_at": iso(each.last_at)}
                for each in self.deliveries
            ],
            "silences": [each.to_json(now) for each in self.silences],
            "accepts": [each.to_json() for each in self.accepts],
        }


def build_incident(store: Store, key: str, now: float) -> IncidentReport:
    incident = find_incident(store, key, now)
    leader, end = incident.leader, incident.resolved_at
    place = {"environment": leader.environment, **(leader.segment or {})}
    after = Selection(leader.loop, leader.since, None if end is None else end + MINUTE, place)
    (before, old), new = _before(store, leader, after), _figures(store, after)
    silences = {each.id: each for a in incident.alerts for each in a.silences if each.starts_at <= (end or now)}
    accepts = Accept.read(store, leader.loop)
    return IncidentReport(
        incident=incident,
        before=before,
        after=after,
        figures_before=old,
        figures_after=new,
        reasons=_reasons(store, (before, old["runs"]), (after, new["runs"])),
        runs=_runs_filter(store, incident, after) if leader.loop else [],
        deliveries=[_as_meant(each, incident) for each in read_deliveries(store, incident.id)],
        silences=sorted(silences.values(), key=lambda each: -each.starts_at),
        accepts=[each for each in accepts if each.incident == incident.id or each.resolved(leader)],
        refusal=refusal(store, incident, now),
    )


def _before(store: Store, leader: Alert, after: Selection) -> tuple[Selection, Row]:
    """The runs to compare with: the week before, but from the last page on, so that its cause is not given again."""
    since = leader.since
    week = max(since // HOUR * HOUR - _BEFORE_S, 0)
    page_times = [
        alert.since if alert.firing or (alert.resolved_at or 0) > since else alert.resolved_at or 0
        for alert in state.history(store, week, leader.loop)
        if alert.severity == "page" and alert.environment == leader.environment and alert.fired_at < since
    ]
    periods = [(max(page_times), since)] if page_times else []
    periods += [(week, since // HOUR * HOUR), (week, since)]  # whole hours are far quicker to read
    tried = []
    for place in [after.matching, *([{"environment": leader.environment}] if leader.segment else [])]:
        for start, end in periods:
            before = Selection(leader.loop, start, end, place)
            tried.append((before, _figures(store, before)))
            if tried[-1][1]["runs"] >= _ENOUGH_RUNS:
                return tried[-1]
    return max(tried, key=lambda each: each[1]["runs"])


def _figures(store: Store, selection: Selection) -> Row:
    found = totals(store, selection, _FIGURES)
    return {name: found[0][name] for name in _FIGURES} if found else dict.fromkeys(_FIGURES) | {"runs": 0}


def _reasons(store: Store, before: tuple[Selection, int], after: tuple[Selection, int]) -> list[Row]:
    old, new = (
        {row["fingerprint"]: row for row in totals(store, runs, figures.REASON, of="reasons", by=["fingerprint"])}
        for runs, _ in (before, after)
    )
    found = []
    for fingerprint, row in (old | new).items() if after[1] else ():
        was, now = (side[fingerprint]["runs"] if fingerprint in side else 0 for side in (old, new))
        earlier, later = was / before[1] if before[1] else None, now / after[1]
        shares = {"before": earlier, "after": later, "rise": None if earlier is None else later - earlier}
        counts = {"runs_before": was, "runs_after": now}
        found.append({"fingerprint": fingerprint, "template": row["template"], **shares, **counts})
    return sorted(found, key=lambda row: (-(row["rise"] or 0), -row["after"], row["fingerprint"]))[:REASONS_LISTED]


def _runs_filter(store: Store, incident: Incident, after: Selection) -> list[tuple[str, str]]:
    leader, details = incident.leader, incident.leader.details
    chosen = {"loop": leader.loop, "environment": leader.environment, "since": iso(leader.since)}
    chosen |= {"until": iso(after.until)} if after.until else {}
    chosen |= _SHOWN_BY.get(leader.subject if leader.name == "ObjectiveMissed" else leader.name, {})
    if leader.name in ("RepeatedRejection", "RejectionSurge") and leader.subject != "standing":
        chosen["fingerprint" if leader.name == "RejectionSurge" else "stuck_on"] = leader.subject
    elif leader.name == "RunawayRun":  # such a run may end long after the incident
        chosen |= {"until": "", "outcome": "running" * incident.open}
    elif leader.name == "LoopSilent":
        chosen["since"] = ""
    elif details.get("outcomes"):
        chosen["outcome"] = details["outcomes"][0]["value"]
    where = dict(leader.segment or {})
    if not leader.environment and named_environments(store, leader.loop):
        where["environment"] = ""
    return [*(pair for pair in chosen.items() if pair[1]), *(("where", "=".join(pair)) for pair in where.items())]


def _as_meant(delivery: Delivery, incident: Incident) -> Delivery:
    """Alertmanager learns of a silence as it does of an end."""
    time = delivery.first_at + 1  # it is stored to the second
    silenced = incident.silence_at(time) and (incident.resolved_at or time) >= time
    return replace(delivery, action="silence") if delivery.action == "resolve" and silenced else delivery
