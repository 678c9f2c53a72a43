"""Someone on call works the demo's incident in a browser, with a real server and a mock pager."""

import re
import shutil
import time
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.monitor.console.pages import MARKUP
from tests.monitor.server.running import served
from tests.monitor.store.histories import Run
from tests.support.paging import Service, notifier, pager
from tests.support.waiting import wait_until
from vloop_otel.model.errors import StoreUnavailableError
from vloop_otel.monitor.alerts.state import last_evaluated
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.system

LONG = f"{MARKUP} {'w' * 80}"


@pytest.fixture(scope="module")
def site(played_demo, tmp_path_factory):
    """The demo's three incidents have been sent to `pagerduty`. `later` moves the clock on and runs a round."""
    folder = shutil.copytree(played_demo[0], tmp_path_factory.mktemp("console") / "vloop", symlinks=True)
    site = SimpleNamespace(now=time.time())
    site.monitor = monitor = Monitor(Settings(), pager(), folder, clock=lambda: site.now)

    def later(seconds=5):
        site.now += seconds
        monitor.round()

    with monitor.store as store, served(monitor) as client, Service() as pagerduty:
        site.now, site.url, site.later = last_evaluated(store), str(client.base_url).rstrip("/"), later
        site.pagerduty = pagerduty
        monitor.pager = pager(public_url=site.url, pagerduty=notifier("pagerduty", pagerduty.url))
        odd = Run(LONG, loop=LONG, at=site.now - 60, task=LONG, version=LONG[:90], environment=LONG[:60])
        write_events(store, odd.generate(content="x" * 5000, model=LONG).reject(LONG, stage=LONG).end("exhausted"))
        later()
        yield site


def page_for(site, cause):
    """The first notification that names this cause. Which alert leads an incident varies with the time of day."""
    return next(body for body in site.pagerduty.taken if cause in body["payload"]["summary"])


def link_in(notification):
    return next(link["href"] for link in notification["links"] if "/incidents/" in link["href"])


def told_after(site, action):
    """What the pager hears from an action and the round that follows it."""
    before = len(site.pagerduty.taken)
    site.now += 2
    action()
    site.later()
    return [(body["event_action"], body["dedup_key"]) for body in site.pagerduty.taken[before:]]


def refresh(browser):
    browser.driver.execute_async_script("refresh().then(arguments[0])")


def until(browser, words, selector="main"):
    wait_until(lambda: words in " ".join(browser.each(selector)))


def query(browser):
    return parse_qs(urlsplit(browser.driver.current_url).query)


def test_from_a_notification_to_the_cause_to_a_run(browser, site):
    browser.visit(link_in(page_for(site, "total_cents")))

    assert "total_cents" in browser.find("h1").text
    assert "Page sent to pagerduty" in browser.find("#record").text
    reason = browser.find("#reasons .name")
    assert "total_cents" in reason.text
    reason.click()
    until(browser, "Runs of text-to-sql", "h1")
    browser.find("[name=stuck]").send_keys("Yes")
    browser.find("#wanted button").click()
    wait_until(lambda: query(browser).get("stuck") == ["true"])
    assert {"fingerprint", "since", "environment"} <= query(browser).keys()
    wait_until(lambda: browser.each(".runs .name"))
    browser.find(".runs .name").click()
    until(browser, "as the attempt before", ".repeat")
    assert any("total_cents" in why for why in browser.each(".why"))
    assert "INSERT" in browser.find(".candidate").text or "UPDATE" in browser.find(".candidate").text


def test_a_silence_quiets_the_pager_until_it_is_ended(browser, site):
    notification = page_for(site, "total_cents")
    browser.visit(link_in(notification))

    def silence():
        browser.find("#silence summary").send_keys(Keys.ENTER)
        browser.find("#silence [name=reason]").send_keys(MARKUP, Keys.ENTER)
        until(browser, "Silenced until", "#actions")

    def end():
        browser.find("#actions .notice button").click()
        until(browser, "Silence ended early", "#record")

    assert "trigger" not in dict(told_after(site, silence))
    assert MARKUP in browser.find("#actions .notice").text
    assert browser.driver.title.startswith("Silenced")
    overview = browser.driver.execute_async_script("fetch('..').then((r) => r.text()).then(arguments[0])")
    assert "2 pages firing, 1 silenced" in overview  # one of the two has an alert of the same name
    assert told_after(site, end) == [("trigger", notification["dedup_key"])]
    assert not browser.each("#actions .notice")


