"""The runbooks, and how a rule points to its own."""

from vloop_otel.model.catalog.alerts import ALERTS, AlertKind
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import GENERATED

# Only an outside watcher can raise these, so they are Prometheus rules and no detector's.
NOTIFICATIONS_FAILING = AlertKind(
    "NotificationsFailing",
    "page",
    "`vloop serve` has alerts that it cannot deliver.",
    (
        "`vloop doctor` and the server's log: they give the notifier's answer.",
        "The incidents in the server's console.",
    ),
    (
        "Handle the open alerts first: nobody else has been notified of them.",
        "Fix the notifier's URL or key, restart the server, and confirm with `vloop test-page`.",
    ),
)
EVENTS_LOST = AlertKind(
    "EventsLost",
    "ticket",
    "Events were dropped or refused, so counts are too low.",
    ("The cause in the alert's labels.", "`vloop doctor` on the application's machine: it shows what is waiting."),
    (
        "Fix the endpoint if events are not being shipped, or free the journal's disk.",
        "If outages outlast the journal, raise `VLOOP_JOURNAL_MAX_BYTES`.",
    ),
)
KINDS = (*ALERTS, NOTIFICATIONS_FAILING, EVENTS_LOST)


def runbooks() -> str:
    index = (f"| [{kind.name}](#{kind.name.lower()}) | {kind.severity} | {kind.description} |" for kind in KINDS)
    parts = [
        f"<!-- {GENERATED} -->",
        "# Runbooks",
        "`LOOP` stands for the alert's loop, and `RUN_ID` for one of its example runs. An alert labelled "
        '`source="vloop-application"` comes from metrics alone: it names no cause or run, and `vloop accept` does '
        "not resolve it.",
        "\n".join(["| Alert | Severity | Fires when |", "|---|---|---|", *index]),
        *(f"## {kind.name}\n\n{kind.description}\n\n{kind.runbook}" for kind in KINDS),
    ]
    return "\n\n".join(parts) + "\n"


def annotations_of(kind: AlertKind, options: RenderOptions) -> dict[str, str]:
    url = {"runbook_url": f"{options.runbook_url}#{kind.name.lower()}"} if options.runbook_url else {}
    return {"description": kind.description, "runbook": kind.runbook_path, **url}
