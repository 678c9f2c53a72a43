"""Causes through a change of the rules. v1_causes.jsonl holds messages as the first release described them."""

import json
import random
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

from tests.support.commands import vloop, vloop_json
from tests.support.stores import empty
from tests.support.traffic import HOUR, MONDAY
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.analysis.runs import list_runs
from vloop_otel.monitor.detect.evaluate import evaluate
from vloop_otel.monitor.settings.alerts import defaults
from vloop_otel.monitor.store import Store, causes, open_store
from vloop_otel.monitor.store.causes import restate
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.queries.listing import RunFilter
from vloop_otel.monitor.store.retention import expire
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events
from vloop_otel.reasons.describe import describe
from vloop_otel.reasons.fingerprint import fingerprint
from vloop_otel.reasons.version import STAMP

pytestmark = pytest.mark.slow

FIRST_RELEASE, TEXTS = {}, defaultdict(list)
for row in map(json.loads, (Path(__file__).parent / "v1_causes.jsonl").read_text().splitlines()):
    FIRST_RELEASE[row["text"]] = row["described"]
    TEXTS[row["kind"]].append(row["text"])
NEW = "a.c:3:1: error: unknown type name 'widget'"
UPGRADE, END = 96, 104  # hours
described = cache(describe)


def at(hour):
    return MONDAY + hour * HOUR


def run(loop, name, hour, reasons, *, old, captured=True):
    """Its last attempt is accepted. Uncaptured reasons hold values, so only those of one run share a signature."""
    start = int(at(hour) * 1e9)
    common = {"v": 1, "kind": "attempt", "loop": loop, "run_id": name, "started_at": start, "ts": start}
    checks = [{"verdict": "rejected", **(FIRST_RELEASE[text] if old else described(text))} for text in reasons]
    if not captured:
        marks = {text: f"{random.Random(name + text).getrandbits(64):016x}" + STAMP * (not old) for text in reasons}
        checks = [
            {"verdict": "rejected", "fingerprint": check["fingerprint"], "signature": marks[text]}
            for check, text in zip(checks, reasons, strict=True)
        ]
    checks.append({"verdict": "accepted"})
    return [common | check | {"id": f"row-{n}", "attempt": n} for n, check in enumerate(checks, 1)]


def usual(kind):
    def reasons(dice, _):
        if (draw := dice.random()) < (0.15 if kind == "padded" else 0.4):
            return TEXTS[kind] if kind == "padded" else [dice.choice(TEXTS[kind])]
        return [dice.choice(TEXTS["unchanged"])] * (draw < 0.5)

    return reasons


def with_new_cause(dice, hour):
    """It takes the place of a known cause, so that attempts do not rise and only its own rule can tell."""
    if hour > UPGRADE + 5:
        return [dice.choice(TEXTS["split"])] if dice.random() < 0.1 else [NEW] * (dice.random() < 0.8)
    return [dice.choice(TEXTS["split"])] if dice.random() < 0.1 else [TEXTS["unchanged"][0]] * (dice.random() < 0.8)


def stuck(kind, until=END):
    def reasons(dice, hour):
        faulty = UPGRADE - 4 < hour < until and dice.random() < 0.7
        return (
            [TEXTS[kind][0] if kind == "merged" else dice.choice(TEXTS[kind])] * 2
            if faulty
            else usual(kind)(dice, hour)
        )

    return reasons


# For each loop: its reasons, the share of senders that stay old, and whether reasons are captured.
SAME = {
    f"{kind}, {old_share} old, captured {captured}": (usual(kind), old_share, captured)
    for kind in ("merged", "split", "wrapped", "long", "padded")
    for old_share in (0, 0.5)
    for captured in (True, False)
    if captured or kind not in ("long", "padded")
}
STUCK = {
    f"stuck {kind}, {old_share} old, captured {captured}": (stuck(kind), old_share, captured)
    for kind in ("merged", "split")
    for old_share in (0, 0.5)
    for captured in (True, False)
}
FIXED = {f"fixed, captured {captured}": (stuck("merged", UPGRADE + 3), 0, captured) for captured in (True, False)}
FAULTY = {f"new cause, captured {captured}": (with_new_cause, 0, captured) for captured in (True, False)}


def traffic(loops, start, end):
    events = []
    for loop, (reasons, old_share, captured) in loops.items():
        for hour in range(start, end):
            dice, count = random.Random(f"{loop} {hour}"), 60 if hour >= UPGRADE - 8 else 10
            for n in range(count):
                old = hour < UPGRADE or dice.random() < old_share
                time = hour + (n + 0.5) / count
                events += run(loop, f"{hour}-{n}", time, reasons(dice, time), old=old, captured=captured)
    return events


