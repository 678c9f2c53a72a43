"""Imports point down, and the user's process stays light."""

import ast
import subprocess
import sys

from tests.support.needs import ROOT

MONITOR = [
    {"cli"},
    {"demo", "server"},
    {"render"},
    {"settings", "settings_file"},
    {"notify"},
    {"detect", "analysis"},
    {"ingest"},
    {"store"},
]
APPLICATION = [{"__init__", "integrations", "testing"}, {"runtime"}]
HEAVY = {
    *("chdb", "clickhouse_connect", "pyarrow", "pandas", "numpy", "scipy", "grafanalib", "grpc"),
    *("typer", "click", "rich", "starlette", "uvicorn", "genai_prices"),
}


def allowed(part):
    for layers in (MONITOR, APPLICATION):
        for at, layer in enumerate(layers):
            if part in layer:
                return {"core"}.union(*layers[at:])
    return {"core"}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for package, part, *_ in ([*name.split("."), "__init__"] for name in names):
            if package == "vloop_otel":
                yield part if list((ROOT / package).glob(f"{part}*")) and part.islower() else "__init__"


def test_imports_point_down_and_the_monitor_never_imports_the_runtime():
    package = ROOT / "vloop_otel"
    upward = {
        f"{path.relative_to(package)} imports {part}"
        for path in package.rglob("*.py")
        for part in imported_parts(path)
        if part not in allowed(path.relative_to(package).parts[0].removesuffix(".py"))
    }
    assert upward == {"demo/workload.py imports __init__"}  # the demo's application, a process of its own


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
