"""`vloop import` and `vloop export` as their user runs them."""

import gzip
import json

import pyarrow.parquet as pq
import pytest

from tests.monitor.transfer.logs import lines, row, saved
from tests.support.commands import vloop, vloop_json
from vloop_otel.cli.data.export import export
from vloop_otel.cli.data.importing import import_files
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.store import open_store


def test_a_bad_row_stores_nothing_and_skip_bad_takes_the_rest(tmp_path):
    saved(tmp_path, lines(row("a"), row("b", accepted="\x1b[2Jmaybe"), row("c")), "log.jsonl")
    refusal = vloop(tmp_path, "import", "log.jsonl", code=2)
    assert r"log.jsonl, line 2, field accepted: '\x1b[2Jmaybe' is neither true nor false" in refusal.stderr
    assert not (tmp_path / ".vloop").exists()

    open_store(tmp_path / ".vloop").close()  # here it is a copy, whereas the process below would migrate one
    # Such a locale hands over accented arguments undecoded.
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (tmp_path / "log.jsonl").rename(tmp_path / "été.jsonl")
    options = ["--skip-bad", "--loop", "café", "--id-prefix", "{file}/"]
    result = vloop(tmp_path, "import", "été.jsonl", *options, env=ascii_only)
    assert result.stdout == "Imported 2 attempts of 2 runs in 1 loop. Skipped 1 bad row.\n"
    assert r"Skipped \xe9t\xe9.jsonl, line 2" in result.stderr
    assert "laid out in file order" in result.stderr


def test_standard_input_goes_in_and_comes_out_again(tmp_path, monkeypatch):
    log = "Job;Try;OK;When\n007;1;no;03/04/2026 10:30\n007;2;yes;03/04/2026 10:31\n"
    options = ["--map", "run_id=Job,attempt=Try,accepted=OK,ts=When", "--date-order", "dmy", "--timezone", "+02:00"]
    assert vloop_json(tmp_path, "import", "-", "--loop", "sql", *options, stdin=log)["attempts"] == 2

    monkeypatch.chdir(tmp_path)
    export("out.jsonl.gz", import_format=True)
    first, _ = map(json.loads, gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).splitlines())
    assert (first["run_id"], first["accepted"], first["ts"]) == ("007", False, "2026-04-03T08:30:00.000000+00:00")

    assert "No ended run matches" in vloop(tmp_path, "export", "none.parquet", "--loop", "other").stderr
    assert {"run_id", "stages", "content"} < set(pq.read_schema(tmp_path / "none.parquet").names)


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (import_files, {"files": ["absent.csv"]}, "absent.csv cannot be read: No such file"),
        (import_files, {"files": ["."]}, "is a folder"),
        (import_files, {"files": ["x"], "timezone": "Paris"}, "--timezone 'Paris' is unknown"),
        (import_files, {"files": ["x"], "encoding": "zip"}, "--encoding 'zip' is unknown"),
        (import_files, {"files": ["x"], "loop": " "}, "--loop must be"),
        (export, {"file": "out.csv"}, "End the name out.csv in .parquet"),
        (export, {"file": "absent/out.parquet"}, "cannot be written"),
        (export, {"import_format": True, "verdict": "accepted"}, "would leave attempts out"),
    ],
)
def test_a_bad_argument_says_what_to_do(tmp_path, monkeypatch, command, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        command(**arguments)
    assert list(tmp_path.iterdir()) == []


def test_a_failed_export_leaves_the_earlier_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLOOP_CLICKHOUSE_URL", "not a url")
    earlier = saved(tmp_path, "earlier", "out.jsonl")
    with pytest.raises(InputError, match="VLOOP_CLICKHOUSE_URL"):
        export("out.jsonl")
    assert list(tmp_path.iterdir()) == [earlier]
    assert earlier.read_text() == "earlier"