@contextmanager
def as_the_first_release():
    with mock.patch.object(causes, "kept_together", return_value=nullcontext(lambda *_: None)):
        yield


def upgraded(store, loops, *, expired=False):
    """The alerts of each loop just before the upgrade, and all that it has had some hours after."""

    def alerts(hour):
        refresh(store, at(hour))
        evaluate(store, defaults, at(hour))
        found = defaultdict(list)
        for row in store.rows("SELECT * FROM alerts FINAL WHERE loop != '' ORDER BY fired_at, id"):
            found[row["loop"]].append(row)
        return found

    write_events(store, traffic(loops, 0, UPGRADE))
    with as_the_first_release():
        before = alerts(UPGRADE)
    if expired:
        expire(store, at(UPGRADE), events_days=0, rollups_days=None)
    for start, end in ((UPGRADE, UPGRADE + 1), (UPGRADE + 1, END)):
        write_events(store, traffic(loops, start, end))
        after = alerts(end)
    return before, after


@pytest.fixture(scope="module")
def alerts(module_store):
    return upgraded(empty(module_store), SAME | STUCK | FIXED | FAULTY)


@pytest.mark.parametrize("loop", SAME)
def test_the_same_traffic_raises_no_alert(alerts, loop):
    before, after = alerts
    assert [alert["summary"] for alert in after[loop]] == [alert["summary"] for alert in before[loop]] == []


@pytest.mark.parametrize("loop", STUCK)
def test_an_open_incident_neither_resolves_nor_pages_again(alerts, loop):
    before, after = (each[loop] for each in alerts)
    repeated = {alert["id"] for alert in before if alert["name"] == "RepeatedRejection" and alert["subject"]}
    assert repeated
    assert repeated <= {alert["id"] for alert in after if alert["resolved_at"] is None}
    assert {alert["incident"] for alert in after} == {alert["incident"] for alert in before}


@pytest.mark.parametrize("loop", FIXED)
def test_an_open_incident_resolves_once_its_cause_is_fixed(alerts, loop):
    ends = [alert["resolved_at"] for alert in alerts[1][loop] if alert["name"] == "RepeatedRejection"]
    assert ends
    assert all(end and end.timestamp() > at(UPGRADE + 3) for end in ends)


@pytest.mark.parametrize("loop", FAULTY)
def test_a_new_cause_pages_and_is_named(alerts, loop):
    [alert] = alerts[1][loop]
    assert (alert["name"], alert["subject"]) == ("RejectionSurge", fingerprint(NEW).id)
    assert alert["fired_at"].timestamp() < at(UPGRADE + 6)


def test_without_the_mechanism_the_same_traffic_pages_and_incidents_resolve(empty_store):
    loops = {name: how for name, how in (SAME | STUCK).items() if "split, 0 old" in name}
    with as_the_first_release():
        before, after = upgraded(empty_store, loops)
    for loop in loops:
        if loop in SAME:
            assert "RejectionSurge" in {alert["name"] for alert in after[loop]}, loop
        else:
            assert {a["id"] for a in before[loop]} & {a["id"] for a in after[loop] if a["resolved_at"]}, loop


def test_where_only_rollups_remain_the_same_traffic_raises_no_alert(empty_store):
    loops = {name: how for name, how in SAME.items() if name.endswith("True") and name.startswith(("merged", "split"))}
    _, after = upgraded(empty_store, loops, expired=True)
    assert [alert["summary"] for found in after.values() for alert in found] == []


def counts(store, loop="a"):
    refresh(store)
    [report] = build_report(store, Selection(loop)).loops
    return {reason["fingerprint"]: reason["count"] for reason in report.reasons}


def stored_by_the_first_release(store, texts, hours=(0,)):
    events = [e for h in hours for n, text in enumerate(texts) for e in run("a", f"{h}-{n}", h, [text], old=True)]
    write_events(store, events)
    with as_the_first_release():
        refresh(store)
    return events


def expected(texts):
    ids = [fingerprint(text).id for text in texts]
    return {each: ids.count(each) for each in ids}


REGROUPED = [*TEXTS["merged"], *TEXTS["split"], *TEXTS["wrapped"], *TEXTS["long"], *TEXTS["unchanged"]]


@pytest.mark.parametrize("kind", ["embedded", pytest.param("http", marks=pytest.mark.system)])
def test_history_moves_to_todays_causes_and_stays_there_through_a_second_delivery(request, kind, tmp_path):
    url = request.getfixturevalue("remote_url") if kind == "http" else None
    with open_store(tmp_path, url) if url else nullcontext(request.getfixturevalue("empty_store")) as store:
        events = stored_by_the_first_release(store, REGROUPED)
        received = store.rows("SELECT DISTINCT received_at FROM events")
        assert counts(store) == expected(REGROUPED)
        assert store.rows("SELECT DISTINCT received_at FROM events") == received
        write_events(store, events)
        assert counts(store) == expected(REGROUPED)


