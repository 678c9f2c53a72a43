"""Every alert's name, severity and runbook. Rule files, runbooks and reference tables are generated from this."""

from dataclasses import dataclass
from typing import Final, Literal

Severity = Literal["page", "ticket"]


@dataclass(frozen=True)
class AlertKind:
    """One kind of alert. The texts are Markdown, in which `LOOP` stands for the loop's name."""

    name: str
    severity: Severity
    description: str
    look_at: tuple[str, ...]
    do: tuple[str, ...]

    @property
    def runbook(self) -> str:
        """What to look at and what to do, as the body of a Markdown section."""
        steps = (("Look at", self.look_at), ("Do", self.do))
        return "\n\n".join(f"**{title}**\n\n" + "\n".join(f"- {line}" for line in lines) for title, lines in steps)

    @property
    def runbook_path(self) -> str:
        """Where `vloop render` writes the runbook."""
        return f"alerts/runbooks.md#{self.name.lower()}"


_SEGMENT = "If the alert names a segment, such as one tenant, its runs: `vloop report --loop LOOP --where KEY=VALUE`."
_ACCEPT = "If the change is intended, `vloop accept LOOP` resolves the alert and makes the new level the baseline."

ALERTS: Final[tuple[AlertKind, ...]] = (
    AlertKind(
        "AttemptsDrift",
        "page",
        "Mean attempts has risen against the loop's own baseline, in all of its runs or in one segment.",
        (
            "What was deployed at the time the alert gives as its start: a prompt, a model, a schema or a verifier.",
            "The model, version, variant, stage or attribute (such as a tenant) that the alert names. If it names "
            "none, the rise is spread over all of them, which points to something they share: the prompt, the inputs "
            "or the provider.",
            "The reasons that grew, and one of the example runs: `vloop show RUN_ID`.",
        ),
        (
            "Roll back the named version, or send traffic away from the named model. For a tenant or another "
            "attribute, find what changed in its inputs or its configuration.",
            "If one reason accounts for the rise, state that rule in the prompt, or fix the check that it comes from.",
            "Do not raise `max_attempts` to cope: that hides the fault and adds to the cost.",
            _ACCEPT,
        ),
    ),
    AlertKind(
        "RepeatedRejection",
        "page",
        "The share of stuck runs has risen, in the loop or in one segment, or most recent runs are stuck on one cause. "
        "A high standing share is a ticket.",
        (
            "The cause that the alert names. One cause on many tasks is usually outside the model: a renamed column, "
            "a missing dependency, an expired credential in the verifier.",
            "An example run, with `vloop show RUN_ID`. The same candidate twice means that the feedback does not "
            "reach the model, or that a cache answers the retry.",
            _SEGMENT,
        ),
        (
            "Fix what the reason names, or bring the prompt's description of it up to date. Retries will not fix it.",
            "Pass the verifier's reason into the next prompt, and keep retries out of any response cache.",
            "For a standing share, `vloop advise` shows what stopping at the first repeat would save and lose.",
        ),
    ),
    AlertKind(
        "RejectionSurge",
        "page",
        "One fingerprint, new or known, surges across different tasks.",
        (
            "Whether the reason is new. A new one usually follows a change to the verifier or to what it checks "
            "against; a known one, a change to the prompt or the model.",
            "The example runs, to see whether the candidates are wrong or the check is.",
        ),
        (
            "If the check is right, add its rule to the prompt so that first attempts pass.",
            "If the check is wrong, roll it back: it is rejecting good work.",
            _ACCEPT,
        ),
    ),
    AlertKind(
        "AcceptanceDrop",
        "page",
        "More runs end without an accepted output, in the loop or in one segment.",
        (
            "Which outcome grew. `exhausted` and `escalated` mean rejections; `error` means that a step raised; "
            "`abandoned` means that processes were killed or hung.",
            "For errors, the provider's status and your rate limits. For abandoned runs, restarts and memory limits.",
            _SEGMENT,
        ),
        (
            "Callers are going without results: turn on your fallback, or roll back the latest change.",
            "Once it is fixed, run the failed tasks again. This lists the latest: "
            "`vloop sql \"SELECT loop, task, run_id, outcome FROM runs WHERE outcome NOT IN ('accepted', 'running') "
            'ORDER BY started_at DESC LIMIT 100"`.',
            _ACCEPT,
        ),
    ),
    AlertKind(
        "UnverifiedOutput",
        "page",
        "A loop that used to check its output has begun to return unchecked or rejected candidates.",
        (
            "The example runs: was the last candidate never checked, or rejected and returned all the same?",
            "Recent changes to the loop's body: an early return, a flag that skips the check, an `except` around the "
            "verifier, or a fallback that returns the last candidate.",
            _SEGMENT,
        ),
        (
            "Restore the check, and make the loop raise or escalate when it has no accepted candidate.",
            "Treat what the loop returned since the alert's start as unchecked, and verify it again.",
        ),
    ),
    AlertKind(
        "LoopFailing",
        "page",
        "Nearly all of a loop's recent runs end in errors. It needs no baseline.",
        (
            "The type of exception that the alert names, and an example run: `vloop show RUN_ID`.",
            "Whether other loops that use the same provider, key or verifier fail too.",
        ),
        (
            "If it began with a deploy, roll that back. Otherwise check the provider's status, the key and its quota.",
            "If the exception means that a candidate was refused, name it in `rejects=`, so that it counts as one.",
        ),
    ),
    AlertKind(
        "RunawayRun",
        "page",
        "An open run has passed a `max_run_*` limit or, with none set, is far beyond the attempts or the spend that "
        "the loop has ever needed.",
        (
            "The run that the alert names, which is still going: `vloop show RUN_ID`.",
            "The reason that it repeats. If many runs are named, they probably share it.",
        ),
        (
            "Stop the run or its process: vloop only watches. The alert resolves when the last such run has ended, or "
            "has been quiet for `abandon_after`.",
            "Give the loop a way out: a cap on attempts, or `run.escalate()` once `run.stuck` or `run.usd` says so.",
            "If such runs are intended, set `max_run_attempts` or `max_run_usd` for the loop in `vloop.toml`. "
            "`vloop accept` does not end this alert.",
        ),
    ),
    AlertKind(
        "ObjectiveMissed",
        "page",
        "A limit that you set on acceptance, attempts or cost is passed by more than chance, or the last 24 hours "
        "cost more than `max_usd_per_day`.",
        (
            "Which limit the alert names, and the other alerts of its incident, which say what changed.",
            "Where the figure comes from: `vloop report --loop LOOP --since 24h --by model`, or by any attribute.",
        ),
        (
            "Roll back the change, or stop the traffic that costs most.",
            "If the limit no longer fits the work, change it in `vloop.toml`. `vloop accept` does not lift a limit.",
        ),
    ),
    AlertKind(
        "VerifierStoppedRejecting",
        "page",
        "A gating stage that used to reject suddenly passes everything, so wrong output may be reaching users.",
        (
            "What was deployed when it began: a swallowed exception, an empty test selection or a changed threshold.",
            "Whether an example run's output is really right: `vloop show RUN_ID`.",
        ),
        (
            "Give the verifier a candidate that is known to be wrong. If it passes, roll back, and check again what "
            "was accepted since the alert's start.",
            _ACCEPT,
        ),
    ),
    AlertKind(
        "LatencyDrift",
        "ticket",
        "Generating, or checking in one stage, takes at least twice as long as it did.",
        (
            "The model, version, stage or attribute that the alert names, and the provider's status.",
            "Tokens for each attempt: a longer prompt or answer takes longer.",
        ),
        ("Roll back the named change, or look at the slow step in an example run's trace.", _ACCEPT),
    ),
    AlertKind(
        "VerifierNeverRejects",
        "ticket",
        "A stage has never rejected over many checks, or an advisory one has stopped. A gating stage that suddenly "
        "passes everything is VerifierStoppedRejecting.",
        (
            "Whether the stage still does its work: a test run that collects no tests, a swallowed exception, or a "
            "judge whose answer is no longer parsed.",
            "What the verifier returns. If it is not read as a rejection, give `verify` a `verdict=` or `rejects=`.",
        ),
        (
            "Give the stage a candidate that you know to be bad. If it passes, fix the stage and check again what "
            "it let through.",
            "If it is rejected, the generator has improved: run `vloop accept LOOP`, or disable this alert for a "
            "stage that is only a safety net.",
        ),
    ),
    AlertKind(
        "FlakyVerifier",
        "ticket",
        "A stage gives different verdicts on one candidate, or keeps crashing.",
        (
            "For changing verdicts: timeouts, test order, shared state, the network, or a judge's temperature.",
            "For crashes: the exception's type in an example run, with `vloop show RUN_ID`.",
        ),
        (
            "Make the check deterministic. Until it is, set `required_passes` so that one lucky pass does not accept.",
            "If the exception is how the verifier says no, list it in `verify(rejects=...)`.",
        ),
    ),
    AlertKind(
        "StaleEvidence",
        "ticket",
        "A pass rests on evidence older than the candidate or the previous check.",
        (
            "Where the stage gets its evidence: a report left by an earlier attempt, a cached result, or the CI "
            "status of an earlier commit.",
            "The clock of the machine that supplies `evidence_at`.",
        ),
        (
            "Delete the old evidence before each check, or key it by the candidate's hash.",
            "Check the affected runs' outputs again: their passes say nothing about them.",
        ),
    ),
    AlertKind(
        "SlowConvergence",
        "ticket",
        "Attempts to pass stay above three.",
        (
            "`vloop advise --loop LOOP`: how many runs each further attempt rescues.",
            "The most frequent reasons in `vloop report --loop LOOP`.",
        ),
        (
            "Put the most frequent reasons' rules in the first prompt, and report all faults at once, not one a round.",
            "Split the task, or use a stronger model after the first rejection.",
            "If the loop is meant to take many rounds, raise `slow_attempts` for it in `vloop.toml`.",
        ),
    ),
    AlertKind(
        "CostDrift",
        "ticket",
        "Cost per accepted output has risen.",
        (
            "Whether attempts rose too. If they did not, each attempt costs more: a more expensive model, a longer "
            "prompt, fewer cache hits or a more expensive verifier.",
            "Tokens and the cost of each phase in `vloop report --loop LOOP`.",
        ),
        (
            "Trim the context that retries carry, keep the prompt's fixed part first so that it is cached, and run "
            "cheap checks before expensive ones.",
            _ACCEPT,
        ),
    ),
    AlertKind(
        "LoopSilent",
        "ticket",
        "A regular loop has gone quiet.",
        (
            "Whether the service or job that runs the loop is up and receiving work.",
            "If it is, `vloop doctor` on its machine: events may be waiting in the journal for an endpoint.",
        ),
        (
            "Restart the job or fix the endpoint. Events that waited are delivered and counted.",
            "If the loop was retired or renamed, `vloop accept LOOP` resolves the alert.",
        ),
    ),
    AlertKind(
        "MonitorDown",
        "page",
        "Alerts are no longer evaluated.",
        (
            "Whether `vloop serve`, or the job that runs `vloop check`, is running, and the end of its log.",
            "`/healthz` and `vloop doctor`: the store may be unreachable, or its disk full.",
        ),
        (
            "Restart the monitor or restore the store. No other alert can fire until then.",
            "Events wait in each process's journal meanwhile, and the next evaluation covers the gap.",
        ),
    ),
)

BY_NAME: Final = {kind.name: kind for kind in ALERTS}
