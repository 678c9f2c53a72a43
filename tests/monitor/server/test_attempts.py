"""`POST /api/v1/attempts`, in front of a real store."""

import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.monitor.server.running import served
from tests.monitor.transfer.logs import NOW, lines, load, row, saved
from tests.support.paging import pager
from tests.support.stores import empty
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.detect.evaluate import evaluate
from vloop_otel.monitor.ingest import admission
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.retention import expire

pytestmark = pytest.mark.slow

ROUTE = "/api/v1/attempts"
HOUR = 3600
FIGURES = "run_id, outcome, attempts, candidates, stuck, input_tokens, round(generate_usd, 9) AS usd, unpriced_steps"


@pytest.fixture(scope="module")
def _monitor(tmp_path_factory):
    clock = SimpleNamespace(now=NOW)
    monitor = Monitor(Settings(), pager(), tmp_path_factory.mktemp("site"), clock=lambda: clock.now)
    with monitor.store:
        monitor.catch_up()
        yield monitor, clock


@pytest.fixture
def site(_monitor):
    monitor, clock = _monitor
    clock.now = NOW
    with served(monitor, token="full", ingest_token="send") as client:
        client.headers["authorization"] = "Bearer send"

        def post(*rows, status=200, **params):
            response = client.post(ROUTE, content=json.dumps(rows), params=params)
            assert response.status_code == status, response.text
            return response.json()

        def runs(later=0):
            refresh(monitor.store, clock.now + later)
            return monitor.store.rows(f"SELECT {FIGURES}, checks.fingerprint FROM runs FINAL ORDER BY run_id")

        store = empty(monitor.store)
        yield SimpleNamespace(monitor=monitor, store=store, clock=clock, client=client, post=post, runs=runs)


def step(run_id="a", **fields):
    return {"run_id": run_id, "loop": "sql", **fields}


def history(timed):
    """Runs of every shape that rows can give."""
    paid = {"cost_usd": 0.25, "input_tokens": 10, "model": "m"}
    rows = [
        *(row("passes", n, n == 3, reason=f"no column c{n}" * (n < 3), correct=True, **paid) for n in (1, 2, 3)),
        *(row("stuck", n, False, reason="no table", **paid) for n in (1, 2)),
        row("gives-up", 1, False, reason="KeyError: 'x'", max_attempts=3),
        row("late-end", 1, False, reason="too hard"),
        row("late-end", 1, False, reason="too hard", vloop_outcome="escalated"),
        step("agent", vloop_outcome="running", task="t"),
        step("agent", vloop_spend="plan", **paid),
        step("agent", attempt=1, vloop_outcome="running"),
        row("agent", 1, True, **paid),
        step("agent", attempt=2, vloop_outcome="running"),
        step("agent", vloop_outcome="unverified", **paid),
        step("killed", attempt=1, vloop_outcome="running"),
        row("killed", 1, False, reason="no"),
        row("listed", 1, True, vloop_outcome="running", vloop_checks=[{"stage": "lint", "verdict": "accepted"}]),
        step("listed", vloop_outcome="accepted"),
    ]
    return [one | ({"ts": NOW - 600 + one.get("attempt", 9)} if timed else {}) for one in rows]


@pytest.mark.parametrize("timed", [True, False])
def test_rows_in_any_order_twice_and_at_once_give_the_figures_of_one_import(site, tmp_path, timed):
    rows = history(timed)
    log = saved(tmp_path, lines(*rows))
    load(site.store, log)
    imported = site.runs(later=2 * HOUR)
    assert [(run["run_id"], run["outcome"], run["attempts"], run["candidates"], run["usd"]) for run in imported] == [
        ("agent", "unverified", 2, 2, 0.75),
        ("gives-up", "exhausted", 1, 1, None),
        ("killed", "abandoned", 1, 1, None),
        ("late-end", "escalated", 1, 1, None),
        ("listed", "accepted", 1, 1, None),
        ("passes", "accepted", 3, 3, 0.75),
        ("stuck", "exhausted", 2, 2, 0.5),
    ]

    empty(site.store)
    shuffled = random.Random(timed).sample(rows * 2, 2 * len(rows))
    for half in shuffled[::2], shuffled[1::2]:
        with served(site.monitor) as restarted, ThreadPoolExecutor(6) as pool:
            replies = pool.map(lambda one: restarted.post(ROUTE, json=[one]).raise_for_status().json(), half)
            assert {reply["stored"] + reply["already_stored"] for reply in replies} == {1}
        site.runs()
        site.clock.now += 3 * HOUR
    assert site.runs(later=2 * HOUR) == imported

    events = site.store.value("SELECT count() FROM events")
    assert site.post(*rows)["already_stored"] == len(rows)
    assert load(site.store, log, now=site.clock.now).attempts == 0
    assert site.store.value("SELECT count() FROM events") == events
    assert site.store.value("SELECT count() FROM labels FINAL WHERE correct") == 1