def test_among_many_reasons_a_sample_finds_the_causes_that_change(empty_store, monkeypatch):
    monkeypatch.setattr(restate, "_SAMPLE", 1)
    monkeypatch.setattr(restate, "_LEAST_EACH", 1)
    monkeypatch.setattr(restate, "_AT_ONCE", 5)
    stored_by_the_first_release(empty_store, REGROUPED, hours=(0, 1))
    assert counts(empty_store) == expected(REGROUPED * 2)


def test_a_former_id_still_finds_its_runs(empty_store):
    stored_by_the_first_release(empty_store, TEXTS["split"] + TEXTS["unchanged"])
    refresh(empty_store)
    former = RunFilter(fingerprint=FIRST_RELEASE[TEXTS["split"][0]]["fingerprint"])
    assert {found["run_id"] for found in list_runs(empty_store, Selection("a"), former).runs} == {"0-0", "0-1"}


def test_a_repeat_that_a_padded_gutter_hid_is_found_also_across_versions(empty_store):
    old, new = (run("a", name, 0, TEXTS["padded"], old=name == "old") for name in ("old", "new"))
    write_events(empty_store, [*old, *new, *({**event, "run_id": "both"} for event in (old[0], *new[1:]))])
    refresh(empty_store)
    assert empty_store.value("SELECT countIf(stuck) FROM runs FINAL") == 3


def test_an_uncaptured_reason_takes_the_cause_of_a_new_one_with_its_signature(empty_store):
    events = [e for n, text in enumerate(TEXTS["split"] * 2) for e in run("a", str(n), 0, [text], old=n < 2)]
    write_events(empty_store, [{k: v for k, v in e.items() if k not in ("reason", "template")} for e in events])
    refresh(empty_store)
    assert counts(empty_store) == expected(TEXTS["split"] * 2)


def test_a_verdicts_code_and_a_redacted_reason_keep_their_ids(empty_store):
    coded, redacted = (
        run("a", "1", 0, TEXTS["merged"][:1], old=True),
        run("a", "2", 0, TEXTS["unchanged"][:1], old=True),
    )
    coded[0] |= {"fingerprint": "compile", "template": "compile"}
    redacted[0] |= dict.fromkeys(("reason", "template"), "no such table: [hidden]")
    write_events(empty_store, coded + redacted)
    assert counts(empty_store) == {"compile": 1, **expected(TEXTS["unchanged"][:1])}


def test_an_upgrade_that_stops_after_each_write_ends_in_the_same_history(empty_store, monkeypatch):
    """The first day has only rollups left, which follow the second day's rejections."""
    texts = TEXTS["merged"] + TEXTS["wrapped"]
    stored_by_the_first_release(empty_store, texts, hours=(0, 24))
    expire(empty_store, at(24), events_days=0, rollups_days=None)
    seen = set()

    def stopping(write):
        def stop_once(store, what, /, *args, **params):
            write(store, what, *args, **params)
            if what not in seen and (what in ("causes", "events") or "causes" in what):
                seen.add(what)
                raise InterruptedError

        return stop_once

    with monkeypatch.context() as patch:
        patch.setattr(Store, "execute", stopping(Store.execute))
        patch.setattr(Store, "insert", stopping(Store.insert))
        for _ in range(10):
            with pytest.raises(InterruptedError) if len(seen) < 5 else nullcontext():
                refresh(empty_store)
            if len(seen) == 5:
                break
    assert counts(empty_store) == expected(texts * 2)
    by_minute = "SELECT fingerprint, sum(rejections) AS n FROM reasons_1m FINAL GROUP BY fingerprint"
    assert {row["fingerprint"]: row["n"] for row in empty_store.rows(by_minute)} == expected(texts * 2)


@pytest.mark.system
def test_a_file_that_the_first_release_imported_is_known_again_though_scrubbing_has_changed(tmp_path, remote_url):
    texts = TEXTS["scrubbed"] + TEXTS["split"]
    with open_store(tmp_path, remote_url) as store:
        events = [run("a", str(n), 0, [text], old=True)[0] | {"stage": "verify"} for n, text in enumerate(texts)]
        write_events(store, events)
    rows = [{"run_id": str(n), "loop": "a", "attempt": 1, "accepted": False, "reason": t} for n, t in enumerate(texts)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    where = {"env": {"VLOOP_CLICKHOUSE_URL": remote_url}}
    vloop(tmp_path, "import", "log.jsonl", **where)
    assert vloop_json(tmp_path, "report", **where)["loops"][0]["attempts"] == len(texts)
