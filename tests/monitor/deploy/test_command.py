"""`vloop render`, and the copies of its output that are committed."""

import json
import re
import subprocess
import sys

import pytest
import typer.main
from typer.testing import CliRunner

from tests.support.cli import app
from tests.support.commands import vloop
from tests.support.grafana import queries
from tests.support.needs import ROOT
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.reference import metrics_page


@pytest.fixture(autouse=True)
def away_from_the_example_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(folder):
    paths = (path for name in ("dashboards", "alerts", "exporters") for path in (folder / name).rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths if path.is_file()}


def render(*args):
    return CliRunner().invoke(app, ["render", *map(str, args)], catch_exceptions=False)


def test_the_committed_output_is_current(tmp_path):
    result = vloop(tmp_path, "render", "out")
    fresh, committed = read(tmp_path / "out"), read(ROOT)

    stale = [path for path in fresh.keys() | committed.keys() if fresh.get(path) != committed.get(path)]
    assert not stale, "run `make generate`"
    assert result.stdout.split() == sorted(f"out/{path}" for path in fresh)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_the_committed_metrics_page_is_current():
    committed = (ROOT / "docs/reference/metrics.md").read_text()

    assert committed == metrics_page(), "run `make generate`"


def test_a_new_dimension_becomes_a_variable_and_a_column_with_no_other_edit():
    program = """
from vloop_otel.model import dimensions
dimensions.DIMENSIONS += (dimensions.Dimension("region", "Where it ran.", "run"),)
from vloop_otel.monitor.deploy import files, options
print(files.generate(options.RenderOptions())["dashboards/loop.json"])
"""
    board = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT))

    assert "region" in [variable["name"] for variable in board["templating"]["list"]]
    assert any('AS "Region"' in each.sql for each in queries(board))
    assert all("picked_region" in each.sql for each in queries(board) if "runs_shown" in each.sql)


def test_every_rule_has_a_runbook(rendered):
    headings = {heading.lower() for heading in re.findall(r"^## (\w+)", rendered["alerts/runbooks.md"], re.MULTILINE)}
    for path in (path for path in rendered if path.endswith("rules.yaml")):
        anchors = re.findall(r"runbook: alerts/runbooks.md#(\w+)", rendered[path])
        assert len(anchors) == len(re.findall(r"- (?:alert|uid):", rendered[path])) > 0
        assert set(anchors) <= headings


def test_the_help_gives_the_real_defaults():
    stated = {
        option.name: match[1]
        for option in typer.main.get_command(app).commands["render"].params
        if (match := re.search(r"\(([\w.-]+)\)\.$", option.help or ""))
    }
    defaults = RenderOptions().model_dump()

    assert len(stated) > 5
    assert stated == {name: str(defaults[name]) for name in stated}


def test_a_users_own_file_is_replaced_only_by_force(tmp_path):
    (tmp_path / "exporters").mkdir()
    (tmp_path / "exporters/compose.yaml").write_text("mine")

    with pytest.raises(InputError, match=r"exporters/compose\.yaml.*--force"):
        render(tmp_path)
    assert read(tmp_path) == {"exporters/compose.yaml": "mine"}

    render(tmp_path, "--force")
    assert "services:" in read(tmp_path)["exporters/compose.yaml"]


def test_rendering_again_replaces_its_own_files_and_leaves_the_rest(tmp_path, rendered):
    render(tmp_path, "--contact", "slack", "--folder", "Old")
    (tmp_path / "dashboards/mine.json").write_text("{}")
    assert (tmp_path / "alerts/grafana/contact-points.yaml").exists()

    render(tmp_path)

    assert read(tmp_path) == rendered | {"dashboards/mine.json": "{}"}


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--database", "a`; DROP"),
        ("--clickhouse-uid", "x" * 41),
        ("--prometheus-uid", "vloop"),
        ("--folder", "two\nlines"),
        ("--folder", "\udcff"),
        ("--contact", "email"),
        ("--runbook-url", "javascript:alert(1)"),
        ("--runbook-url", "https://wiki.example/{{ .x }}"),
        ("--trace-url", "https://traces.example/"),
        ("--z-score", "nan"),
        ("--min-runs", "0"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(tmp_path, option, value):
    with pytest.raises(InputError, match=option):
        render(tmp_path, option, value)
    assert not list(tmp_path.iterdir())


def test_a_file_in_place_of_the_folder_is_an_input_error(tmp_path):
    (tmp_path / "out").write_text("mine")

    with pytest.raises(InputError, match="Cannot write"):
        render(tmp_path / "out")