def test_the_last_attempts_attributes_count_whichever_comes_last(site):
    for attempt in 2, 1:
        site.clock.now += 1
        site.post(row("a", attempt, attempt == 2, vloop_attributes={"tier": f"t{attempt}"}))
    site.runs()
    assert site.store.value("SELECT attributes FROM runs FINAL") == '{"tier":"t2"}'


def test_a_verdict_replaces_its_unchecked_attempt_whichever_comes_first(site):
    for run_id, order in ("a", 1), ("b", -1):
        for one in [step(run_id, attempt=1, vloop_outcome="running"), row(run_id, cost_usd=1)][::order]:
            assert site.post(one)["stored"] == 1
    assert [(run["outcome"], run["candidates"], run["usd"]) for run in site.runs()] == [("running", 1, 1)] * 2
    site.post(step("a", vloop_outcome="accepted"))
    assert [run["outcome"] for run in site.runs(later=2 * HOUR)] == ["accepted", "abandoned"]


def test_first_attempts_that_may_be_retried_page_only_once_they_were_not(site):
    def firing(later):
        site.runs(later)
        return {alert.name for alert in evaluate(site.store, settings.alerts_for, NOW + later)}

    settings = Settings.model_validate({"alerts": {"min_acceptance": 0.9}})
    site.post(*(row(f"good-{n}", ts=NOW - 60) for n in range(100)))
    site.post(*(row(f"open-{n}", 1, False, reason="no", ts=NOW - 30) for n in range(300)))
    assert firing(0) == set()
    assert build_report(site.store).loops[0].runs == 400
    assert "ObjectiveMissed" in firing(HOUR)


@pytest.mark.parametrize(
    ("rows", "unfinished"),
    [
        ([[row("a", 1, False)]], True),
        ([[row("a", 1, False, max_attempts=2)]], True),
        ([[row("a", 1, False, max_attempts=1)]], False),
        ([[row("a", 1, False, vloop_outcome="exhausted")]], False),
        ([[row("a", 1, False)], [row("a", 2)]], False),
        ([[row("a", 1, False, reason="no"), row("a", 2, False, reason="worse")]], False),
        ([[row("a", 1, False, reason="no")], [row("a", 2, False, reason="no")]], False),
    ],
)
def test_alerts_wait_only_for_a_run_that_may_go_on(site, rows, unfinished):
    for request in rows:
        site.post(*request)
    site.runs()
    assert site.store.rows("SELECT unfinished, runs FROM runs_1h FINAL") == [{"unfinished": unfinished, "runs": 1}]


def test_each_form_of_body_is_read(site):
    forms = [
        (lines(row("a"), row("b")), {"content-type": "application/x-ndjson"}),
        (json.dumps(row("c"), indent=2), {"content-type": "application/x-www-form-urlencoded"}),
        (gzip.compress(lines(row("d")).encode()), {"content-encoding": "gzip"}),
        (gzip.compress(json.dumps([row("e")]).encode("utf-8-sig")), {}),
        ("[]", {}),
        ("", {}),
    ]
    replies = [site.client.post(ROUTE, content=body, headers=headers).json() for body, headers in forms]
    assert [reply["stored"] for reply in replies] == [2, 1, 1, 1, 0, 0]
    assert site.post(step("x", vloop_outcome="running", vloop_spend=None))["notes"] == []


