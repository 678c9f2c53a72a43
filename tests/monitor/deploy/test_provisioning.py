"""Grafana's provisioning files, against what its loader requires."""

import re

import yaml

from vloop_otel.model.catalog.alerts import ALERTS
from vloop_otel.monitor.deploy.files import generate
from vloop_otel.monitor.deploy.options import RenderOptions

STATES = {
    "noDataState": {"NoData", "Alerting", "OK", "KeepLast"},
    "execErrState": {"Alerting", "Error", "OK", "KeepLast"},
}


def loaded(**options):
    files = generate(RenderOptions(**options))
    return {path: yaml.safe_load(text) for path, text in files.items() if re.search("grafana/|provisioning/", path)}


def test_every_alert_has_a_rule_that_grafana_can_load(grafana_rules):
    assert {kind.name for kind in ALERTS} <= grafana_rules.keys()
    assert len({rule["uid"] for rule in grafana_rules.values()}) == len(grafana_rules)
    for rule in grafana_rules.values():
        query, threshold = rule["data"]
        assert re.fullmatch(r"[\w-]{1,40}", rule["uid"])
        assert re.fullmatch(r"\d+[sm]", rule["for"])
        assert all(rule[name] in allowed for name, allowed in STATES.items())
        assert "$" not in str([rule["title"], rule["labels"]])
        assert "$$" not in str([rule["data"], rule["annotations"]])
        assert (query["datasourceUid"], query["model"]["format"], query["model"]["editorType"]) == ("vloop", 1, "sql")
        assert query["relativeTimeRange"]["from"] > query["relativeTimeRange"]["to"]
        assert "${" not in query["model"]["rawSql"]
        assert (threshold["datasourceUid"], threshold["model"]["type"]) == ("__expr__", "threshold")
        assert (threshold["refId"], threshold["model"]["expression"]) == (rule["condition"], query["refId"])
        assert [each["evaluator"]["type"] for each in threshold["model"]["conditions"]] == ["gt"]


def test_an_unreachable_store_pages_once(grafana_rules):
    assert [title for title, rule in grafana_rules.items() if rule["execErrState"] != "KeepLast"] == ["MonitorDown"]
    assert grafana_rules["MonitorDown"]["execErrState"] == "Alerting"


def test_without_contacts_nothing_names_a_contact_point_or_a_policy():
    assert not re.search("contactPoints|notification_settings|policies", str(loaded()))


def test_rules_go_only_to_contact_points_that_exist_and_tickets_wake_nobody():
    for contacts, expected in (
        (["pagerduty"], {"vloop-page": ["pagerduty"]}),
        (["slack", "pagerduty"], {"vloop-page": ["pagerduty", "slack"], "vloop-ticket": ["slack"]}),
    ):
        files = loaded(contact=contacts)
        points = files["alerts/grafana/contact-points.yaml"]["contactPoints"]
        assert {point["name"]: [each["type"] for each in point["receivers"]] for point in points} == expected
        assert points[0]["receivers"][0]["settings"]["integrationKey"] == "$PAGERDUTY_ROUTING_KEY"
        for rule in files["alerts/grafana/rules.yaml"]["groups"][0]["rules"]:
            receiver = f"vloop-{rule['labels']['severity']}"
            assert rule.get("notification_settings", {}).get("receiver") == (receiver if receiver in expected else None)


def test_data_sources_and_folders_follow_the_options_and_a_dollar_stays_a_dollar():
    files = loaded(clickhouse_uid="ch", database="loops", folder="Costs: $HOME")
    clickhouse, prometheus = files["dashboards/provisioning/datasources/vloop.yaml"]["datasources"]
    (provider,) = files["dashboards/provisioning/dashboards/vloop.yaml"]["providers"]
    (group,) = files["alerts/grafana/rules.yaml"]["groups"]

    assert {file["apiVersion"] for file in files.values()} == {1}
    assert (clickhouse["uid"], prometheus["uid"]) == ("ch", "vloop-prometheus")
    assert clickhouse["jsonData"].items() >= {"defaultDatabase": "loops", "username": "vloop_reader"}.items()
    assert clickhouse["jsonData"].items() >= {"host": "clickhouse", "port": 8123, "protocol": "http"}.items()
    assert provider["folder"] == group["folder"] == "Costs: $$HOME"
    assert (group["name"], group["interval"], provider["type"]) == ("vloop", "1m", "file")
