"""Bad rows and files are refused with their place and cause, and other column names can be mapped."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.monitor.transfer.logs import lines, read, row, said, saved
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.transfer.importing.columns import FIELDS, parse_mapping
from vloop_otel.monitor.transfer.importing.source import MAX_ROW_CHARS

HEADER = "run_id,loop,attempt,accepted,reason\n"
CHECKED = {"vloop_outcome": "accepted", "vloop_checks": [{"verdict": "accepted", "usd": 2}]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"accepted": "maybe"}, "field accepted: 'maybe' is neither true nor false"),
        ({"accepted": 0.7}, "field accepted: 0.7 is neither"),
        ({"accepted": None}, "field accepted: it is missing"),
        ({"run_id": " "}, "field run_id: it is missing"),
        ({"run_id": "1.23457E+11"}, "field run_id: '1.23457E+11' has lost digits"),
        ({"run_id": 1.5e25}, "has lost digits"),
        ({"loop": "x" * 2000}, "longer than the limit of 1,024"),
        ({"vloop_attributes": "[1]"}, "field vloop_attributes: '[1]' is not a JSON object"),
        ({"vloop_attributes": {"model": "x"}}, "'model' cannot be an attribute's key"),
        ({"attempt": 0}, "field attempt: attempts count from 1. If this file counts from 0, add --zero-based"),
        ({"attempt": 1.5}, "field attempt: 1.5 is not a whole number"),
        ({"attempt": True}, "field attempt: 'true' is not a whole number"),
        ({"attempt": 10**30}, "above the limit of 100,000"),
        ({"cost_usd": -1}, "field cost_usd: -1 is negative"),
        ({"cost_usd": float("inf")}, "field cost_usd: inf is above the limit"),
        ({"cost_usd": 2e6}, "is above the limit of 1,000,000"),
        (CHECKED | {"vloop_checks": [{"verdict": "accepted", "duration_s": 1e300}]}, "duration_s is not from 0 to"),
        ({"cost_usd": "€0.5"}, "is not a number of US dollars"),
        ({"cost_usd": "#DIV/0!"}, "is not a number of US dollars"),
        ({"ts": "yesterday"}, "field ts: 'yesterday' is not a date and time"),
        ({"ts": "2026-02-30"}, "field ts: '2026-02-30' is not a date and time"),
        ({"ts": "March 4"}, "lacks its year"),
        ({"ts": "09:30"}, "is not a date and time"),
        ({"ts": 12}, "is not an epoch time"),
        ({"ts": "1.77434E+12"}, "was rounded by a spreadsheet"),
        ({"ts": "0001-01-01T00:00:00Z"}, "is not between 1973 and 2099"),
        ({"vloop_outcome": "fine"}, "field vloop_outcome: 'fine' is not one of accepted,"),
        ({"vloop_checks": []}, "needs vloop_outcome"),
        (CHECKED | {"vloop_checks": "nope"}, "field vloop_checks: it is not a JSON list"),
        (CHECKED | {"accepted": False}, "the row is not accepted, but all its checks are"),
        (CHECKED | {"cost_usd": 1}, "the checks' usd is more than the row's"),
    ],
)
def test_a_bad_value_is_named_with_its_line_or_else_skipped_and_counted(tmp_path, fields, message):
    path = saved(tmp_path, lines(row("a")) + "\n" + lines(row("b") | fields, row("c")))
    with pytest.raises(InputError) as refusal:
        read(path)
    assert str(refusal.value).startswith("log, line 3, field ")
    assert message in str(refusal.value)
    rows, ledger = read(path, skip_bad=True)
    assert ([one["run_id"] for one in rows], ledger.skipped) == (["a", "c"], 1)
    assert message in ledger.examples[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + '1,sql,1,no,"two\nlines"\n2,sql,1,no,a, b\n', "line 4: it has 6 values and the header has 5"),
        (HEADER + '1,sql,1,no,x\n2,sql,1,no,"open\n3,sql,1,no,x\n', "line 3: a quoted value is not closed"),
        (HEADER + "1,sql,1,no,x\n2,sql,1,n", "line 3: the file ends after 4 of this row's 5 values"),
        (lines(row()) + '{"run_id": "b", "lo', "line 2: it is not valid JSON: it ends too soon"),
        ("{'run_id': 'b'}\n" + lines(row()), "line 1: it is not valid JSON"),
        (lines(row()) + '"b","sql",1,true\n', r"line 2: it is not valid JSON\. "),
        (lines(row(), [1, 2]), "line 2: it is not a JSON object"),
        (lines(row(), row() | {"Run ID": "b"}), "line 2: 'run_id', 'Run ID' could each be run_id"),
        (lines(row()) + '{"reason": ' + "[" * 100_000, "line 2: it is nested deeper than the limit"),
        (json.dumps([row(), row(attempt="x")], indent=1), "line 8, row 2, field attempt"),
    ],
    ids=range(10),
)
def test_a_broken_row_is_named_with_its_line_or_else_skipped(tmp_path, content, message):
    with pytest.raises(InputError, match=f"^log, {message}"):
        read(saved(tmp_path, content))
    rows, ledger = read(saved(tmp_path, content), skip_bad=True)
    assert (len(rows), ledger.skipped) == (1, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("job,loop,attempt,accepted\n", "line 1: no column for run_id. The columns are 'job', .*\n.*--map run_id="),
        ("run_id;attempt;accepted\n", "no column for loop(.|\n)*--loop NAME"),
        ("run_id,loop,attempt,accepted,Accepted\n", "'accepted', 'Accepted' could each be accepted"),
        (json.dumps([row(), row()])[:-1], "line 1: it is not valid JSON: it ends too soon"),
        (json.dumps([row(), row()], indent=1).replace("true", "yes"), "log, line 6: it is not valid JSON"),
        ("[" * 100_000 + "{}", "no column for|nested deeper"),
        (json.dumps({"a": [row()], "b": [row()]}), "holds several lists of rows: 'a', 'b'"),
        (gzip.compress(lines(*[row()] * 50).encode())[:-9], "the gzip data is damaged or cut short"),
        (b"PAR1 and no more", "the Parquet data is damaged or cut short"),
        (b"PK\x03\x04....", "is a zip archive or a spreadsheet"),
        (bytes(range(256)), "no column for"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_read_is_refused_even_with_skip_bad(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, content), skip_bad=True)


@pytest.mark.parametrize("start", [HEADER, lines(row()), '[\n{"reason": "'])
def test_an_endless_row_is_refused_without_being_unpacked(tmp_path, start):
    bomb = gzip.compress(start.encode()) + gzip.compress(b"x" * 2**24, 1) * (MAX_ROW_CHARS // 2**24 + 1) + b"not gzip"
    with pytest.raises(InputError, match="line 2: the row is longer than the limit of 32 MiB"):
        read(saved(tmp_path, bomb))


def test_a_parquet_row_is_named_by_its_number(tmp_path):
    pq.write_table(pa.Table.from_pylist([row(), row(accepted=None)]), tmp_path / "log")
    with pytest.raises(InputError, match="log, row 2, field accepted"):
        read(tmp_path / "log")


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123456789 .,:/-+eETZ$\ud800\x00a")


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.dictionaries(st.sampled_from(FIELDS), SCALARS | st.lists(SCALARS, max_size=2)), max_size=3))
def test_any_row_is_taken_counted_or_refused_in_words(tmp_path_factory, changes):
    path = saved(tmp_path_factory.getbasetemp(), lines(row(), *(row() | change for change in changes)))
    rows, ledger = read(path, skip_bad=True, date_order="dmy", decimal="point")
    assert len(rows) + ledger.skipped == len(changes) + 1


def test_other_columns_are_mapped_and_the_rest_are_named(tmp_path):
    path = saved(tmp_path, "Job ID,round,correct,outcome,ts\n1,0,yes,great,soon\n")
    mapping = parse_mapping(["run_id=job id,attempt=round", "accepted=correct", "ts="])
    rows, ledger = read(path, mapping=mapping, loop="sql", zero_based=True)
    assert rows == [{"run_id": "1", "loop": "sql", "attempt": 1, "verdict": "accepted", "stage": "verify"}]
    assert "ignored 'outcome', 'ts'" in said(ledger)


def test_a_nested_value_is_mapped_by_its_path(tmp_path):
    nested, sink = row(usage={"in": 12}), io.BytesIO()
    pq.write_table(pa.Table.from_pylist([nested]), sink)
    for content in (lines(nested), sink.getvalue()):
        rows, ledger = read(saved(tmp_path, content), mapping={"input_tokens": "usage.in"})
        assert (rows[0]["input_tokens"], ledger.notes) == (12, [])


def test_a_mistaken_mapping_is_refused_with_the_nearest_name(tmp_path):
    assert parse_mapping(["job=run_id"]) == {"run_id": "job"}
    with pytest.raises(InputError, match="Did you mean attempt"):
        parse_mapping(["atempt=round"])
    with pytest.raises(InputError, match="must be FIELD=COLUMN"):
        parse_mapping(["attempt"])
    with pytest.raises(InputError, match="--map model=engine names a column that is not there"):
        read(saved(tmp_path, lines(row())), mapping={"model": "engine"})
