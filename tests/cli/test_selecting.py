"""--environment, --where and --by, on one store that every command shares."""

import itertools
import json
from types import SimpleNamespace

import pytest

from tests.monitor.analysis.runs import many, new_run
from tests.monitor.store.histories import START
from tests.support.paging import alert
from vloop_otel.cli import run
from vloop_otel.model.attributes import OTHER, encode
from vloop_otel.model.catalog import monitor as catalog
from vloop_otel.model.units import DAY
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.server import metrics, monitor
from vloop_otel.monitor.store import Store, figures
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.retention import expire
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events
from vloop_otel.reasons.scrub import scrub_attribute

ODD = "it's {x:String} \\ %s=<b>"
USERS, KEYS = 600, 20


def stored(events, loop, environment="", **attributes):
    more = {"loop": loop, "environment": environment, "attributes": encode(attributes, scrub_attribute)}
    return [event | more for event in itertools.chain.from_iterable(events)]


@pytest.fixture(scope="module")
def store(module_store):
    paid = {"generate": {"usd": 0.5}}
    events = [
        *stored(many({"a+": 4}, **paid), "support", "production", tenant="acme"),
        *stored(many({"+": 3}, **paid), "support", "production", tenant=ODD, user="ann@example.com"),
        *stored(many({"bc": 2}, **paid), "support", "staging"),
        *stored([new_run().generate(usd=200).reject("a").generate(usd=400).events], "support", "staging", tenant="new"),
        *stored([new_run().generate().events], "fresh", "ci"),
        *stored(many({"+": 5}, at=START - 3600), "upgraded"),
        *stored(many({"+": 5}), "upgraded", "production"),
        *stored(many({"+": 1}, at=START - 10 * DAY), "crowd", user="early"),
    ]
    for n in range(120):
        events += stored(many({"+": 1}, at=START - 20 * DAY), "old", user=f"gone-{n}")
    for n in range(USERS):
        events += stored(many({"a+": 1}), "crowd", user=f"user-{n}")
    for n in range(KEYS):
        events += stored(many({"+": 1}), "wide", **{f"key{n}": "set"})
    write_events(module_store, events)
    refresh(module_store, START + 60)
    state.save(
        module_store,
        [
            alert(loop="support", environment="production", segment={"tenant": "acme"}),
            alert(loop="support", environment="production", segment={"tenant": ODD}, fired_at=START + 600),
            alert("LatencyDrift", loop="support", environment="staging", severity="ticket"),
            alert(loop="upgraded", fired_at=START - 60),
        ],
    )
    return module_store


@pytest.fixture
def vloop(store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Store, "close", lambda self: None)
    monkeypatch.setattr("vloop_otel.monitor.store.open_store", lambda *_, **__: store)
    monkeypatch.setattr(monitor, "open_store", lambda *_, **__: store)
    monkeypatch.setattr("vloop_otel.monitor.ingest.watermark.complete_until", lambda store: START + 60)

    def vloop(*args, code=0):
        exited, (out, err) = run(list(args)), capsys.readouterr()
        assert exited == code, err
        return err if code == 2 else json.loads(out) if "--json" in args else out

    return vloop


def test_a_report_has_the_selected_runs_and_their_alerts(vloop):
    report = vloop("report", "--json", "--environment", "production", "--where", f"tenant={ODD}")

    assert [(loop["loop"], loop["runs"], loop["running_usd"]) for loop in report["loops"]] == [("support", 3, 0)]
    assert [each["segment"] for each in report["alerts"] if each["loop"] == "support"] == [{"tenant": ODD}]
    assert vloop("report", "--json", "--where", "user=ann@example.com")["loops"][0]["runs"] == 3


def test_the_other_commands_take_the_same_options(vloop, store):
    acme = "--environment", "production", "--where", "tenant=acme"
    run_id = store.value("SELECT run_id FROM runs FINAL WHERE environment = 'staging' AND outcome = 'exhausted'")

    assert vloop("advise", "--json", *acme)["total"]["by_attempt"][0]["reached"] == 4
    assert len(vloop("export", *acme).splitlines()) == 8
    assert "with environment 'production'" in vloop("show", run_id, *acme, code=2)
    assert vloop("show", run_id, "--json", "--where", "tenant=")["environment"] == "staging"


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["report", "--html", "page.html", "--environment", "prod"], "environment 'prod'. Nearest: production"),
        (["report", "--by", "tennant"], "key 'tennant'. Nearest: tenant"),
        (["advise", "--where", "tenant=acne"], "tenant 'acne'. Nearest: acme"),
        (["export", "--where", "tenant=\udcff') OR 1 --"], "No run has the tenant"),
        (["backtest", "--where", "x') --=1"], "No run has the key"),
        (["accept", "upgraded", "--environment", "staging"], "No run of upgraded has the environment"),
        (["report", "--where", "tenant"], "KEY=VALUE"),
        (["report", "--environment", "a", "--where", "environment=b"], "only one environment"),
    ],
)
def test_a_name_that_no_run_has_is_an_error(vloop, tmp_path, args, said):
    assert said in vloop(*args, code=2)
    assert not (tmp_path / "page.html").exists()


def test_groups_add_up_to_their_loop_and_open_runs_show_their_spend(vloop):
    loops = {loop["loop"]: loop for loop in vloop("report", "--json", "--by", "tenant")["loops"]}
    support, groups = loops["support"], loops["support"]["groups"]

    assert [(group["value"], group["runs"]) for group in groups] == [("acme", 4), (ODD, 3), ("", 2), ("new", 0)]
    for key in ("runs", "attempts", "generate_usd", "running", "running_usd"):
        assert sum(group[key] or 0 for group in groups) == support[key] > 0
    assert (support["running_usd"], loops["fresh"]["running"], loops["fresh"]["running_usd"]) == (600, 1, None)


