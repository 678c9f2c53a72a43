"""pyproject.toml declares what the source imports, and nothing else."""

import ast
import sys
import tomllib
from importlib.metadata import distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.needs import ROOT

BY_ENTRY_POINT = {"opentelemetry-exporter-otlp"}


def declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (line for extra in project["optional-dependencies"].values() for line in extra)
    return {canonicalize_name(Requirement(line).name) for line in (*project["dependencies"], *extras)} - {"vloop-otel"}


def imported_names():
    """Adapters are left out, since they import the user's own framework."""
    for path in (ROOT / "vloop_otel").rglob("*.py"):
        if path.parent.name != "integrations":
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported():
    """The distribution of each import. Several share `opentelemetry` and `google`, so it goes by the module's file."""
    owners = {}
    for distribution in distributions():
        name = canonicalize_name(distribution.name)
        for line in (distribution.read_text("RECORD") or "").splitlines():
            owners[line.partition(".")[0].removesuffix("/__init__").replace("/", ".")] = name
    for name in set(imported_names()):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "vloop_otel"}:
            while name not in owners and "." in name:
                name = name.rpartition(".")[0]
            yield owners.get(name, name)


def test_the_declared_packages_are_those_that_the_source_imports():
    used = {"chdb" if name == "chdb-core" else name for name in imported()} | BY_ENTRY_POINT

    assert not used - declared(), "imported, but not declared"
    assert not declared() - used, "declared, but not imported"


def test_every_declared_package_is_pinned():
    pins = (line.partition("==")[0] for line in (ROOT / "constraints.txt").read_text().splitlines())

    assert declared() <= set(pins)
