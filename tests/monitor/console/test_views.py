"""Each view of the console, through the server."""

import json
import re
from dataclasses import replace
from urllib.parse import quote, urlsplit

import pytest

from tests.monitor.console.pages import MARKUP, Page
from tests.monitor.server.running import served
from tests.monitor.store.histories import START, Run, retried
from tests.support.paging import pager
from vloop_otel.model.errors import StoreUnavailableError
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.console.series import Window, histories
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400
NOW = START + 2 * DAY
ONSET = NOW - 2 * HOUR
ODD_NAMES = (MARKUP, "team/one", "..", "-", "two\nlines", "w" * 200)
DRIFT = Alert(
    name="AttemptsDrift",
    loop="support",
    environment="production",
    severity="page",
    since=ONSET,
    fired_at=ONSET + 600,
    summary="support [production]: mean attempts rose",
    explanation="Mean attempts: 2.17 since 2026-09-23 12:00 UTC.",
    details={"culprits": [{"dimension": "version", "value": "v2", "how": "new"}], "extra_usd_a_day": 12.5},
)
PAST = replace(DRIFT, name="CostDrift", since=START, fired_at=START + 60, resolved_at=START + HOUR, details={})
ODD = replace(DRIFT, loop=MARKUP, environment="", severity="ticket", summary=MARKUP, explanation=MARKUP, details={})


def having(attributes, events):
    return [*events[:-1], events[-1] | {"attributes": json.dumps(attributes, separators=(",", ":"))}]


def support():
    """Half of all runs meet "always". After the onset, a third meet "fresh", and are stuck on it."""
    for n in range(180):
        late = n >= 150
        at = ONSET + (n - 150) * 235 + 60 if late else START + 2 * HOUR + n * 1000
        reasons = ["always"] * (n % 2) + ["fresh", "fresh"] * (late and n % 3 == 0)
        tenant = {"tenant": "acme" if n % 3 == 0 else "globex"}
        where = {"environment": "production", "version": f"v{1 + late}"}
        yield having(tenant, retried(f"s{n}", *reasons, loop="support", at=at, **where))
    yield retried("staged", loop="support", at=NOW - HOUR, environment="staging", version="draft")
    yield Run("open", loop="support", at=NOW - 60, environment="production").generate(usd=3.5).reject("always").events


def others():
    told = Run("told", loop="sql", at=NOW - 900, trace_id="ab" * 16, task="count orders")
    for sql in ("SELECT id FROM order", "SELECT id FROM orders", "SELECT id FROM orders"):
        told.generate(content=sql, candidate_sha=sql, model="small", usd=0.25, duration_s=0.75).reject("no " + sql[-6:])
    yield told.end("exhausted")
    agent = Run("agent", loop="agent", at=NOW - 850).add("usage", stage="tests", verdict="rejected", reason="at first")
    agent.add("usage", attempt=1, model="large", usd=2.0, duration_s=0.5).generate()
    yield agent.add("usage", attempt=1, candidate=agent.candidate).accept().end("accepted")
    endless = Run("endless", loop="sql", at=NOW - 800)
    for _ in range(30):
        endless.generate().reject("again")
    yield endless.end("exhausted")
    yield retried("last", loop="nightly", at=START)
    for name in ODD_NAMES:
        for version in ("<b>", "<i>"):
            about = {"loop": name, "at": NOW - 700, "task": MARKUP, "version": version}
            run_id = name[:190] + version * (version == "<i>")
            yield having({"who": MARKUP[:40] + version}, retried(run_id, MARKUP, **about))
    for n in range(60):
        yield retried("one", *"a" * (n % 2), loop=f"fleet-{n:02}", at=NOW - 600)


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    settings = Settings(trace_url="https://traces.example/t/{trace_id}")
    monitor = Monitor(settings, pager(), tmp_path_factory.mktemp("console"), clock=lambda: NOW)
    with monitor.store as store:
        write_events(store, [event for run in (*support(), *others()) for event in run])
        monitor.catch_up()
        state.save(store, [DRIFT, PAST, ODD])
        store.insert("evaluations", [{"evaluated_at": state.moment(NOW - 30)}])
        yield monitor


@pytest.fixture(scope="module")
def client(monitor):
    with served(monitor) as client:
        yield client


def test_the_overview_leads_with_what_fires_and_gives_the_reports_figures(client, monitor):
    page = Page(client, "/")

    [figures] = build_report(monitor.store, Selection("support", NOW - DAY)).loops
    assert page.each("h1") == ["1 page firing, 1 ticket open"]
    assert page.each("#firing .badge") == ["page", "ticket"]
    assert "$12.50 a day · began 2 h ago" in page.text("#firing")
    assert page.each(".loops th .name")[:2] == ["support", MARKUP]
    assert page.each("#loop-support td")[1:3] == [str(figures.runs), f"{figures.mean_attempts:.2f}"]
    assert "1 running, $3.50 so far" in page.text("#loop-support")


