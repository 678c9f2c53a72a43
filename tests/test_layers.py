"""Imports point down, and the user's process stays light."""

import ast
import re
import subprocess
import sys
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter

from tests.support.needs import ROOT

SHARED = [{"client"}, {"journal"}, {"otlp"}, {"reasons"}, {"model"}]
MONITOR = [
    {"cli"},
    {"demo", "monitor", "server"},
    {"answers"},
    {"console", "deploy"},
    {"doctor"},
    {"notify", "analysis"},
    {"detect"},
    {"alerts"},
    {"ingest", "transfer"},
    {"store"},
    {"settings"},
    *SHARED,
]
APPLICATION = [{"shell"}, {"integrations", "testing", "vloop_otel"}, {"runtime"}, *SHARED]
HEAVY = {
    *("chdb", "clickhouse_connect", "pyarrow", "pandas", "numpy", "scipy", "grafanalib", "grpc"),
    *("typer", "click", "rich", "fastapi", "starlette", "uvicorn", "genai_prices"),
}


@cache
def imports():
    """For each module, those of ours that it imports anywhere, even inside a function or only for types."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "vloop_otel").rglob("*.py")
    }
    found = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names} & paths.keys()
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                found[module] |= {name if name in paths else node.module for name in names} & paths.keys()
    return found


def part(module):
    return module.removeprefix("vloop_otel.").removeprefix("monitor.").partition(".")[0]


def points_down(module, imported):
    return any(
        part(module) in layer and part(imported) in set().union(*layers[at:])
        for layers in (MONITOR, APPLICATION)
        for at, layer in enumerate(layers)
    )


def test_imports_point_down_and_the_monitor_never_imports_the_runtime():
    upward = {(module, other) for module, all_ in imports().items() for other in all_ if not points_down(module, other)}
    # Each of these is a process of its own: the demo's application, and a wrapper.
    assert upward == {("vloop_otel.demo.workload", "vloop_otel"), ("vloop_otel.cli", "vloop_otel.shell.commands")}


def test_no_imports_form_a_circle():
    assert set(TopologicalSorter(imports()).static_order()) == imports().keys()  # a circle raises, and is named


def test_sql_stays_in_the_store():
    """Grafana runs its panels' queries itself, and `alerts` keeps the tables of alerts, silences and notifications."""
    clause = re.compile(r"\b(SELECT(?! on )|FROM|WHERE|GROUP BY|INSERT INTO|ALTER TABLE|DROP [A-Z]+|IS NULL)(\s|$)")
    package = ROOT / "vloop_otel"
    homes = [package / "monitor" / name for name in ("store", "deploy/grafana", "alerts")]
    files = [path for name in ("monitor", "cli") for path in (package / name).rglob("*.py")]
    assert not [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in files
        if not any(map(path.is_relative_to, homes))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and clause.search(node.value)
    ]


def test_no_folder_holds_too_many_files_to_take_in():
    sizes = Counter(path.parent for path in (ROOT / "vloop_otel").rglob("*.py") if path.stem[0:2] != "__")
    assert {str(folder): size for folder, size in sizes.items() if size > 15} == {}


def test_a_decorated_program_loads_no_database_dashboard_grpc_or_command_line_library(tmp_path):
    program = """
import sys
import vloop_otel as vloop
vloop.configure()
vloop.loop("light")(lambda: vloop.verify(lambda _: (False, "no"))(vloop.generate(lambda: "x")()))()
print(*{name.partition(".")[0] for name in sys.modules})
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = set(result.stdout.split())
    assert "opentelemetry" in loaded
    assert not loaded & HEAVY