def test_an_accept_resolves_that_incident_alone_until_it_is_undone(browser, site):
    notification = page_for(site, "prompt-v2")
    browser.visit(link_in(notification))

    def accept():
        browser.find("#accept summary").click()
        browser.find("#accept [name=reason]").send_keys("The short prompt stays")
        browser.find("#accept button").click()
        until(browser, "accepted", "#state")

    def undo():
        browser.find("#actions .notice button").click()
        until(browser, "page", "#state")

    assert told_after(site, accept) == [("resolve", notification["dedup_key"])]
    assert "The short prompt stays" in browser.find("#actions").text
    assert told_after(site, undo) == [("trigger", notification["dedup_key"])]
    assert "Accept undone" in browser.find("#record").text


def test_a_refused_action_says_why_and_keeps_what_was_typed(browser, site):
    browser.visit(link_in(page_for(site, "initech")))

    browser.find("#silence summary").click()
    browser.find("#silence [name=reason]").send_keys("  ", Keys.ENTER)

    until(browser, "needs a reason", "#silence [role=alert]")
    refresh(browser)
    assert "needs a reason" in browser.find("#silence").text
    assert ["400" in entry["message"] for entry in browser.driver.get_log("browser")] == [True]


def test_an_update_keeps_focus_scrolling_open_sections_and_what_is_half_typed(browser, site):
    browser.visit(link_in(page_for(site, "total_cents")))
    browser.find("#reasons summary").click()
    browser.find("#silence summary").click()
    browser.find("#silence [name=reason]").send_keys("Rolling ba")
    browser.value("scrollTo(0, 120)")
    runs = int(browser.find("#figures dd a").text)
    run = Run("one-more", loop="text-to-sql", at=site.now - 9, environment="production")
    write_events(site.monitor.store, run.generate().accept().end("accepted"))
    site.later()

    refresh(browser)
    ActionChains(browser.driver).send_keys("ck").perform()

    assert int(browser.find("#figures dd a").text) == runs + 1
    assert browser.each("#silence [name=reason]", "node.value") == ["Rolling back"]
    assert (browser.each("#reasons details", "node.open"), browser.value("scrollY")) == ([True], 120)


def test_a_view_asks_again_by_itself_but_not_while_it_is_hidden(browser, site):
    def asked_within_a_minute():
        """The page's own timers, on a clock that runs ahead."""
        script = "const due = [...timers.values()]; timers.clear(); due.forEach((call) => call()); return due.length"
        return browser.driver.execute_script(script)

    timers = """window.timers = new Map(); let n = 0;
        window.setTimeout = (call, ms) => { if (ms <= 60000) timers.set(++n, call); return n; };
        window.clearTimeout = (id) => timers.delete(id);"""
    hide = """Object.defineProperty(document, 'hidden', {value: arguments[0], configurable: true});
        document.dispatchEvent(new Event('visibilitychange'));"""
    added = browser.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": timers})
    browser.visit(site.url)
    browser.driver.execute_cdp_cmd("Page.removeScriptToEvaluateOnNewDocument", added)

    site.now += 7
    site.monitor.updates += 1
    assert asked_within_a_minute() == 1
    until(browser, "Evaluated 7 s ago", "#pulse")
    browser.driver.execute_script(hide, True)
    assert asked_within_a_minute() == 0
    assert browser.driver.title.startswith("Paused")
    site.later()
    browser.driver.execute_script(hide, False)
    until(browser, "Evaluated 0 s ago", "#pulse")


