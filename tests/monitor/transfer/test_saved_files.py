"""A file gives the same rows however it was saved."""

import csv
import gzip
import io
import json
import unicodedata
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.monitor.transfer.logs import SECOND, lines, read, row, said, saved
from vloop_otel.monitor.transfer.importing import read_json

ROWS = [
    row("007", 1, False, reason='column "café" is missing; see\nabove', ts="2026-03-04T09:30:00Z", cost_usd=0.0125),
    row("007", 2, True, reason=None, ts="2026-03-04T09:31:10Z", cost_usd=1250.5),
    row("7", 1, True, reason=None, ts="2026-03-15T14:00:00Z", cost_usd=None),
]
JSONL, ARRAY = lines(*ROWS), json.dumps(ROWS, indent=2)


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def parquet(**types):
    columns = pa.Table.from_pylist(ROWS)
    for name, values in types.items():
        columns = columns.set_column(columns.column_names.index(name), name, values)
    sink = io.BytesIO()
    pq.write_table(columns, sink)
    return sink.getvalue()


CSV = table()
HEADER, BODY = CSV.split("\n", 1)
TIMES = [datetime.fromisoformat(one["ts"]) for one in ROWS]
SAME = {
    "csv": CSV,
    "a byte-order mark": CSV.encode("utf-8-sig"),
    "UTF-16": table(delimiter="\t").encode("utf-16"),
    "UTF-16 without a mark": CSV.encode("utf-16-be"),
    "UTF-32": JSONL.encode("utf-32"),
    "Windows-1252": CSV.encode("cp1252"),
    "accents stored apart": unicodedata.normalize("NFD", CSV),
    "no-break spaces": CSV.replace(" ", "\xa0"),
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "no last line end": CSV.rstrip(),
    "semicolons and decimal commas": table(delimiter=";").replace("0.0125", "0,0125").replace("1250.5", "1.250,5"),
    "a line that names the separator": "sep=;\n" + table(delimiter=";"),
    "pipes": table(delimiter="|"),
    "spaces after separators": CSV.replace(",", ", "),
    "a title above the header": "Attempts, by run id\nLoop:,sql\n\n" + CSV,
    "empty rows": f"\n{HEADER}\n,,,,,,\n   \n{BODY}\n,,,,,,\n",
    "an empty last column": table([one | {"": ""} for one in ROWS]),
    "a data frame's index": table([{"": n} | one for n, one in enumerate(ROWS)]),
    "columns in words": "Run ID,LOOP,Attempt #,Accepted?,Reason,Timestamp,Cost (USD)\n" + BODY,
    "columns in another order": table([dict(reversed(one.items())) for one in ROWS]),
    "a row of units": f"{HEADER}\n,,-,,,UTC,$\n{BODY}",
    "a row of totals": CSV + "Total,,4,,,,1250.5125\n",
    "two files joined": table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
    "a code fence": f"```csv\n{CSV}```\n",
    "ids kept as formulas": CSV.replace("007", '"=""007"""'),
    "gzip": gzip.compress(CSV.encode()),
    "JSON Lines with CR": JSONL.replace("\n", "\r"),
    "JSON Lines with comments and commas": "// attempts\n\n" + JSONL.replace("}\n", ",},\n \n"),
    "JSON Lines with NaN": JSONL.replace("null", "NaN"),
    "numbers as text": JSONL.replace('"attempt": 2', '"attempt": "2"').replace("0.0125", '"0.0125"'),
    "an id as a number": JSONL.replace('"7"', "7"),
    "keys spelt two ways": JSONL.replace("run_id", "runId", 1),
    "an array": ARRAY,
    "an array on one line": json.dumps(ROWS),
    "an array with a trailing comma": "/* log */" + ARRAY.replace("\n]", ",\n]"),
    "arrays in a code fence": f"```json\n{json.dumps(ROWS[:1])}\n\ufeff{json.dumps(ROWS[1:])}\n```\n",
    "an array with NaN": ARRAY.replace("null", "NaN"),
    "indented objects": "\n".join(json.dumps(one, indent=1) for one in ROWS),
    "an object that holds the rows": json.dumps({"count": 3, "tags": [{"a": 1}], "attempts": ROWS}),
    "a data frame's columns": json.dumps({key: dict(enumerate(one[key] for one in ROWS)) for key in ROWS[0]}),
    "Parquet": parquet(),
    "gzipped Parquet": gzip.compress(parquet()),
    "typed Parquet": parquet(
        loop=pa.array(["sql"] * 3).dictionary_encode(),
        run_id=pa.array([b"007", b"007", b"7"]),
        attempt=pa.array([1.0, 2.0, 1.0]),
        accepted=pa.array([0, 1, 1], pa.int8()),
        reason=pa.array([one["reason"] for one in ROWS], pa.large_string()),
        ts=pa.array(TIMES, pa.timestamp("ms", "Asia/Tokyo")),
        cost_usd=pa.array([Decimal("0.0125"), Decimal("1250.5"), None]),
    ),
}