def test_many_loops_are_paged_sorted_and_searched(client):
    first = Page(client, "/")
    names = first.each(".loops th .name") + first.follow("[rel=next]").each(".loops th .name")

    assert len(first.each(".loops tbody tr")) == 50
    assert len(set(names)) == len(names) == 64 + len(ODD_NAMES)
    assert first.follow("thead a", "Attempts").each(".loops th .name")[0] == "sql"
    assert Page(client, "/?q=FLEET-4").each(".loops th .name") == [f"fleet-4{n}" for n in range(10)]
    assert "No loop has that" in Page(client, "/?q=zebra").text()


def test_a_loop_without_runs_says_so_and_is_not_shown_as_well(client):
    line = Page(client, "/?q=nightly")

    assert "no runs for 2 d" in line.text("#loop-nightly")
    assert line.each("#loop-nightly td")[1:4] == ["0", "-", "-"]
    assert not line.each("#loop-nightly .good")
    assert "No runs for 2 d" in line.follow(".loops th .name").text("#idle")
    assert "No run ended in the last 1 h" in Page(client, "/loops/nightly?since=1h").text()


def test_every_count_of_a_loop_leads_to_just_so_many_runs(client):
    page = Page(client, "/loops/support?since=24h&environment=production&where=tenant%3Dacme")

    runs, _, first_pass, accepted, stuck, _ = page.each(".tiles dd a")
    lists = [Page(client, address).runs() for address in page.addresses(".tiles dd a")]
    assert [len(lists[0]), len(lists[4])] == [int(runs), int(stuck)] != [0, 0]
    assert [f"{len(listed) / int(runs):.1%}" for listed in lists[2:4]] == [first_pass, accepted]
    segments = page.follow("#tabs a", "Segments")
    for table, counts in ((page, ".reasons td:nth-child(n+4) a"), (segments, ".segments td:nth-child(2) a")):
        found = [len(Page(client, address).runs()) for address in table.addresses(counts)]
        assert found == [*map(int, table.each(counts))] != []


def test_a_loops_chart_adds_up_and_marks_its_incident_and_version(client):
    page = Page(client, "/loops/support?environment=production")

    series = dict(json.loads(page.soup.select_one("[data-kind=attempts]")["data-readings"])["series"])
    assert sum(map(int, series["runs"])) == 180
    assert [mean == "-" for mean in series["observed"]] == [runs == "0" for runs in series["runs"]]
    assert {"AttemptsDrift", "v2"} <= set(page.each(".tall .mark text"))
    assert page.each(".reasons samp") == ["fresh", "always"]
    assert page.follow("#tabs a", "Segments").follow(".segments .name", "acme").each(".tiles dd")[0] == "60"


def test_a_long_period_of_many_runs_is_drawn_by_the_day():
    assert Window.of(0, 7 * DAY, 10**6).times.step == HOUR
    assert Window.of(0, 30 * DAY, 10**6).times.step == DAY > Window.of(0, 30 * DAY, 10**4).times.step


