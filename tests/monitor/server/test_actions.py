"""Working an incident through the API and the commands, with a pager listening and a clock that the test sets."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tests.monitor.server.running import scrape, served
from tests.support import traffic
from tests.support.commands import vloop, vloop_json
from tests.support.paging import Service, notifier, pager
from tests.support.traffic import HOUR, MONDAY, arrivals, play
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store import open_store

LOOP, WHY = "sql/é &?#", "a <b>planned</b> 'change'"
SILENCE = {"loop": LOOP, "for": "10m", "reason": WHY}


def fill(folder):
    """One cause is always the commonest. Another comes with the drift, in the last hours."""
    dice = np.random.default_rng(1)
    usual = play(dice, arrivals(dice, 0, 40, 40), 1.3).having(cause="always there")
    new = play(dice, arrivals(dice, 36, 4, 25), 3.2).having(cause="new rule")
    with open_store(folder) as store:
        traffic.write(store, {LOOP: [usual, new]})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, site = tmp_path_factory.mktemp("site"), SimpleNamespace(now=MONDAY + 40 * HOUR)
    fill(folder)
    with Service() as site.hook:
        sender = pager(public_url="https://vloop.example", hook=notifier("webhook", site.hook.url))
        monitor = Monitor(Settings(), sender, folder, clock=lambda: site.now)

        def after(seconds):
            """What the pager hears in a round this much later."""
            site.now += seconds
            heard = len(site.hook.taken)
            monitor.round()
            return site.hook.statuses()[heard:]

        with monitor.store, served(monitor) as site.http:
            site.after = after
            assert after(0) == ["firing"]
            site.id = site.hook.taken[0]["links"]["incident"].removeprefix("https://vloop.example/incidents/")
            yield site


def api(site, method, path, status=200, **options):
    response = site.http.request(method, f"/api/v1{path}", **options)
    assert response.status_code == status, response.text
    return response.json()


def gauges(site):
    return {key[0] for key in scrape(site.http) if key[0].startswith(("vloop_alert_", "vloop_silence"))}


def test_a_notification_leads_to_the_cause_and_its_runs(site):
    found = api(site, "GET", f"/incidents/{site.id}")
    assert [each["template"] for each in found["reasons"]] == ["new rule", "always there"]
    assert found["reasons"][0]["before"] < 0.01 < found["reasons"][0]["rise"]
    assert found["after"]["mean_attempts"] > found["before"]["mean_attempts"] == pytest.approx(1.3, abs=0.1)
    assert (found["extra_usd"], found["refusal"]) == (None, None)  # no run has a price
    assert found["runbook"]["do"]
    assert [(each["notifier"], each["status"]) for each in found["notifications"]][:1] == [("hook", "sent")]
    runs = api(site, "GET", "/runs", params=found["runs_filter"])["runs"]
    assert runs
    assert all(run["ended_at"] >= found["since"] and run["attempts"] > 1 for run in runs)
    for key in (f"vloop-{site.id}", *(alert["id"] for alert in found["alerts"])):
        assert api(site, "GET", f"/incidents/{key}")["id"] == site.id


def test_a_silence_shows_everywhere_and_ends_by_itself(site):
    loud = {"vloop_alert_firing", "vloop_alert_incident_open"}
    assert gauges(site) == loud
    made = api(site, "POST", "/silences", 201, json=SILENCE)
    assert made.items() >= SILENCE.items()
    assert [(each["id"], each["silenced"]) for each in made.pop("open")] == [(site.id, True)]
    assert api(site, "GET", "/silences") == {"silences": [made]}
    assert gauges(site) == {"vloop_silenced_alert", "vloop_silence_end_timestamp_seconds"}
    assert {alert["silenced_until"] for alert in api(site, "GET", "/alerts")["alerts"]} == {made["ends_at"]}
    (listed,) = api(site, "GET", "/incidents", params={"state": "open"})["incidents"]
    assert listed["silenced"]
    assert (site.after(599), site.after(1), site.after(60)) == ([], ["firing"], [])
    assert gauges(site) == loud
    assert api(site, "GET", "/silences") == {"silences": []}
    assert api(site, "GET", f"/incidents/{site.id}")["silences"][0] == made | {"state": "expired"}


def test_an_accept_resolves_the_page_and_its_undoing_brings_it_back(site):
    made = api(site, "POST", f"/incidents/{site.id}/accept", 201, json={"reason": WHY})
    assert site.after(60) == ["resolved"]
    assert [each["id"] for each in api(site, "GET", "/incidents?state=resolved")["incidents"]] == [site.id]
    assert "no longer open" in api(site, "POST", f"/incidents/{site.id}/accept", 400)["message"]
    api(site, "DELETE", f"/accepts/{made['id']}")
    assert site.after(60) == ["firing"]
    recorded = api(site, "GET", "/accepts")["accepts"][0]
    assert (recorded["reason"], recorded["incident"], bool(recorded["undone_at"])) == (WHY, site.id, True)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/silences", SILENCE | {"enviroment": "ci"}, 400, "enviroment"),
        ("POST", "/silences", SILENCE | {"for": 600}, 400, "for"),
        ("POST", "/silences", SILENCE | {"loop": "sql"}, 404, "Nearest"),
        ("POST", "/silences", {"loop": LOOP, "for": "1h"}, 400, "reason"),
        ("POST", "/silences", SILENCE | {"incident": "none"}, 404, "No incident"),
        ("POST", "/silences", [SILENCE], 400, "must be a JSON object"),
        ("POST", "/accepts", {}, 400, "Name the loop"),
        ("POST", "/incidents/none/accept", {}, 404, "No incident"),
        ("DELETE", "/silences/none", None, 404, "No silence"),
        ("DELETE", "/accepts/none", None, 404, "No accept"),
        ("GET", "/incidents?cursor=x", None, 400, "cursor"),
        ("GET", "/incidents?since=1h&until=2h", None, 400, "period is empty"),
        ("GET", "/incidents?loop=sql", None, 404, "Nearest"),
    ],
)
def test_an_error_names_its_cause(site, method, path, body, status, cause):
    assert cause in api(site, method, path, status, json=body)["message"]


def test_a_body_that_is_not_json_is_named_as_such(site):
    for options in ({"data": SILENCE}, {"content": "{", "headers": {"content-type": "application/json"}}):
        assert "Content-Type: application/json" in api(site, "POST", "/silences", 400, **options)["message"]


def test_two_people_who_accept_at_once_make_one_accept(site):
    with ThreadPoolExecutor() as people:
        answers = list(people.map(site.http.post, [f"/api/v1/incidents/{site.id}/accept"] * 2))
    assert sorted(each.status_code for each in answers) == [201, 400]
    api(site, "DELETE", f"/accepts/{next(each for each in answers if each.is_success).json()['id']}")


def test_the_commands_act_through_a_server(site, tmp_path):
    env = {"VLOOP_SERVER": str(site.http.base_url)}
    silence = vloop_json(tmp_path, "silence", LOOP, "--for", "2h", "--reason", WHY, "--incident", site.id, env=env)
    assert (silence["incident"], silence["open"][0]["silenced"]) == (site.id, True)
    assert WHY in vloop(tmp_path, "silence", "--list", env=env | {"COLUMNS": "200"}).stdout
    vloop(tmp_path, "silence", "--undo", silence["id"], env=env)
    (accept,) = vloop_json(tmp_path, "accept", LOOP, env=env)["accepts"]
    assert "Reopened" in vloop(tmp_path, "accept", "--undo", accept["id"], env=env).stdout
    assert not list(tmp_path.iterdir())
    site.after(60)