def test_a_clean_file_gives_its_values(tmp_path):
    rows, ledger = read(saved(tmp_path, JSONL))
    assert [(one["run_id"], one["attempt"], one["verdict"], one.get("usd")) for one in rows] == [
        ("007", 1, "rejected", 0.0125),
        ("007", 2, "accepted", 1250.5),
        ("7", 1, "accepted", None),
    ]
    assert [one["ts"] for one in rows] == [int(time.timestamp()) * SECOND for time in TIMES]
    assert rows[0]["reason"] == ROWS[0]["reason"]
    assert ledger.notes == []


@pytest.mark.parametrize("way", SAME)
def test_another_way_of_saving_gives_the_same_rows(tmp_path, way):
    assert read(saved(tmp_path, SAME[way]))[0] == read(saved(tmp_path, JSONL))[0]


@pytest.mark.parametrize("way", ["UTF-16", "CRLF", "an array", "indented objects", "gzip"])
def test_rows_and_characters_may_straddle_the_pieces_that_are_read(tmp_path, way):
    rows = [row(str(n), accepted=False, reason="\u00e9\U0001f600\n" * 20, task="\u00e9" * 500) for n in range(200)]
    content = {
        "UTF-16": table(rows).encode("utf-16"),
        "CRLF": table(rows, lineterminator="\r\n"),
        "an array": json.dumps(rows),
        "indented objects": "\n".join(json.dumps(one, indent=1, ensure_ascii=False) for one in rows),
        "gzip": gzip.compress(table(rows).encode()),
    }
    assert read(saved(tmp_path, content[way]))[0] == read(saved(tmp_path, lines(*rows)))[0]


@pytest.mark.parametrize("save", [lambda rows: lines(*rows), json.dumps], ids=["JSON Lines", "an array"])
def test_half_a_surrogate_pair_is_replaced(tmp_path, save):
    rows, _ = read(saved(tmp_path, save([row(task="a\ud83d b\udce9 \U0001f600 \\ud83d \ud83d")])))
    assert rows[0]["task"] == "a? b? \U0001f600 \\ud83d ?"


def test_an_object_that_holds_the_rows_may_be_longer_than_a_row_may(tmp_path, monkeypatch):
    monkeypatch.setattr(read_json, "MAX_ROW_CHARS", 100_000)
    rows, _ = read(saved(tmp_path, json.dumps({"about": {"n": 3000}, "rows": ROWS * 1000, "end": True})))
    assert len(rows) == 3000


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Größe fehlt in der Tabelle", "cp1252"),
        ("Отсутствует обязательное поле в таблице заказов", "cp1251"),
        ("必須項目が入力されていません。確認してください", "cp932"),
        ("订单表中缺少必填字段，请检查输入的数据", "gb18030"),  # noqa: RUF001
    ],
)
def test_a_windows_encoding_is_recognised_and_named(tmp_path, text, encoding):
    data = table([row(accepted=False, reason=text)]).encode(encoding)
    rows, ledger = read(saved(tmp_path, data))
    assert rows[0]["reason"] == text
    assert f"read as {encoding}" in said(ledger)


def test_the_encoding_can_be_given(tmp_path):
    data = table([row(accepted=False, reason="chybí řádek")]).encode("cp1250")
    assert read(saved(tmp_path, data), encoding="cp1250")[0][0]["reason"] == "chybí řádek"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    data = table([*[row(task="plain")] * 20_000, row(task="déjà vu")]).encode(encoding)
    assert read(saved(tmp_path, data))[0][-1]["task"] == "déjà vu"


def test_one_cut_character_is_pointed_out_and_the_rest_is_read_as_utf8(tmp_path):
    path = saved(tmp_path, table([row(accepted=False, reason="été à Noël X")]).encode().replace(b"X", b"\xc3"))
    rows, ledger = read(path)
    assert rows[0]["reason"] == "été à Noël \ufffd"
    assert "some bytes are not utf-8" in said(ledger)


def test_tabs_may_separate_values_that_are_not_quoted(tmp_path):
    rows, _ = read(saved(tmp_path, 'run_id\tloop\tattempt\taccepted\treason\n1\tsql\t1\tno\t"id" is missing\n'))
    assert rows[0]["reason"] == '"id" is missing'


@pytest.mark.parametrize(
    ("way", "note"),
    [
        ("a title above the header", "the header is on line 4"),
        ("a row of totals", "line 6: ignored a row of totals"),
        ("a row of units", "line 2: ignored a row of units"),
    ],
)
def test_what_is_ignored_is_named(tmp_path, way, note):
    assert note in said(read(saved(tmp_path, SAME[way]))[1])


@pytest.mark.parametrize("content", ["", HEADER, "[]", "\n\n"])
def test_a_file_without_rows_says_so(tmp_path, content):
    rows, ledger = read(saved(tmp_path, content))
    assert (rows, ledger.notes) == ([], ["log has no rows."])
