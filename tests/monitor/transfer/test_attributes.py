"""Environments and attributes through import and export."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.monitor.transfer.logs import NOW, lines, load, read, row, said, save, saved
from tests.support.stores import empty
from vloop_otel.cli.data.importing import import_files
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events
from vloop_otel.monitor.transfer.export import Export, write_json_lines, write_parquet
from vloop_otel.monitor.transfer.importing.columns import parse_attributes

BOTH = parse_attributes(["tenant", "tier=Price Plan"])
ROWS = [
    row("a", tenant="acme", environment="production", **{"Price Plan": 1}),
    row("b", tenant="ann@example.com", environment="staging", **{"Price Plan": None}),
    row("c", tenant=None, environment=None, **{"Price Plan": None}),
    row("d", tenant="acme", environment="production", **{"Price Plan": 2}),
]
CSV = "run_id,loop,attempt,accepted,Tenant,environment,Price Plan\n" + "".join(
    ",".join("" if cell is None else str(cell) for cell in one.values()) + "\n" for one in ROWS
)


def runs(store):
    return store.rows("SELECT run_id, environment, attributes, attempts, outcome FROM runs FINAL ORDER BY run_id")


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_columns_become_scrubbed_attributes(tmp_path, form):
    path = saved(tmp_path, CSV if form == "csv" else lines(*ROWS))
    if form == "parquet":
        table = pa.Table.from_pylist(ROWS)
        pq.write_table(table.set_column(6, "Price Plan", table["Price Plan"].cast(pa.float64())), path)
    a, b, c, d = read(path, mapping=BOTH)[0]
    assert (a["environment"], a["attributes"]) == ("production", '{"tenant":"acme","tier":"1"}')
    assert json.loads(b["attributes"])["tenant"].startswith("<email> #")
    assert not c.keys() & {"environment", "attributes"}
    assert d["attributes"] == '{"tenant":"acme","tier":"2"}'
    assert {one["environment"] for one in read(path, environment="ci")[0]} == {"ci"}
    with pytest.raises(InputError, match=r"--attribute region names a column that is not there\. The columns are"):
        read(path, mapping=parse_attributes(["region"]))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["model"], "'model' cannot be an attribute's key.*--attribute KEY=model"),
        (["Price Plan"], "must be a letter"),
        (["a=x", "a=y"], "gives a two columns"),
        (list("abcdefghi"), "at most 8 attributes"),
    ],
)
def test_a_bad_attribute_is_refused_before_any_file_is_read(columns, message):
    with pytest.raises(InputError, match=message):
        import_files(["absent"], attribute=columns)


def test_a_loop_that_is_a_number_is_named_as_the_first_release_named_it(tmp_path):
    rows, ledger = read(saved(tmp_path, lines(row(loop=1.0))))
    assert rows[0]["loop"] == "1"
    assert "put it in quotes" in said(ledger)


def test_an_export_carries_both_and_nothing_is_stored_twice(empty_store, tmp_path):
    checked = {"vloop_outcome": "accepted", "vloop_checks": [{"verdict": "accepted"}], "environment": "ci"}
    moved = [row("e", 1, False, tenant="zeta"), row("e", 2, tenant="beta"), row("f", tenant='"é"', **checked)]
    path = saved(tmp_path, lines(*ROWS, *moved))
    load(empty_store, path, mapping=BOTH)
    before = runs(empty_store)
    assert [one["attributes"] for one in before[4:]] == ['{"tenant":"beta"}', r'{"tenant":"\"é\""}']
    assert [one["environment"] for one in before] == ["production", "staging", "", "production", "", "ci"]
    assert save(empty_store, path, mapping=BOTH).already_stored == 7

    candidate = next(Export(empty_store, Selection()).pages()).filter(pa.compute.field("run_id") == "a").to_pylist()[0]
    assert (candidate["environment"], candidate["attributes"]) == ("production", before[0]["attributes"])
    export = Export(empty_store, Selection(), import_format=True)
    pages = list(export.pages())
    with (tmp_path / "parquet").open("wb") as parquet, (tmp_path / "jsonl").open("wb") as text:
        write_parquet(parquet, export.schema, pages)
        write_json_lines(text, pages)
    assert save(empty_store, tmp_path / "parquet").already_stored == 7
    load(empty(empty_store), tmp_path / "jsonl")
    assert runs(empty_store) == before


def test_one_id_in_two_environments_is_refused_or_kept_apart(empty_store, tmp_path):
    both = saved(tmp_path, lines(row("a", 1, False, environment="staging"), row("a", 2, environment="production")))
    with pytest.raises(InputError, match=r"line 2, field environment: .* 'production' here and 'staging' at .*line 1"):
        load(empty_store, both)
    assert save(empty_store, both, skip_bad=True).skipped == 1
    with pytest.raises(InputError, match=r"'ci' here and 'staging' in the store.*--id-prefix '{environment}/'"):
        load(empty_store, saved(tmp_path, lines(row("a", 2)), "later"), environment="ci")
    assert load(empty_store, both, id_prefix="{environment}/").runs == 2
    assert [one["run_id"] for one in runs(empty_store)] == ["a", "production/a", "staging/a"]


def test_a_file_whose_environment_the_first_release_ignored_is_not_stored_again(empty_store, tmp_path):
    stored = {"v": 1, "kind": "attempt", "id": "row-1", "loop": "sql", "run_id": "a", "attempt": 1, "ts": NOW * 10**9}
    write_events(empty_store, [stored | {"verdict": "accepted", "stage": "verify"}])
    assert save(empty_store, saved(tmp_path, lines(row(environment="production")))).already_stored == 1
