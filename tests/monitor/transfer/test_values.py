"""Flags, numbers and times in the spellings that people use, and what happens where they are ambiguous."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.monitor.transfer.logs import lines, read, row, said, saved
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.transfer.importing import read_csv

MOMENT = datetime(2026, 3, 24, 9, 30, tzinfo=UTC)


@pytest.fixture
def column(tmp_path):
    """Reads a CSV file in which one column has these cells."""

    def values(field, *cells, separator=",", **options):
        text = io.StringIO()
        rows = [row(str(n)) | {field: cell} for n, cell in enumerate(cells)]
        csv.writer(text, delimiter=separator).writerows([rows[0], *(one.values() for one in rows)])
        rows, values.ledger = read(saved(tmp_path, text.getvalue()), **options)
        if field == "ts":
            return [datetime.fromtimestamp(one["ts"] // 1000 / 1e6, UTC) for one in rows]
        return [one.get({"accepted": "verdict", "cost_usd": "usd"}.get(field, field)) for one in rows]

    return values


def test_verdicts_have_many_spellings(column):
    assert set(column("accepted", "TRUE", "yes", "Pass", "1", " y ", "1.0", "WAHR", "passed.", "✅")) == {"accepted"}
    assert set(column("accepted", "FALSE", "no", "Fail", "0", "N", "0.0", "FAUX", "rejected")) == {"rejected"}


def test_of_inspects_letters_only_correct_is_accepted(column):
    assert column("accepted", "C", "I", "P", "N", "c") == ["accepted", "rejected", "rejected", "rejected", "accepted"]
    with pytest.raises(InputError, match="'P' could be a pass"):
        column("accepted", "P", "F")


@pytest.mark.parametrize(
    ("field", "cells", "expected"),
    [
        ("cost_usd", ["$0.5", "0.5 USD", "5E-1", ".5", "\uff10.\uff15", "$1,250.50"], [0.5] * 5 + [1250.5]),
        ("cost_usd", ["0,5", "1.250,5", "1\xa0250,125", "1,234", "1.234"], [0.5, 1250.5, 1250.125, 1.234, 1234]),
        ("cost_usd", ["1.234", "2.5"], [1.234, 2.5]),
        ("cost_usd", ["1.234"], [1.234]),
        ("cost_usd", ["", "n/a", "NaN", "NULL", "-", "0"], [None] * 5 + [0]),
        ("input_tokens", ["1,200", "12.0", "1e3", "1 200", "1,20,000", "7 tokens"], [1200, 12, 1000, 1200, 120000, 7]),
        ("input_tokens", ["1.200", "1.200.000"], [1200, 1200000]),
        ("duration_s", ["1.5 s", "250ms", "2 min", "0:01:30.5"], [1.5, 0.25, 120, 90.5]),
        ("attempt", ["01", "2.0", "#3"], [1, 2, 3]),
        ("candidate_sha", ["NULL", "None", "abc"], [None, None, "abc"]),
        ("version", ["1.10", "none", "007"], ["1.10", "none", "007"]),
    ],
)
def test_values_are_read_as_they_were_meant(column, field, cells, expected):
    assert column(field, *cells) == expected


@pytest.mark.parametrize(
    ("field", "cells", "separator", "point", "comma"),
    [
        ("duration_s", ["1,234"], ",", 1234, 1.234),
        ("duration_s", ["1.234"], ";", 1.234, 1234),
        ("input_tokens", ["15.000"], ",", 15, 15000),
    ],
)
def test_an_ambiguous_number_needs_the_option(column, field, cells, separator, point, comma):
    with pytest.raises(InputError, match=f"line 2, field {field}: .*--decimal point or --decimal comma"):
        column(field, *cells, separator=separator, skip_bad=True)
    assert column(field, *cells, separator=separator, decimal="point") == [point]
    assert column(field, *cells, separator=separator, decimal="comma") == [comma]


def test_a_json_number_is_never_read_with_a_decimal_comma(tmp_path):
    rows, _ = read(saved(tmp_path, lines(row("a", cost_usd=1.234), row("b", cost_usd="0,5"))))
    assert [one["usd"] for one in rows] == [1.234, 0.5]


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-24T09:30:00Z", "2026-03-24 09:30:00", "2026-03-24T15:00:00+05:30", "2026-03-24T10:30:00+0100"),
        *("2026-03-24 09:30:00,000", "2026-03-24 09:30:00 UTC", "2026-03-24 09:30:00+00", "2026/3/24 9:30"),
        *("20260324T093000Z", "20260324093000", "2026-03-24_09-30-00", "2026.03.24 09:30", "2026年3月24日 9:30"),
        *("24/03/2026 09:30", "3/24/2026 9:30 AM", "3/24/26, 9:30:00\u202fAM", "24.03.2026 09:30", "09:30 24/03/2026"),
        *("24 Mar 2026 09:30", "March 24, 2026 at 9:30 am", "24-Mar-26 09:30", "Tue, 24 Mar 2026 09:30:00 GMT"),
        *("Tue Mar 24 2026 10:30:00 GMT+0100 (Central European Time)", "Tue Mar 24 05:30:00 EDT 2026"),
        *("24/Mar/2026:09:30:00 +0000", "2026-03-24 10:30:00 +0100 CET", "2026-03-24T10:30+01:00[Europe/Paris]"),
        *("1774344600", "1774344600.0", "1774344600000", "1774344600000000", "1774344600000000000"),
        *("1.7743446e9", "1,774,344,600", "46105.3958333"),
    ],
)
def test_a_time_has_many_spellings(column, text):
    assert column("ts", text) == [MOMENT]
    assert column("ts", text, "24 March 2026 09:30 UTC") == [MOMENT] * 2


@pytest.mark.parametrize("value", [1774344600, 1774344600.0, 1774344600000, 1774344600 * 10**9])
def test_an_epoch_time_may_be_a_json_number(tmp_path, value):
    assert read(saved(tmp_path, lines(row(ts=value))))[0][0]["ts"] == 1774344600 * 10**9


def test_an_ambiguous_date_names_the_option_that_settles_it(column):
    with pytest.raises(InputError) as refusal:
        column("ts", "03/03/2026", "03/04/2026", skip_bad=True)
    assert "log, line 3, field ts: '03/04/2026' is ambiguous" in str(refusal.value)
    assert "--date-order dmy for 3 April 2026 or --date-order mdy for 4 March 2026" in str(refusal.value)
    assert column("ts", "03/04/2026", date_order="dmy")[0].month == 4
    assert column("ts", "03/04/2026", date_order="mdy")[0].month == 3
    assert column("ts", "26/03/04", date_order="ymd")[0].year == 2026


@pytest.mark.parametrize(("later", "month"), [("24/04/2026", 4), ("03/24/2026", 3)])
def test_another_row_settles_the_date_order_however_late_it_comes(column, monkeypatch, later, month):
    monkeypatch.setattr(read_csv, "BATCH_ROWS", 2)
    assert {time.month for time in column("ts", *["03/04/2026"] * 5, later)} == {month}


@pytest.mark.parametrize("batch", [2, 100])
def test_a_file_with_both_date_orders_is_not_guessed_at(column, monkeypatch, batch):
    monkeypatch.setattr(read_csv, "BATCH_ROWS", batch)
    with pytest.raises(InputError, match="--date-order"):
        column("ts", "24/04/2026", "03/04/2026", "04/24/2026")


def test_a_time_without_an_offset_is_utc_unless_a_zone_is_given(column):
    assert column("ts", "2026-03-24 09:30") == [MOMENT]
    assert "read as UTC" in said(column.ledger)
    for zone in (ZoneInfo("Europe/Paris"), timezone(timedelta(hours=1))):
        assert column("ts", "2026-03-24 10:30", timezone=zone) == [MOMENT]
        assert column("ts", "24 Mar 2026 10:30", "2026-03-24T09:30Z", timezone=zone) == [MOMENT] * 2


def test_a_time_that_the_clocks_show_twice_is_pointed_out(column):
    assert column("ts", "2025-10-26 02:30", timezone=ZoneInfo("Europe/Paris"))[0].hour == 0
    assert "clocks change" in said(column.ledger)


def test_a_zone_name_with_several_meanings_needs_the_option(column):
    with pytest.raises(InputError, match=r"IST .* --timezone"):
        column("ts", "2026-03-24 15:00 IST")
    assert column("ts", "2026-03-24 15:00 IST", timezone=ZoneInfo("Asia/Kolkata")) == [MOMENT]


def test_a_reason_that_stands_for_nothing_never_makes_a_run_stuck(tmp_path):
    rows, _ = read(saved(tmp_path, lines(*(row(accepted=False, reason=text) for text in ("NULL", "", None, "x")))))
    assert ["signature" in one for one in rows] == [False, False, False, True]


def test_a_reason_may_be_structured_and_its_secrets_are_removed(tmp_path):
    rows, _ = read(saved(tmp_path, lines(row(accepted=False, reason={"error": "no user ada@example.com"}))))
    assert "no user" in rows[0]["reason"]
    assert "ada@example.com" not in str(rows)


def test_long_tasks_are_cut_but_stay_apart(tmp_path):
    rows, _ = read(saved(tmp_path, lines(row("a", task="x" * 5000 + "1"), row("b", task="x" * 5000 + "2"))))
    assert [len(task) for task in {one["task"] for one in rows}] == [1024, 1024]


@pytest.mark.parametrize(
    "text",
    [
        *("202603241115", "202603241115.0", "20260324111500000", "20260324111500.000", "20260324111500000000"),
        *("202603241115Z", "20260324121500+0100", "2026-03-24 11.15", "2026-03-24T11-15", "24.03.2026 11.15"),
        "202,603,241,115",
    ],
)
def test_a_compact_time_is_read_as_the_date_that_it_spells(column, text):
    assert column("ts", text) == [datetime(2026, 3, 24, 11, 15, tzinfo=UTC)]


@pytest.mark.parametrize("value", [202603240930, 202603240930.0, 20260324093000, "202603240930"])
def test_a_compact_time_is_the_same_in_every_format(tmp_path, value):
    rows = [row("a", ts=value), row("b", ts=type(value)(1774344600000))]
    pq.write_table(pa.Table.from_pylist(rows[:1]), tmp_path / "parquet")
    for path in (tmp_path / "parquet", saved(tmp_path, lines(*rows))):
        assert {one["ts"] for one in read(path)[0]} == {1774344600 * 10**9}


@pytest.mark.parametrize(
    "text",
    [
        *("2026030409", "2603040930", "0403260930", "403260930", "260304093000", "240320260930", "032420260930"),
        *("260304093000123", "2026030409300012", "260304T0930", "260304 09:30", "202613040930"),
    ],
)
def test_digits_that_could_be_misread_are_refused_with_the_line_the_value_and_the_fix(column, text):
    with pytest.raises(InputError, match=f"line 2, field ts: '{text}' .*Write it as 2026-03-04T09:30:00Z"):
        column("ts", text)


@pytest.mark.parametrize("seconds", [1703260930, 1000000000, 200000000, 4000000000])
def test_an_epoch_time_stands_if_it_is_recent_or_spells_no_date(column, seconds):
    assert column("ts", str(seconds)) == [datetime.fromtimestamp(seconds, UTC)]


@pytest.mark.parametrize("field", ["run_id", "task", "version", "trace_id", "candidate_sha"])
@pytest.mark.parametrize("form", ["CSV", "JSON Lines", "JSON", "Parquet"])
def test_an_identifier_stays_the_text_that_it_was(tmp_path, field, form):
    texts = ["1", "1.0", "1.1", "1.10", "1" + "0" * 25, "1" + "0" * 24 + "1"]
    rows = [row() | {field: text} for text in texts]
    unquoted = [json.dumps(one).replace(f'"{one[field]}"', one[field]) for one in rows]
    pq.write_table(pa.Table.from_pylist(rows), parquet := io.BytesIO())
    content = {
        "CSV": "".join(",".join(map(str, cells)) + "\n" for cells in (rows[0], *(one.values() for one in rows))),
        "JSON Lines": "\n".join(unquoted),
        "JSON": f"[{','.join(unquoted)}]",
        "Parquet": parquet.getvalue(),
    }
    assert [one[field] for one in read(saved(tmp_path, content[form]))[0]] == texts


def test_a_parquet_column_of_floats_holds_whole_ids_unless_they_have_lost_digits(tmp_path):
    def ids(values, kind):
        pq.write_table(pa.Table.from_pylist([row()]).set_column(0, "run_id", pa.array(values, kind)), tmp_path / "log")
        return read(tmp_path / "log")[0][0]["run_id"]

    assert ids([7.0], pa.float64()) == "7"
    for value, kind in ((2.0**53, pa.float64()), (2.0**24, pa.float32())):
        with pytest.raises(InputError, match="has lost digits"):
            ids([value], kind)