def test_a_bad_row_is_named_and_the_reply_says_what_was_stored(site):
    site.post(row("a"))
    rows = row("b"), row("c", accepted="maybe"), row("a", accepted=False), row("a")
    message = site.post(*rows, status=400)["message"]
    assert "row 2, field accepted: 'maybe'" in message
    assert "Nothing was stored" in message
    assert len(site.runs()) == 1

    reply = site.post(*rows[:3], **{"skip-bad": True})
    assert (reply["stored"], reply["already_stored"], reply["skipped"]) == (1, 0, 2)
    assert "row 3, field accepted: attempt 1 of run 'a'" in reply["errors"][1]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (step(attempt=1), "no column for accepted"),
        (step(attempt=1, vloop_outcome="accepted"), "field accepted: it is missing"),
        (row(vloop_spend="plan"), "cannot have accepted"),
        (step("ended", vloop_outcome="error"), "'error' here and 'cancelled' in the store"),
        (step("ended", vloop_spend="plan", cost_usd=2), "the spend plan of run 'ended'"),
    ],
)
def test_rows_without_a_verdict_are_checked_too(site, bad, cause):
    site.post(step("ended", vloop_outcome="cancelled"), step("ended", vloop_spend="plan", cost_usd=1))
    assert cause in site.post(bad, status=400)["message"]


def test_requests_share_inserts_and_one_senders_fault_is_no_other_senders(site, monkeypatch):
    site.post(row("taken"))
    inserts, insert = [], site.store.insert
    monkeypatch.setattr(site.store, "insert", lambda name, rows: (inserts.append(name), insert(name, rows)))
    bad = {10: row("taken", accepted=False), 30: row("x", attempt=0), 31: row("y", cost_usd="much")}
    bodies = [[bad.get(n) or row(f"r{n}", accepted=n % 9 > 0 or "yes")] for n in range(60)]
    with ThreadPoolExecutor(60) as pool:
        codes = list(pool.map(lambda body: site.client.post(ROUTE, json=body).status_code, bodies))
    assert codes == [400 if n in bad else 200 for n in range(60)]
    assert inserts.count("events") < 40
    assert len(site.runs()) == 58


def test_the_limits_on_names_and_retention_hold_and_are_reported(site, monkeypatch):
    monkeypatch.setattr(admission, "MAX_LOOPS", 1)
    monkeypatch.setattr(admission, "MAX_VALUES", 1)
    expire(site.store, NOW, events_days=1, rollups_days=None)
    rows = row("a", variant="x"), row("b", variant="y"), row("c", loop="more"), row("d", ts=NOW - 100 * HOUR)
    first, again = site.post(*rows), site.post(*rows)
    assert (first["stored"], first["skipped"], first["expired"], again["already_stored"]) == (2, 1, 1, 2)
    assert "row 3: there are already" in first["errors"][0]
    assert "row 2: a loop has over" in first["notes"][0]


def test_the_options_of_import_are_parameters_and_labels_are_taken(site):
    given = {"job": 7, "attempt": 0, "accepted": "C", "model": "gpt-4o", "input_tokens": 10**6, "output_tokens": 0}
    options = {"loop": "x", "environment": "ci", "map": "run_id=job", "attribute": "tenant", "zero-based": True}
    site.post(given | {"tenant": "acme"}, price=True, **options)
    site.runs()
    [run] = site.store.rows("SELECT loop, run_id, environment, attributes, generate_usd FROM runs FINAL")
    assert list(run.values()) == ["x", "7", "ci", '{"tenant":"acme"}', 2.5]
    assert [site.post({"run_id": 7, "correct": False})["labels"] for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda: b"[" + b"1," * 100_000 + b"1]", 413),
        (lambda: b"{}\n" * 100_001, 413),
        (lambda: gzip.compress(b" " * 2**25), 413),
        (lambda: gzip.compress(b"{}")[:-4], 400),
        (lambda: b"[" * 5000, 400),
        (lambda: b"run_id,loop\n1,2", 400),
        (lambda: b"PAR1\xff\x00", 400),
    ],
)
def test_what_is_past_a_limit_or_no_json_is_refused(site, body, status):
    assert site.client.post(ROUTE, content=body()).status_code == status