def test_a_daily_chart_adds_up(monitor):
    window = Window(range(START // DAY * DAY, NOW, DAY), daily=True)

    points = histories(monitor.store, Selection("support"), {"support": window})["support"].points

    assert (sum(points["runs"]), set(points["baseline"])) == (181, {None})


def test_a_loop_gives_advice_and_sets_its_two_versions_side_by_side(client):
    page = Page(client, "/loops/support?environment=production")

    assert "180 runs" in page.follow("#tabs a", "Advice").text(".card h2")
    compared = page.follow("#tabs a", "Compare")
    assert compared.each("#figures th")[:3] == ["v1", "v2", "Runs"]
    assert compared.each("#figures tbody td")[:4] == ["150", "30", "1.50", "2.17"]
    assert "v2 is worse than v1" in compared.text("#verdict")
    assert compared.each(".shifts samp")[0] == "fresh"
    assert compared.follow("#sides .chip", "tenant").each("#figures tbody td")[:2] == ["60", "120"]
    assert Page(client, "/loops/support?view=compare&b=v2").each("#figures th")[:2] == ["v1", "v2"]
    assert "not two to compare" in Page(client, "/loops/nightly?view=compare").text()


def test_an_incident_ranks_reasons_by_their_rise_and_leads_to_its_runs(client):
    page = Page(client, "/").follow(".headline")

    assert urlsplit(str(page.answer.url)).path == f"/incidents/{DRIFT.id}"
    assert page.each("#reasons tbody td:not(.wide)") == ["fresh new", "0.0%", "33.3%", "always", "50.0%", "50.0%"]
    assert [time["datetime"] for time in page.soup.select("#found time")] == ["2026-09-23T12:00Z"]
    assert len(page.follow("#reasons .name", "fresh").runs()) == 10
    assert page.each("#where tbody tr")[0].startswith("version v2 named")
    assert page.each("#figures dd a")[-1] == "$0.244"  # 20 more attempts at $0.0122
    assert "max_attempts" in page.text("#runbook")
    assert page.runs() == page.follow("#all-runs").runs()[:6] != []


def test_resolved_incidents_can_be_browsed_and_offer_no_action(client):
    listing = Page(client, "/incidents")
    assert listing.each(".incident .badge") == ["page", "ticket", "resolved"]
    assert Page(client, "/incidents?state=open&loop=support").each(".incident .badge") == ["page"]

    page = listing.follow("#tabs a", "Resolved").follow(".headline")

    assert page.text("#state") == "resolved"
    assert "after 1 h" in page.text("#title")
    assert not page.each("form")


@pytest.mark.parametrize(
    ("query", "first", "count"),
    [
        ("loop=support", "open", 182),
        ("loop=support&environment=staging", "staged", 1),
        ("loop=support&where=version%3Dv2&where=tenant%3Dglobex", "s179", 20),
        ("loop=support&outcome=running", "open", 1),
        ("loop=support&fingerprint=fresh&stuck=true&sort=attempts", "s177", 10),
        ("loop=support&sort=cost", "open", 182),
        ("loop=support&since=2h&until=1h&outcome=&fingerprint=", "s165", 16),
    ],
)
def test_runs_are_filtered_sorted_and_paged(client, query, first, count):
    runs = Page(client, f"/runs?{query}").runs()

    assert (runs[0], len(runs), len(set(runs))) == (f"support-{first}", count, count)


def test_an_open_run_shows_its_spend_so_far(client):
    page = Page(client, "/runs?outcome=running")

    assert "$3.50so far" in page.text(".runs tbody")
    assert "Cost so far$3.50" in page.follow(".runs .name").text("#totals")


def test_a_run_shows_its_steps_what_repeated_what_changed_and_its_trace(client):
    page = Page(client, "/runs/told")

    assert page.each("#attempt-1 .step .row") == [
        "Generate small 750 ms $0.25",
        "Check tests rejected Runs with this reason",
    ]
    assert page.each(".why") == ["no order", "no orders", "no orders"]
    assert (page.each("#attempt-2 del"), page.each("#attempt-2 ins")) == (["order"], ["orders"])
    assert page.each(".repeat") == page.each("#attempt-3 .repeat") == ["the same candidate as the attempt before"]
    assert page.addresses("#trace") == [f"https://traces.example/t/{'ab' * 16}"]
    starts = [float(line["x1"][:-1]) for line in page.soup.select(".step line:first-of-type")]
    assert starts == sorted(set(starts))


def test_an_agents_run_shows_the_check_before_its_first_change_and_what_it_paid_each_model(client):
    page = Page(client, "/runs/agent")

    assert page.each(".attempt h2") == ["Before the first attempt", "Attempt 1"]
    assert page.each(".step b") == ["Check tests", "Model call", "Generate", "Further change", "Check tests"]
    assert page.each("#totals dd")[:2] == ["1", "$2.00"]
    assert page.follow("#title a").each(".models tbody tr")[0] == "large - - $2.00"


def test_a_run_of_many_attempts_is_paged(client):
    page = Page(client, "/runs/endless")

    attempts = page.each(".attempt h2") + page.follow("[rel=next]").each(".attempt h2")
    assert attempts == [f"Attempt {n}" for n in range(1, 31)]


@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_any_name_stays_text_and_has_a_working_link(client, name):
    listing = Page(client, f"/?q={quote(name)}")
    [link] = (link for link in listing.soup.select(".loops th .name") if link.text == name)

    loop = Page(client, listing.addresses(".loops th .name")[listing.soup.select(".loops th .name").index(link)])
    runs = loop.follow("#tabs a", "Runs")
    pages = [
        loop,
        loop.follow("#tabs a", "Segments").follow(".segments .name"),
        loop.follow("#tabs a", "Compare"),
        runs,
    ]
    pages += [Page(client, address) for address in runs.addresses(".runs .name")]

    assert loop.soup.h1.text == name
    assert len(pages) == 6
    for page in pages:
        assert MARKUP in page.text()
        assert not page.soup.select("main :is(script, img)")
        assert client.get(page.addresses("[rel=stylesheet]")[0]).headers["content-type"].startswith("text/css")


@pytest.mark.system
def test_no_link_is_dead(client):
    views = ("/", "/loops/support", "/runs/told", "/incidents", f"/incidents/{DRIFT.id}", f"/incidents/{ODD.id}")
    addresses = {address.partition("#")[0] for view in views for address in Page(client, view).addresses("a")}
    kinds = {re.sub(r"(?<=s/)[^?]+|=[^&]*", "", address): address for address in sorted(addresses)}

    own = [address for address in kinds.values() if address.startswith(str(client.base_url))]
    assert len(own) > 20
    assert [address for address in own if client.get(address).status_code != 200] == []


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/?loop=suport", 404, "Nearest: support"),
        ("/?loop=", 404, "names no loop"),
        ("/loops/suport", 404, "No loop is named"),
        ("/loops/", 404, "No loop is named"),
        ("/?environment=prod", 404, "Nearest: production"),
        ("/loops/support?where=tennant%3Dacme", 404, "Nearest: tenant"),
        ("/loops/support?view=compare&a=v9", 404, "v9"),
        ("/runs/nothing", 404, "no run"),
        ("/runs?loop=suport", 404, "No loop is named"),
        ("/incidents/nothing", 404, "No incident"),
        ("/elsewhere", 404, "no route"),
        ("/?lop=support", 400, "no parameter 'lop'"),
        ("/?since=yesterday", 400, "not a time"),
        ("/?since=1h&since=2h", 400, "twice"),
        ("/?since=1h&until=2h", 400, "ends before it begins"),
        ("/?page=9", 400, "no page 9"),
        ("/?page=-1", 400, "whole number"),
        ("/?sort=colour", 400, "Choose from"),
        ("/runs?outcome=fine", 400, "no outcome"),
        ("/runs?stuck=maybe", 400, "Choose from"),
        ("/runs?cursor=x", 400, "cursor"),
        ("/runs/one", 400, "several runs"),
        ("/incidents?state=closed", 400, "Choose from"),
        (f"/incidents/{DRIFT.id}?tab=runs", 400, "no parameter"),
    ],
)
def test_what_is_unknown_is_an_error_and_never_an_all_clear(client, address, status, words):
    page = Page(client, address, status)

    assert words in page.text(".message")
    assert not page.each(".good")


