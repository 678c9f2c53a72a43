"""What a release stored opens in this version with the same figures."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import vloop_json
from vloop_otel.monitor.store.embedded import open_embedded

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/report.json"))]


def assert_holds(found, kept):
    """Everything that was kept is found. A later version may add keys."""
    if isinstance(kept, dict):
        for key, value in kept.items():
            assert_holds(found[key], value)
    elif isinstance(kept, list):
        for pair in zip(found, kept, strict=True):
            assert_holds(*pair)
    else:
        assert found == pytest.approx(kept)


def assert_placed(release, folder):
    """The first release had no environments or attributes."""
    placed = """environment = 'production' AND attributes = '{"language":"fr","tenant":"acme"}'"""
    found = vloop_json(folder, "sql", f"SELECT sum(runs) AS n FROM runs_1h WHERE {placed}")
    assert found == [{"n": 0 if release.name == "v1" else 11}]


def restore(store, release, scratch):
    for line in (release / "store.jsonl").read_text().splitlines():
        table = json.loads(line)
        store.execute(table["create"])
        if table["rows"]:
            (scratch / "rows").write_text("".join(table["rows"]), encoding="utf-8")
            store.execute(f"INSERT INTO {table['name']} FROM INFILE '{scratch / 'rows'}' FORMAT TabSeparated")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    shutil.copy(request.param / "vloop.toml", tmp_path)
    return request.param


def test_a_kept_journal_gives_the_same_figures(release, tmp_path):
    shutil.copytree(release / "journal", tmp_path / ".vloop/journal")
    kept = json.loads((release / "report.json").read_text())["loops"]
    assert sum(loop["runs"] for loop in kept) == (25 if release.name == "v1" else 26)
    assert_holds(vloop_json(tmp_path, "report")["loops"], kept)
    assert_placed(release, tmp_path)


def test_a_kept_store_gives_the_same_figures_alerts_and_labels(release, tmp_path):
    with open_embedded(tmp_path / ".vloop", share=False) as store:  # not migrated: the command below does that
        restore(store, release, tmp_path)
    kept = json.loads((release / "report.json").read_text())
    assert kept["alerts"]
    assert_holds(vloop_json(tmp_path, "report"), kept)
    assert_placed(release, tmp_path)
    assert vloop_json(tmp_path, "sql", "SELECT count() AS n, sum(correct) AS right FROM labels") == [
        {"n": 3, "right": 2}
    ]
    silences = vloop_json(tmp_path, "sql", "SELECT loop, reason FROM silences")
    assert silences == ([] if release.name == "v1" else [{"loop": "handover", "reason": "a planned move"}])
