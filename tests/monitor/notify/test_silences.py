"""What a silence keeps from the pager, and what it does not. Each round has a new pager, as after a restart."""

import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.monitor.store.histories import Run
from tests.support.paging import KINDS, NOW, alert, notifier, page, pager
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.alerts.incident import open_incidents_sql, read_incidents
from vloop_otel.monitor.alerts.silence import add_silence, read_silences, undo_silence
from vloop_otel.monitor.alerts.state import firing, moment, save
from vloop_otel.monitor.analysis.incident import build_incident
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events

DRIFT, HOUR = alert(), 3600


@pytest.fixture(scope="module")
def known(module_store):
    places = ("migration", ""), ("migration", "staging"), ("other", "")
    runs = (Run(loop + name, loop=loop).generate().accept().end("accepted") for loop, name in places)
    events = (event | {"environment": name} for run, (_, name) in zip(runs, places, strict=True) for event in run)
    write_events(module_store, list(events))
    refresh(module_store)
    return module_store


@pytest.fixture
def store(known, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the notifiers' lock files
    yield known
    for table in ("alerts", "notifications", "deliveries", "silences", "evaluations"):
        known.execute(f"TRUNCATE TABLE {table}")


def rounds(store, service, *seconds, kind="webhook"):
    for after in seconds:
        page(pager(mine=notifier(kind, service.url)), store, Path(), NOW + after)
    return service.statuses()


def silence(store, after, **narrowed):
    return add_silence(store, NOW + after, "migration", "1h", "a planned change", **narrowed)


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_waits_for_the_end_of_a_silence(store, service, kind):
    silence(store, -60)
    save(store, [DRIFT])
    assert rounds(store, service, 0, HOUR - 61, kind=kind) == []
    assert rounds(store, service, HOUR - 60, kind=kind) == ["firing"]


@pytest.mark.parametrize("kind", KINDS)
def test_what_begins_and_ends_under_a_silence_is_never_sent(store, service, kind):
    silence(store, -60)
    save(store, [DRIFT])
    rounds(store, service, 0, kind=kind)
    save(store, [replace(DRIFT, resolved_at=NOW + 60)])
    assert rounds(store, service, 60, 2 * HOUR, kind=kind) == []


@pytest.mark.parametrize("kind", ["pagerduty", "slack", "webhook"])
def test_a_page_that_was_sent_is_sent_again_after_a_silence_and_resolves_only_at_its_end(store, service, kind):
    save(store, [DRIFT])
    rounds(store, service, 0, kind=kind)
    first = silence(store, 10)
    assert rounds(store, service, 60, 120, kind=kind) == ["firing"]
    undo_silence(store, first.id, NOW + 150.5)
    assert rounds(store, service, 150.7, 180, 240, kind=kind) == ["firing"] * 2
    silence(store, 300)
    silence(store, HOUR)  # extends the last
    assert rounds(store, service, HOUR + 400, kind=kind) == ["firing"] * 2
    save(store, [replace(DRIFT, resolved_at=NOW + HOUR + 500)])
    assert rounds(store, service, HOUR + 500, 3 * HOUR, kind=kind) == ["firing", "firing", "resolved"]


def test_alertmanager_which_would_remind_people_loses_the_alert_while_it_is_silenced(store, service):
    save(store, [DRIFT])
    rounds(store, service, 0, kind="alertmanager")
    silence(store, 10)
    said = rounds(store, service, 60, 1000, HOUR + 10, HOUR + 70, kind="alertmanager")
    assert said == ["firing", "resolved", "firing", "firing"]
    assert service.taken[1][0]["annotations"]["summary"].startswith("Still firing, but silenced until")
    sent = build_incident(store, DRIFT.id, NOW + 2 * HOUR).deliveries
    assert [(each.action, each.first_at - NOW) for each in sent] == [
        ("trigger", 0),
        ("silence", 60),
        ("trigger", HOUR + 10),
    ]


def test_a_page_that_had_failed_is_not_tried_again_under_a_silence_nor_sent_late(store, service):
    save(store, [DRIFT])
    service.usual = (403, {}, f"no entry for {service.url}")
    rounds(store, service, 0, 60)
    silence(store, 70)
    service.usual = (200, {}, "ok")
    rounds(store, service, 120)
    save(store, [replace(DRIFT, resolved_at=NOW + 200)])
    assert "firing" not in rounds(store, service, 240, 2 * HOUR)
    failed = build_incident(store, DRIFT.id, NOW + 2 * HOUR).deliveries[0]
    assert (failed.status, failed.times, failed.first_at, failed.last_at) == ("failed", 2, NOW, NOW + 60)
    assert failed.error.endswith("answered 403 no entry for ***")


def test_a_late_evaluation_sends_only_the_past_incidents_that_were_not_silenced(store, service):
    silence(store, -60)
    store.insert("evaluations", [{"evaluated_at": moment(NOW - 60)}])
    later = alert(fired_at=NOW + 2 * HOUR, resolved_at=NOW + 3 * HOUR)
    with pager(mine=notifier("webhook", service.url)).catching_missed(store, NOW + 9 * HOUR):
        save(store, [replace(DRIFT, resolved_at=NOW + 600), later])
    rounds(store, service, 9 * HOUR)
    assert [body["incident"] for body in service.taken] == [later.id] * 2


FOLLOWER = alert("AcceptanceDrop", fired_at=NOW + 60, follows=DRIFT.id)
OUTAGE = alert("LoopFailing", fired_at=NOW + 60, follows=DRIFT.id)
NEW_CAUSE, STAGING = alert("RejectionSurge", fired_at=NOW + 60), alert(environment="staging")
TICKET = alert("CostDrift", severity="ticket", fired_at=NOW + 60, follows=DRIFT.id)
AGAIN = alert(fired_at=NOW + 60)
OVER, OTHER = replace(DRIFT, resolved_at=NOW + 90), alert(loop="other")


@pytest.mark.parametrize(
    ("narrowed", "alerts", "heard", "marked"),
    [
        ({}, [DRIFT, OUTAGE, NEW_CAUSE, STAGING, OTHER], [OTHER], [DRIFT, OUTAGE, NEW_CAUSE, STAGING]),
        ({"environment": "staging"}, [DRIFT, STAGING], [DRIFT], [STAGING]),
        ({"environment": ""}, [DRIFT, STAGING], [STAGING], [DRIFT]),
        ({"alert": "AttemptsDrift"}, [DRIFT, FOLLOWER, NEW_CAUSE], [NEW_CAUSE], [DRIFT, FOLLOWER]),
        ({"alert": "AttemptsDrift"}, [DRIFT, OUTAGE], [DRIFT], [DRIFT]),
        ({"alert": "AttemptsDrift"}, [OVER, FOLLOWER, TICKET], [], [FOLLOWER, TICKET]),
        ({"alert": "AcceptanceDrop"}, [DRIFT, FOLLOWER], [DRIFT], [FOLLOWER]),
        ({"alert": "AcceptanceDrop"}, [OVER, FOLLOWER, TICKET], [], [FOLLOWER]),
        ({"alert": "AttemptsDrift", "incident": DRIFT.id}, [DRIFT, FOLLOWER, AGAIN], [AGAIN], [DRIFT, FOLLOWER]),
        ({"alert": "AttemptsDrift", "incident": DRIFT.id}, [DRIFT, OUTAGE], [DRIFT], [DRIFT]),
        ({"alert": "CostDrift"}, [OVER, TICKET], [], [TICKET]),
    ],
)
def test_notifiers_and_grafanas_rules_agree_on_what_a_silence_covers(store, service, narrowed, alerts, heard, marked):
    days = (time.time() - NOW) / 86400 + 1  # the store's own clock judges Grafana's query
    made = silence(store, 0, **narrowed)
    store.execute("TRUNCATE TABLE silences")
    replace(made, ends_at=NOW + max(days, 1) * 86400).save(store)
    save(store, alerts)
    rounds(store, service, 120)
    assert {body["incident"] for body in service.taken} == {each.id for each in heard}
    assert {row["incident"] for row in store.rows(open_incidents_sql())} == {each.id for each in heard}
    assert {each.id for each in firing(store, NOW + 120) if each.to_json()["silenced"]} == {a.id for a in marked}
    assert len(store.rows(open_incidents_sql(silenced=True))) == len(read_incidents(store))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"loop": "migraton"}, "Nearest: migration"),
        ({"loop": ""}, "No loop is named"),
        ({"environment": "prod"}, "No run of migration has the environment"),
        ({"alert": "attemptsdrift"}, "There are: AcceptanceDrop, AttemptsDrift"),
        ({"alert": "MonitorDown"}, "No alert of a loop"),
        ({"reason": " "}, "needs a reason"),
        ({"reason": "x" * 1001}, "at most 1,000"),
        *(({"length": text}, "from 1s to 90d") for text in ("0s", "-1h", "2", "91d", "9" * 400 + "w", "forever", "")),
    ],
)
def test_a_mistake_is_named_and_silences_nothing(store, wrong, message):
    with pytest.raises(InputError, match=message):
        add_silence(store, NOW, **{"loop": "migration", "length": "2h", "reason": "why"} | wrong)
    assert read_silences(store, NOW, ended=True) == []