def test_a_view_says_when_the_store_or_the_server_is_gone(browser, site, monkeypatch):
    def down(*_, **__):
        raise StoreUnavailableError("down")

    with ExitStack() as server:
        browser.visit(str(server.enter_context(served(site.monitor)).base_url))
        with monkeypatch.context() as patch:
            patch.setattr(site.monitor.store, "rows", down)
            site.monitor.updates += 1
            refresh(browser)
        assert browser.find("#connection").text.startswith("Not current: The store cannot be reached.")
        site.monitor.updates += 1
        refresh(browser)
        assert not browser.find("#connection").is_displayed()

    refresh(browser)

    assert browser.find("#connection").text.startswith("Not current: The server cannot be reached.")
    assert browser.driver.title.startswith("Not current")
    assert "pages firing" in browser.find("h1").text
    assert {entry["source"] for entry in browser.driver.get_log("browser")} == {"network"}


def test_times_are_read_and_typed_in_the_readers_zone(browser, site, request):
    browser.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kathmandu"})
    request.addfinalizer(lambda: browser.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": ""}))
    browser.visit(f"{site.url}/runs?loop=text-to-sql&since=2026-01-01T00:00Z")

    assert "05:45" in browser.find("#filters time").text
    assert re.search("Kath?mandu", browser.find("footer").text)
    browser.find("#filters summary").click()
    assert browser.each("[type=datetime-local]", "node.value") == ["2026-01-01T05:45", ""]
    browser.each("[type=datetime-local][name=until]", "node.value = '2026-01-02T06:00'")
    browser.find("#filters [name=where]").send_keys("tenant=acme", Keys.ENTER)
    wait_until(lambda: "until" in query(browser))
    period = {"since": ["2026-01-01T00:00Z"], "until": ["2026-01-02T00:15Z"]}
    assert query(browser) == {"loop": ["text-to-sql"], "where": ["tenant=acme"], **period}


def test_a_step_of_a_chart_is_read_by_keyboard_and_leads_to_its_runs(browser, site):
    browser.visit(f"{site.url}/loops/text-to-sql?since=6h&environment=production")

    browser.find(".chart").send_keys(Keys.HOME, *[Keys.RIGHT] * 3)
    runs = int(browser.each("#reading p b")[-1])
    browser.find(".chart").send_keys(Keys.ENTER)

    until(browser, "Runs of", "h1")
    assert len(browser.each(".runs tbody tr")) == runs > 0


def test_dragging_over_a_chart_narrows_the_period(browser, site):
    browser.visit(f"{site.url}/loops/text-to-sql")
    runs = browser.find(".tiles dd").text

    ActionChains(browser.driver).click_and_hold(browser.find(".chart")).move_by_offset(200, 0).release().perform()

    wait_until(lambda: "until" in query(browser) and browser.each(".tiles dd"))
    assert 0 < int(browser.find(".tiles dd").text.replace(",", "")) < int(runs.replace(",", "")) / 2


def test_anchors_of_the_first_release_lead_to_their_pages(browser, site):
    incident = link_in(page_for(site, "prompt-v2"))

    browser.visit(f"{site.url}/#loop-{quote(LONG, safe='')}")
    until(browser, LONG, "h1")
    browser.visit(f"{site.url}/?loop=text-to-sql#incident-{incident.rpartition('/')[2]}")
    wait_until(lambda: browser.driver.current_url == incident)


def test_every_view_fits_a_phone_and_follows_a_dark_theme(browser, site):
    odd, incident = quote(LONG, safe=""), urlsplit(link_in(page_for(site, "initech"))).path
    loops = (f"/loops/text-to-sql{query}" for query in ("", "?view=segments", "?view=advice", "?view=compare"))
    too_wide = {}
    for view in ("/", *loops, f"/loops/{odd}", "/runs", f"/runs/{odd}", "/incidents", incident, "/runbooks"):
        browser.visit(site.url + view)
        light = browser.each("h1", "getComputedStyle(node).color")

        browser.emulate(width=360, scheme="dark")

        assert browser.each("h1", "getComputedStyle(node).color") != light
        assert browser.value("window.ran") is None
        widths = browser.each(
            "html, .card:not(details:not([open]) > *)",
            "[node.id || node.innerText.slice(0, 20), node.scrollWidth - node.clientWidth]",
        )
        too_wide |= {(view[:30], name): over for name, over in widths if over}
    assert too_wide == {}