def test_the_terminal_and_the_page_say_where_things_belong(vloop, store, tmp_path):
    text = " ".join(vloop("report", "--by", "user").split())
    vloop("report", "--html", "page.html", "--where", "loop=support", "--by", "tenant")
    page = (tmp_path / "page.html").read_text()
    shown = vloop("show", store.value("SELECT run_id FROM runs FINAL WHERE attributes LIKE '%new%'"))

    assert "support [production] tenant=acme" in text
    assert f"And {USERS - 9} more, with {USERS - 9} runs." in text
    assert "$600.00 so far in open runs" in text
    assert all(part in page for part in ('"chip">staging<', '"chip">tenant=acme<', "$600.00 so far"))
    assert ODD not in page
    assert all(part in shown for part in ("staging", "tenant=new", "2 attempts, $600.00"))


@pytest.mark.parametrize(
    ("args", "by", "runs"),
    [
        (["acme", ODD], "tenant", [4, 3]),
        (["production", "staging"], "environment", [7, 2]),
        (["user-598", "user-599", "--by", "user"], "user", [1, 1]),
    ],
)
def test_values_and_environments_are_sides_of_a_comparison(vloop, args, by, runs):
    found = vloop("compare", "--json", *args)
    assert (found["by"], [found[side]["runs"] for side in ("baseline", "candidate")]) == (by, runs)


def test_check_exits_by_one_environment_which_keeps_the_incidents_that_it_continues(vloop, monkeypatch):
    monkeypatch.setattr(monitor.Monitor, "round", lambda self: None)
    paging = vloop("check", "--json", "--environment", "production", code=1)["alerts"]

    assert sorted(each["loop"] for each in paging) == ["support", "support", "upgraded"]
    assert [each["name"] for each in vloop("check", "--json", "--environment", "staging")["alerts"]] == ["LatencyDrift"]
    assert "Nearest: production" in vloop("check", "--environment", "prod", code=2)


def test_backtest_keeps_the_alerts_of_a_segment_and_of_its_whole_loop(vloop, monkeypatch):
    segments = None, {"tenant": "acme"}, {"tenant": ODD}, {"model": "small"}
    found = [alert(loop="crowd"), *(alert(loop="support", segment=segment) for segment in segments)]
    monkeypatch.setattr("vloop_otel.monitor.detect.evaluate.backtest", lambda *_, **__: found)

    kept = vloop("backtest", "--json", "--where", "tenant=acme")["alerts"]

    assert [(each["loop"], each["segment"]) for each in kept] == [("support", None), ("support", {"tenant": "acme"})]


def test_each_environment_has_its_own_baseline_and_series(store):
    means = {"production": 1.0, "staging": 4.0}
    rows = [{"loop": "support", "environment": name, "hour": START, "mean_attempts": means[name]} for name in means]
    store.insert("baselines", rows)

    [total] = totals(store, Selection("support"), {"total": figures.RUNS, "expected": figures.BASELINE})
    series = metrics.stored_figures(
        SimpleNamespace(store=store, clock=lambda: START, pager=SimpleNamespace(notifiers=[]))
    )

    assert (total["total"], total["expected"]) == (9, pytest.approx(15 / 9))
    assert series[catalog.LOOP_BASELINE] == {("support", name): mean for name, mean in means.items()}
    spent = series[catalog.LOOP_RUNNING_COST]
    assert (spent["support", "staging"], spent["support", "production"], spent["fresh", "ci"]) == (600, 0, None)
    assert len(series[catalog.INCIDENT_OPEN]) == 4


def test_a_key_that_the_rollups_have_folded_away_is_still_exact(vloop, store):
    rolled_up = store.value("SELECT groupUniqArrayArray(JSONExtractKeys(attributes)) FROM runs_1h FINAL")
    key = next(name for n in range(KEYS) if (name := f"key{n}") not in rolled_up)
    [grouped] = vloop("report", "--json", "--loop", "wide", "--by", key)["loops"]

    assert [(group["value"], group["runs"]) for group in grouped["groups"]] == [("", KEYS - 1), ("set", 1)]
    assert [loop["runs"] for loop in vloop("report", "--json", "--where", f"{key}=set")["loops"]] == [1]


def test_folded_values_stay_exact_until_retention_and_are_then_refused(vloop, store):
    """The last of this file, since it removes runs."""
    rolled_up = store.value("SELECT groupUniqArray(JSONExtractString(attributes, 'user')) FROM runs_1h FINAL")
    folded = next(name for n in range(USERS) if (name := f"user-{n}") not in rolled_up)
    [one] = vloop("report", "--json", "--where", f"user={folded}")["loops"]
    [crowd] = vloop("report", "--json", "--loop", "crowd", "--by", "user")["loops"]

    assert OTHER in rolled_up
    assert (one["runs"], one["stages"][0]["checks"], one["reasons"][0]["count"]) == (1, 2, 1)
    assert [group["runs"] for group in crowd["groups"]] == [1] * (USERS + 1)

    expire(store, START, events_days=5, rollups_days=None)
    refusal = vloop("report", "--by", "user", code=2)
    since = refusal.partition("--since ")[2].split()[0]

    assert "retention has removed" in refusal
    # The run of `early` has gone too, but its day was not folded.
    assert vloop("report", "--json", "--by", "user", "--since", since)["loops"][0] == crowd
    assert "may have had it" in vloop("report", "--where", "user=gone-7", code=2)
