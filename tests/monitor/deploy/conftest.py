import json

import pytest
import yaml

from vloop_otel.monitor.deploy.files import generate
from vloop_otel.monitor.deploy.options import RenderOptions


@pytest.fixture(scope="session")
def rendered():
    """The default output's text, by path."""
    return generate(RenderOptions())


@pytest.fixture(scope="session")
def boards(rendered):
    return {path[11:-5]: json.loads(text) for path, text in rendered.items() if path.endswith(".json")}


@pytest.fixture(scope="session")
def grafana_rules(rendered):
    (group,) = yaml.safe_load(rendered["alerts/grafana/rules.yaml"])["groups"]
    return {rule["title"]: rule for rule in group["rules"]}