def test_links_of_the_first_release_still_open(client):
    assert Page(client, "/?loop=support&since=24h").each("h1") == ["support"]
    assert Page(client, "/?since=7d").each("#filters [aria-current]")[0] == "7d"
    assert "max_attempts" in Page(client, "/runbooks").text("#attemptsdrift")


def test_a_first_visit_is_small_and_may_load_nothing_from_elsewhere(client):
    page = Page(client, "/loops/support")

    assets = [*page.addresses("[rel=stylesheet]"), "/assets/console.js"]
    answers = [page.answer, *(client.get(address).raise_for_status() for address in assets)]
    assert sum(answer.num_bytes_downloaded for answer in answers) < 50_000
    sources = set(re.findall(r" ('?[\w:*-]+'?)(?=;|$)", page.answer.headers["content-security-policy"]))
    assert sources == {"'none'", "'self'", "data:"}
    assert "unsafe" not in page.answer.headers["content-security-policy"]


def test_a_late_or_failing_evaluation_shows_on_every_view(client, monitor, monkeypatch):
    views = ("/?environment=staging", "/loops/sql", "/runs", "/runs/told", "/incidents", f"/incidents/{PAST.id}")
    assert Page(client, "/?environment=staging").each("h1.good") == ["No alerts firing"]
    assert not any(Page(client, view).each("#late") for view in views)

    monkeypatch.setattr(monitor, "clock", lambda: NOW + 600)
    with served(monitor) as later:
        for page in (Page(later, view) for view in views):
            assert "Evaluation is late. The last one was 10 min ago" in page.text("#late")
            assert page.text("title").startswith("Not current")
            assert not page.each(":is(h1, #pulse, .loops) .good, h1.good")
    monkeypatch.setattr(monitor, "clock", lambda: NOW)
    monkeypatch.setattr(monitor, "error", ValueError())
    with served(monitor) as failing:
        assert "cannot be evaluated" in Page(failing, "/").text("#late")


def test_a_store_that_is_down_is_an_error_but_the_runbooks_open(monitor, monkeypatch):
    def down(*_, **__):
        raise StoreUnavailableError("secret address")

    monkeypatch.setattr(monitor.store, "rows", down)
    with served(monitor) as client:
        page = Page(client, "/", 503)
        assert page.each("h1") == ["The store is not answering"]
        assert "secret" not in page.text()
        assert Page(client, "/runbooks").each("#monitordown")
