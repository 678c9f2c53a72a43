import json
from contextlib import closing

import pytest
import yaml

from tests.support.grafana import Reader
from vloop_otel.monitor.deploy.files import generate
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.store import open_store


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """One store for a module, and Grafana's session on it."""
    with open_store(folder := tmp_path_factory.mktemp("store")) as store, closing(Reader(folder)) as reader:
        yield store, reader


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
