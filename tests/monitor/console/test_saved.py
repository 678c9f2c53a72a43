"""The file of `report --html`, as a browser shows it."""

import shlex
from urllib.parse import quote

import pytest

from tests.monitor.console.pages import MARKUP
from tests.monitor.store.histories import START, Run, retried
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.console import render_page
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.retention import expire
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.system

HOUR, DAY = 3600, 86400


def fill(store, runs, now):
    write_events(store, [event for run in runs for event in run])
    refresh(store, now)


def alert(loop, since, **fields):
    fields = {"name": "AttemptsDrift", "severity": "page", "summary": f"{loop}: mean attempts rose", **fields}
    return Alert(loop=loop, since=since, fired_at=since + 600, **fields)


def readings(browser):
    series = browser.each(".chart", "JSON.parse(node.dataset.readings).series")[0]
    return {name: [0 if text == "-" else float(text.replace(",", "")) for text in texts] for name, texts in series}


@pytest.fixture(scope="module")
def demo(demo_folder):
    with open_store(demo_folder) as store:
        return render_page(store), build_report(store).loops[0], state.firing(store)


def test_the_demo_leads_with_its_incidents_and_charts_the_change_against_the_baseline(browser, demo):
    page, figures, alerts = demo

    browser.open(page)

    leaders = sorted((alert for alert in alerts if alert.leads), key=lambda alert: (alert.severity, -alert.fired_at))
    assert browser.each(".incident .row > b") == [alert.name for alert in leaders]
    assert "total_cents" in browser.find(".shifts samp").text
    assert browser.find(".incident").rect["y"] < browser.find(".loop").rect["y"]
    drawn = readings(browser)
    assert sum(drawn["runs"]) == figures.runs
    total = sum(runs * mean for runs, mean in zip(drawn["runs"], drawn["observed"], strict=True))
    assert total == pytest.approx(figures.attempts, rel=0.005)
    assert drawn["observed"][-1] > 1.3 * drawn["baseline"][-1]
    assert {"AttemptsDrift", "prompt-v2"} <= set(browser.each(".mark text"))
    assert "total_cents" in browser.each(".reasons .new samp")[0]
    assert "the same again" in browser.find(".examples").text
    assert "max_attempts" in browser.find(".advice").text


def test_the_file_says_that_it_is_a_snapshot_and_has_nothing_that_needs_a_server(browser, demo):
    browser.open(demo[0])

    assert "A snapshot of" in browser.find("header").text
    assert browser.each("a, button, form", "node.getAttribute('href')") == ["#view"]
    assert browser.value("performance.getEntriesByType('resource').length") == 0
    assert len(demo[0]) < 200_000
    browser.emulate(width=360, scheme="dark")
    assert browser.overflow() == 0


def test_users_text_stays_text_everywhere(browser, store):
    names = {"loop": MARKUP, "task": MARKUP}
    runs = [
        retried(f"{MARKUP}{n}", MARKUP, MARKUP, at=START + n * HOUR, version=f"<b>{n // 6}", **names) for n in range(12)
    ]
    runs.append(Run("staged", **names, version="<b>0").generate().reject("x" * 5000, stage=MARKUP).end("exhausted"))
    fill(store, runs, START + DAY)
    state.save(store, [alert(MARKUP, START + 8 * HOUR, summary=MARKUP, explanation=MARKUP)])

    browser.open(render_page(store, now=START + DAY))
    browser.emulate(width=360)

    for selector in ("h3", ".headline", ".explanation li", ".reasons samp", ".examples samp", ".stages td"):
        assert MARKUP in browser.each(selector), selector
    assert any(MARKUP in shlex.split(command) for command in browser.each(".runbook code"))
    assert "<b>1" in browser.each(".mark text")
    assert (browser.value("window.ran"), browser.each("img"), browser.overflow()) == (None, [], 0)


def test_an_empty_store_says_how_to_begin(browser, store):
    page = render_page(store)

    browser.open(page)

    assert "vloop.configure()" in browser.find(".empty").text
    assert "No run fits" in render_page(store, Selection("absent"))


def test_of_200_loops_the_alerting_one_is_open_at_once_and_any_other_when_asked_for(browser, store):
    fill(
        store,
        (retried(str(k), "a", loop=f"team/{n}", at=START + k * HOUR) for n in range(200) for k in range(3)),
        START + DAY,
    )
    old = alert("team/9", START, resolved_at=START + HOUR)
    state.save(store, [alert("team/150", START + HOUR), alert("team/7", START, severity="ticket"), old])
    page = render_page(store, now=START + DAY)

    def opened():
        browser.settle()
        return browser.each(".loop[open]", "node.dataset.name")

    browser.open(page)
    assert browser.each("h1") == ["1 page firing, 1 ticket open"]
    assert browser.each(".incident .badge") == ["page", "ticket", "resolved"]
    assert (len(names := browser.each("h3.dot")), names[:2], opened()) == (200, ["team/150", "team/7"], ["team/150"])

    browser.find("#filter").send_keys("TEAM/42")
    assert browser.each(".loop:not([hidden]) h3.dot") == ["team/42"]
    browser.find(".loop:not([hidden]) summary").click()
    assert opened() == ["team/150", "team/42"]

    browser.open(page, f"#loop-{quote('team/99', safe='')}")
    assert opened() == ["team/150", "team/99"]


def test_loops_with_next_to_nothing_in_them_still_show(browser, any_store):
    now = START + 40 * DAY
    lone = Run(loop="lone", at=now - 60).generate().end("unverified")
    idle, unfinished = Run(loop="idle", at=now - 60).end("error"), Run(loop="unfinished", at=now - 60).generate().events
    fill(any_store, [retried("1", "a", loop="thinned"), lone, idle, unfinished], now)
    expire(any_store, now, events_days=30, rollups_days=None)

    browser.open(render_page(any_store, now=now))
    browser.each(".loop", "node.open = true")
    browser.settle()

    assert browser.each("h1") == ["Alerts have not been evaluated"]
    assert browser.each(".loop", "[node.dataset.name, node.querySelectorAll('.tall .dots').length > 0]") == [
        ["thinned", True],
        ["lone", True],
        ["idle", True],
        ["unfinished", False],
    ]
    assert "No price is known" in browser.find("#loop-lone").text


def test_a_long_history_does_not_squeeze_a_fresh_incident_out_of_sight(browser, store):
    now = START + 300 * DAY
    times = [START, *range(now - 2 * DAY, now, HOUR)]
    fill(store, (retried(str(at), at=at) for at in times), now)
    state.save(store, [alert("loop", now - 3 * HOUR)])

    browser.open(render_page(store, now=now))

    assert sum(readings(browser)["runs"]) == 48
    assert browser.each(".mark text") == ["AttemptsDrift"]
