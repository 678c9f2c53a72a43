"""One incident is one page. Each round here has a new pager, as after a restart."""

import json
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.paging import KINDS, NOW, alert, notifier, page, pager
from tests.support.waiting import wait_until
from vloop_otel.model.units import iso
from vloop_otel.monitor.alerts.incident import Incident, open_incidents_sql, read_incidents
from vloop_otel.monitor.alerts.state import moment, save
from vloop_otel.monitor.notify.outage import GRACE_S, Outage

DRIFT = alert()
OVER = replace(DRIFT, resolved_at=NOW + 60)


@pytest.fixture
def store(module_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the notifiers' lock files
    yield module_store
    for table in ("alerts", "notifications", "evaluations", "loop_status"):
        module_store.execute(f"TRUNCATE TABLE {table}")


def rounds(store, *seconds, **notifiers):
    for after in seconds:
        page(pager(**notifiers), store, Path(), NOW + after)


@pytest.mark.parametrize("kind", ["pagerduty", "slack", "webhook"])
def test_an_incident_is_sent_once_and_resolved_once_when_its_last_alert_ends(store, service, kind):
    mine, follower = notifier(kind, service.url), alert("AcceptanceDrop", fired_at=NOW + 60, follows=DRIFT.id)
    save(store, [DRIFT])
    rounds(store, 0, 30, mine=mine)
    save(store, [follower, OVER])
    rounds(store, 120, mine=mine)
    assert service.statuses() == ["firing"]
    save(store, [replace(follower, resolved_at=NOW + 180)])
    rounds(store, 40 * 86400, 40 * 86400 + 60, mine=mine)
    assert service.statuses() == ["firing", "resolved"]


def test_tickets_that_outlive_their_page_are_one_ticket_and_keep_no_pager_ringing(store, service, new_service):
    def step(after, *alerts):
        save(store, alerts)
        rounds(store, after, after + 1, duty=notifier("pagerduty", service.url), hook=notifier("webhook", hook.url))
        found = [(each.id, each.leader.name) for each in read_incidents(store)]
        assert found == [(row["incident"], row["name"]) for row in store.rows(open_incidents_sql())]
        return found

    hook, names = new_service(), ("LatencyDrift", "SlowConvergence", "CostDrift")
    brief, slow, cost = (alert(n, severity="ticket", fired_at=NOW + at, follows=DRIFT.id) for at, n in enumerate(names))
    assert step(30, DRIFT, brief, slow, cost) == [(DRIFT.id, "AttemptsDrift")]
    assert step(120, OVER, replace(brief, resolved_at=NOW + 60)) == [(slow.id, "SlowConvergence")]
    assert step(180, replace(slow, resolved_at=NOW + 170)) == [(slow.id, "SlowConvergence")]
    assert step(240, replace(cost, resolved_at=NOW + 230)) == []
    assert service.statuses() == ["firing", "resolved"]
    assert [(body["incident"], body["status"], body["alerts"][0]["severity"]) for body in hook.taken] == [
        (DRIFT.id, "firing", "page"),
        (slow.id, "firing", "ticket"),
        (DRIFT.id, "resolved", "page"),
        (slow.id, "resolved", "ticket"),
    ]


def test_alertmanager_hears_every_round_and_for_five_minutes_after_the_end(store, service):
    mine = notifier("alertmanager", service.url)
    save(store, [DRIFT])
    rounds(store, 0, 30, mine=mine)
    save(store, [OVER])
    rounds(store, 60, 350, 370, mine=mine)
    assert service.statuses() == ["firing", "firing", "resolved", "resolved"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_trigger_and_a_failed_resolve_are_sent_by_a_later_round(store, service, kind):
    mine = notifier(kind, service.url)
    save(store, [DRIFT])
    service.script += [(500, {}, "")] * 3
    rounds(store, 0, 30, mine=mine)
    save(store, [OVER])
    service.script += [(429, {"Retry-After": "600"}, "")]
    rounds(store, 60, 659, mine=mine)
    assert (service.statuses(), len(service.bodies)) == (["firing"], 5)
    rounds(store, 660, mine=mine)
    assert service.statuses() == ["firing", "resolved"]


def test_a_refusal_is_tried_again_only_once_the_settings_change(store, service):
    save(store, [DRIFT])
    service.script += [(400, {}, "Invalid routing key")]
    rounds(store, 0, 60, mine=notifier("pagerduty", service.url, routing_key="wrong"))
    assert len(service.bodies) == 1
    rounds(store, 120, mine=notifier("pagerduty", service.url))
    assert service.statuses() == ["firing"]


def test_a_page_that_went_out_just_before_a_crash_is_still_resolved(store, service):
    mine = notifier("pagerduty", service.url)
    dying = pager(mine=mine)
    send = dying.send
    dying.send = lambda *args: send(*args) and 1 / 0
    save(store, [DRIFT])
    with pytest.raises(ZeroDivisionError):
        page(dying, store, Path(), NOW)
    save(store, [OVER])
    rounds(store, 60, mine=mine)
    assert service.statuses() == ["firing", "resolved"]


def evaluation(store, after, *alerts, **notifiers):
    """One that finds these alerts, and watches the loop `migration`."""
    with pager(**notifiers).catching_missed(store, NOW + after):
        save(store, alerts)
        at = {"evaluated_at": moment(NOW + after)}
        store.insert("evaluations", [at])
        store.insert("loop_status", [at | {"loop": "migration", "status": "watching"}])


def test_an_incident_between_two_evaluations_is_opened_for_long_enough_and_resolved(store, new_service):
    services = {kind: new_service() for kind in KINDS}
    all_ = {kind: notifier(kind, each.url) for kind, each in services.items()}
    evaluation(store, -600, **all_)
    evaluation(store, 600, OVER, **all_)
    services["webhook"].script += [(500, {}, "")] * 3
    rounds(store, 600, **all_)
    assert [services[kind].statuses() for kind in KINDS[1:]] == [["firing"], ["firing", "resolved"], []]
    evaluation(store, 630, **all_)
    rounds(store, 630, **all_)
    assert services["pagerduty"].statuses() == ["firing"]
    rounds(store, 900, 960, 2000, **all_)
    assert [services[kind].statuses() for kind in KINDS[1:]] == [["firing", "resolved"]] * 3
    assert "(already over)" in services["pagerduty"].taken[0]["payload"]["summary"]
    ends = [body[0]["endsAt"] for body in services["alertmanager"].taken]
    assert ends == [iso(NOW + after) for after in (960, 990, 1260, 60)]


def test_history_wakes_no_one_but_late_events_of_a_watched_loop_do(store, service):
    def over(hours_ago, name="AttemptsDrift", **fields):
        return alert(name, fired_at=NOW - hours_ago * 3600 - 600, resolved_at=NOW - hours_ago * 3600, **fields)

    mine = notifier("webhook", service.url)
    evaluation(store, 0, over(1), mine=mine)  # the first
    outage = over(-0.01, "MonitorDown", loop="")
    evaluation(store, 60, over(48), over(2, loop="imported"), outage, late := over(3), mine=mine)
    rounds(store, 60, 120, mine=mine, added_since=mine)
    assert [(body["incident"], body["status"]) for body in service.taken] == [
        (late.id, "firing"),
        (late.id, "resolved"),
    ]


def test_each_environment_goes_to_its_own_notifiers_and_none_is_lost_for_having_no_name(store, new_service):
    duty, chat = new_service(), new_service()
    production = notifier("webhook", duty.url, environments=["prod*"])
    save(store, [DRIFT, alert(environment="staging"), alert(environment="prod-eu")])
    rounds(store, 0, duty=production, chat=notifier("webhook", chat.url, severities=["ticket"]))
    assert sorted(body["environment"] for body in duty.taken) == ["", "prod-eu"]

    save(store, [OVER, alert(loop="other"), alert("MonitorDown", loop="")])
    rounds(store, 120, duty=production, chat=notifier("webhook", chat.url))
    assert [(body["status"], body["alerts"][0]["loop"]) for body in duty.taken[2:]] == [
        ("firing", ""),
        ("resolved", "migration"),
    ]
    assert sorted(body["environment"] for body in chat.taken) == ["", "", "prod-eu", "staging"]


def test_notifiers_take_their_own_loops_and_severities_with_pages_first(store, new_service):
    duty, chat, waits = new_service(), new_service(), []
    ticket = alert("CostDrift", loop="etl-daily", severity="ticket", fired_at=NOW - 60)
    save(store, [ticket, DRIFT, alert(loop="etl-hourly")])
    both = pager(waits, duty=notifier("pagerduty", duty.url), chat=notifier("slack", chat.url, loops=["etl-*"]))
    page(both, store, Path(), NOW)
    assert sorted(body["payload"]["source"] for body in duty.taken) == ["etl-hourly", "migration"]
    assert [body["text"].split(":")[0] for body in chat.taken] == [
        "[PAGE] AttemptsDrift in etl-hourly",
        "[TICKET] CostDrift in etl-daily",
    ]
    assert waits == [1]  # Slack takes one message a second


def test_a_message_that_keeps_failing_does_not_block_the_next(store, service):
    save(store, [DRIFT, alert(loop="other", fired_at=NOW + 1)])
    service.script += [(500, {}, "")] * 3
    rounds(store, 1, 60, mine=notifier("webhook", service.url))
    assert [body["alerts"][0]["loop"] for body in service.taken] == ["other", "migration"]


def test_a_notifier_that_hangs_delays_no_other(store, service, new_service):
    hung = new_service()
    hung.answering.clear()
    save(store, [DRIFT])
    both = pager(hung=notifier("webhook", hung.url), well=notifier("pagerduty", service.url))
    paging = threading.Thread(target=page, args=(both, store, Path(), NOW))
    paging.start()
    wait_until(lambda: service.taken and hung.bodies)
    assert paging.is_alive()
    hung.answering.set()
    paging.join()


def test_a_monitor_whose_lease_has_lapsed_sends_nothing(service):
    sender = pager(mine=notifier("webhook", service.url))
    sender.deliver(sender.notifiers[0], [Incident(DRIFT.id, DRIFT)], {}, [].extend, NOW, held=lambda: False)
    assert service.bodies == []


def test_a_long_outage_pages_once_across_restarts_and_a_short_one_never(tmp_path, service):
    def note(after, cause):
        sender = pager(mine=notifier("pagerduty", service.url))
        outage = Outage(tmp_path, sender)
        outage.note(NOW + after, cause)
        outage.notify(sender.notifiers[0], NOW + after)

    for after, cause in ((0, "Down."), (GRACE_S - 2, "Down."), (GRACE_S - 1, None), (GRACE_S, "Down.")):
        note(after, cause)
    assert service.bodies == []
    note(2 * GRACE_S, "Down.")
    note(3 * GRACE_S, "Down.")
    service.script += [(500, {}, "")] * 3
    for after in (4, 5, 6):
        note(after * GRACE_S, None)
    assert service.statuses() == ["firing", "resolved"]
    assert service.taken[0]["payload"]["class"] == "MonitorDown"


def test_an_outage_pages_even_if_nothing_can_be_written(tmp_path, service):
    (tmp_path / "file").touch()
    sender = pager(mine=notifier("webhook", service.url))
    outage = Outage(tmp_path / "file" / "vloop", sender)
    for after, cause in ((0, "Full."), (1, "Full."), (2, "Full."), (3, None), (4, None)):
        outage.note(NOW + after * GRACE_S, cause)
        outage.notify(sender.notifiers[0], NOW + after * GRACE_S)
    assert service.statuses() == ["firing", "resolved"]


def test_an_outage_that_the_first_release_paged_is_resolved(tmp_path, service):
    sent = {"incident": "monitor-down", "notifier": "mine", "action": "trigger", "status": "sent"}
    (tmp_path / "outage.json").write_text(json.dumps({"since": NOW, "ended_at": None, "told": {"mine": sent}}))
    sender = pager(mine=notifier("webhook", service.url))
    outage = Outage(tmp_path, sender)
    outage.note(NOW + 900, None)
    outage.notify(sender.notifiers[0], NOW + 900)
    outage.note(NOW + 960, None)
    assert (service.statuses(), (tmp_path / "outage.json").exists()) == (["resolved"], False)
