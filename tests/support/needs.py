"""Skips for what a machine may lack."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(what):
    """Skip for want of something that `.ci/run` installs. There, its absence is a failure."""
    if os.environ.get("VLOOP_TEST_NO_SKIPS"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def program(*names):
    """The path of the first of these programs that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    return missing(names[0])


def tool(relative):
    """A file that `.ci/tools` installs."""
    path = ROOT / ".cache" / relative
    return path if path.exists() else missing(f"{path.name}, which `.ci/tools` provides,")


def engine(variable):
    """The Python with an older chdb that this variable names."""
    return os.environ.get(variable) or missing(f"the older ClickHouse for {variable}")


def reference_data(relative):
    """A file of the public data sets, which are not part of the project."""
    path = Path(os.environ.get("VLOOP_TEST_DATA", ROOT.parent / "shared")) / relative
    if not path.exists():
        pytest.skip(f"the reference data {relative} is absent; VLOOP_TEST_DATA names its folder")
    return path
