"""The files that make Grafana load the data sources, dashboards, alert rules and contact points.

Grafana puts the environment in place of `$NAME` everywhere in them but a rule's query and annotations.
"""

from vloop_otel.model.catalog.alerts import ALERTS, BY_NAME, AlertKind, Severity
from vloop_otel.monitor.alerts.incident import open_incidents_sql
from vloop_otel.monitor.deploy.grafana import board, sql
from vloop_otel.monitor.deploy.options import SECRETS, Contact, RenderOptions
from vloop_otel.monitor.deploy.runbooks import annotations_of
from vloop_otel.monitor.deploy.text import Json
from vloop_otel.monitor.detect.judge.rules import RULES

READER = "vloop_reader"
DASHBOARDS_PATH = "/etc/grafana/vloop"
# Grafana and Alertmanager read the same templates.
TEMPLATES = {
    "title": "{{ .Status | toUpper }}: {{ .CommonLabels.alertname }}",
    "summaries": "{{ range .Alerts }}{{ .Annotations.summary }} {{ end }}",
    # Users' text must not form a mention or a link in Slack.
    "slack_text": '{{ range .Alerts }}{{ .Annotations.summary | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" '
    '| reReplaceAll ">" "&gt;" }}\n{{ end }}',
}
_SETTINGS: dict[Contact, Json] = {
    "pagerduty": {
        "integrationKey": f"${SECRETS['pagerduty']}",
        "severity": "critical",
        "summary": TEMPLATES["summaries"],
    },
    "slack": {"url": f"${SECRETS['slack']}", "title": TEMPLATES["title"], "text": TEMPLATES["slack_text"]},
    "webhook": {"url": f"${SECRETS['webhook']}", "httpMethod": "POST"},
}


def datasources(options: RenderOptions) -> Json:
    clickhouse = {
        "name": f"vloop ClickHouse ({options.clickhouse_uid})",
        **sql.datasource(options),
        "jsonData": {
            "host": "clickhouse",
            "port": 8123,
            "protocol": "http",
            "secure": False,
            "username": READER,
            "defaultDatabase": options.database,
        },
        "secureJsonData": {"password": "$VLOOP_READER_PASSWORD"},
    }
    prometheus = {
        "name": f"vloop Prometheus ({options.prometheus_uid})",
        "type": "prometheus",
        "uid": options.prometheus_uid,
        "access": "proxy",
        "url": "http://prometheus:9090",
    }
    return {"apiVersion": 1, "datasources": [clickhouse, prometheus]}


def providers(options: RenderOptions) -> Json:
    provider = {
        "name": "vloop",
        "type": "file",
        "orgId": 1,
        "folder": _literal(options.folder),
        "disableDeletion": False,
        "allowUiUpdates": False,
        "updateIntervalSeconds": 60,
        "options": {"path": DASHBOARDS_PATH},
    }
    return {"apiVersion": 1, "providers": [provider]}


def contact_points(options: RenderOptions) -> Json | None:
    """None where no contact is configured, since Grafana refuses a contact point without its secret."""
    points = [
        {
            "orgId": 1,
            "name": f"vloop-{severity}",
            "receivers": [
                {"uid": f"vloop-{severity}-{contact}", "type": contact, "settings": _SETTINGS[contact]}
                for contact in options.contacts_for(severity)
            ],
        }
        for severity in ("page", "ticket")
        if options.contacts_for(severity)
    ]
    return {"apiVersion": 1, "contactPoints": points} if points else None


def rules(options: RenderOptions) -> Json:
    """A rule for each alert, with an instance for each incident that it leads, so that one fault pages once."""
    # Routing goes by rule, so a page that can also be raised as a ticket needs two.
    raised = dict.fromkeys([(kind.name, kind.severity) for kind in ALERTS] + [(r.name, r.severity) for r in RULES])
    every = [
        (name, _monitor_down(options) if name == "MonitorDown" else _relay(BY_NAME[name], severity, options))
        for name, severity in raised
    ]
    group = {"orgId": 1, "name": "vloop", "folder": _literal(options.folder), "interval": "1m"}
    kept = [rule for name, rule in every if options.needs_rule(name)]
    # Grafana keeps a rule that has only left the file.
    deleted = [{"orgId": 1, "uid": rule["uid"]} for name, rule in every if not options.needs_rule(name)]
    return {"apiVersion": 1, "groups": [group | {"rules": kept}], "deleteRules": deleted}


def _relay(kind: AlertKind, severity: Severity, options: RenderOptions) -> Json:
    query = (
        f"SELECT loop, {sql.key('loop')} AS loop_key,\n"
        f"    environment, {sql.key('environment')} AS environment_key,\n"
        f"    {sql.SEGMENT} AS segment,\n    incident, summary, 1 AS value\n"
        f"FROM ({open_incidents_sql('$db.')})\nWHERE name = '{kind.name}' AND severity = '{severity}'"
    )
    place = "&".join(f"var-{name}={{{{ $labels.{name}_key | urlquery }}}}" for name in ("loop", "environment"))
    annotations = {
        "summary": f"{kind.name} in {{{{ $labels.summary }}}}",  # which begins with the loop's name
        "incident_url": options.incident_url("{{ $labels.incident }}"),
        "dashboard_url": f"{{{{ externalURL }}}}d/{board.uid('loop')}?{place}",
    }
    # While the store is down, open incidents stay open, and MonitorDown alone pages.
    states = {"for": "0s", "noDataState": "OK", "execErrState": "KeepLast"}
    return _rule(kind, severity, query, 0, annotations, options) | states


def _monitor_down(options: RenderOptions) -> Json:
    query = "SELECT dateDiff('second', max(evaluated_at), $__toTime) AS value FROM $db.evaluations"
    minutes = options.monitor_down_minutes
    annotations = {"summary": f"Alerts have not been evaluated for {minutes} minutes, or the store cannot be read"}
    states = {"for": "2m", "noDataState": "Alerting", "execErrState": "Alerting"}
    return _rule(BY_NAME["MonitorDown"], "page", query, minutes * 60, annotations, options) | states


def _rule(
    kind: AlertKind, severity: Severity, query: str, above: int, annotations: Json, options: RenderOptions
) -> Json:
    conditions = [{"evaluator": {"type": "gt", "params": [above]}}]
    steps = (
        ("A", options.clickhouse_uid, 600, sql.target(sql.in_database(query, options))),
        ("B", "__expr__", 0, {"type": "threshold", "expression": "A", "conditions": conditions}),
    )
    rule = {
        "uid": f"vloop-{kind.name.lower()}-{severity}",
        "title": kind.name if severity == kind.severity else f"{kind.name} ({severity})",
        "condition": "B",
        "labels": {"severity": severity, "source": "vloop"},
        "annotations": annotations | annotations_of(kind, options),
        "data": [
            {
                "refId": name,
                "datasourceUid": source,
                "relativeTimeRange": {"from": seconds, "to": 0},
                "model": {"refId": name, **model},
            }
            for name, source, seconds, model in steps
        ],
    }
    if options.contacts_for(severity):
        # Set on the rule, since provisioning a policy would replace the organisation's whole tree.
        grouping = ["alertname", "grafana_folder", "environment", "incident"]
        rule["notification_settings"] = {"receiver": f"vloop-{severity}", "group_by": grouping}
    return rule


def _literal(text: str) -> str:
    return text.replace("$", "$$")
