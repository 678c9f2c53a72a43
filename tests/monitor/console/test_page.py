"""The report page as a browser shows it."""

import shlex
from urllib.parse import quote

import pytest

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
MARKUP = """</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1">'&amp; {{ 7 * 7 }} 100%"""


def fill(store, runs, now):
    write_events(store, [event for run in runs for event in run])
    refresh(store, now)


def alert(loop, since, **fields):
    fields = {"name": "AttemptsDrift", "severity": "page", "summary": f"{loop}: mean attempts rose", **fields}
    return Alert(loop=loop, since=since, fired_at=since + 600, **fields)


def overflow(browser):
    return browser.value("document.documentElement.scrollWidth - document.documentElement.clientWidth")


@pytest.fixture(scope="module")
def demo(demo_folder):
    with open_store(demo_folder) as store:
        return render_page(store), build_report(store).loops[0], state.firing(store)


def test_the_demo_leads_with_its_alerts_and_charts_the_change_against_the_baseline(browser, demo):
    page, figures, alerts = demo

    browser.open(page)

    leaders = sorted((alert for alert in alerts if alert.leads), key=lambda alert: (alert.severity, -alert.fired_at))
    assert browser.each(".incident .about b") == [alert.name for alert in leaders]
    assert leaders[0].explanation.splitlines()[0] in browser.find(".incident").text
    assert browser.find(".incident").rect["y"] < browser.find(".loop").rect["y"]
    assert browser.each(".chart", "node.querySelectorAll('path.js-line').length >= 2") == [True] * 3
    drawn = dict(browser.value("document.querySelector('.chart').data.map((trace) => [trace.name, trace.y])"))
    assert sum(drawn["runs"]) == figures.runs
    total = sum(runs * mean for runs, mean in zip(drawn["runs"], drawn["observed"], strict=True))
    assert total == pytest.approx(figures.attempts, rel=0.001)
    assert drawn["observed"][-1] > 1.3 * drawn["baseline"][-1]
    assert {"AttemptsDrift", "prompt-v2"} <= set(browser.each(".annotation-text"))
    assert "total_cents" in browser.each(".reasons .new samp")[0]
    assert "the same again" in browser.find(".examples").text
    assert "max_attempts" in browser.find(".advice").text


def test_the_page_follows_a_dark_theme_and_fits_a_phone(browser, demo):
    def inks():
        text = browser.each("h1", "getComputedStyle(node).color")[0]
        return text, browser.each(".chart .js-line", "node.style.stroke")[-1]

    browser.open(demo[0])
    light = inks()

    browser.emulate(width=360, scheme="dark")

    assert all(before != after for before, after in zip(light, inks(), strict=True))
    assert overflow(browser) == 0
    assert all(250 < width <= 360 for width in browser.each(".chart .main-svg", "node.clientWidth"))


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

    for selector in ("h3", ".about a", ".headline", ".explanation li", ".reasons samp", ".examples samp", ".stage th"):
        assert MARKUP in browser.each(selector), selector
    assert ["vloop", "accept", MARKUP] in map(shlex.split, browser.each(".runbook code"))
    assert "<b>1" in browser.each(".annotation-text")
    assert (browser.value("window.ran"), browser.each("img"), overflow(browser)) == (None, [], 0)
    browser.each(".loop", "node.open = false")
    browser.find(".about a").click()
    assert browser.each(".loop", "node.open") == [True]


def test_an_empty_store_says_how_to_begin_and_carries_no_script(browser, store):
    page = render_page(store)

    browser.open(page)

    assert "vloop.configure()" in browser.find(".empty").text
    assert "<script" not in page
    assert "No run fits" in render_page(store, Selection("absent"))


def test_of_200_loops_the_alerting_one_is_drawn_at_once_and_any_other_when_asked_for(browser, store):
    fill(
        store,
        (retried(str(k), "a", loop=f"team/{n}", at=START + k * HOUR) for n in range(200) for k in range(3)),
        START + DAY,
    )
    old = alert("team/9", START, resolved_at=START + HOUR)
    state.save(store, [alert("team/150", START + HOUR), alert("team/7", START, severity="ticket"), old])
    page = render_page(store, now=START + DAY)

    def drawn():
        browser.settle()
        return browser.each(".loop:has(.main-svg)", "node.dataset.name")

    browser.open(page)
    assert browser.each("h1") == ["1 page and 1 ticket firing"]
    assert browser.each(".incident .badge") == ["page", "ticket", "resolved"]
    assert (len(browser.each("h3")), browser.each("h3")[:2], drawn()) == (200, ["team/150", "team/7"], ["team/150"])

    browser.find("#filter").send_keys("TEAM/42")
    assert browser.each(".loop:not([hidden]) h3") == ["team/42"]
    browser.find(".loop:not([hidden]) summary").click()
    assert drawn() == ["team/150", "team/42"]

    browser.open(page, f"#loop-{quote('team/99', safe='')}")
    assert drawn() == ["team/150", "team/99"]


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
    assert browser.each(
        ".loop", "[node.dataset.name, node.querySelectorAll('.tall .scatterlayer .point').length > 0]"
    ) == [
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

    assert browser.value("document.querySelector('.chart').data[0].y.reduce((a, b) => a + b)") == 48
    assert browser.each(".annotation-text") == ["AttemptsDrift"]
