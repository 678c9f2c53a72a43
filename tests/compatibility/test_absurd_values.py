"""The first release stored whatever it was sent."""

import pytest

from tests.monitor.store.histories import START, Run, retried
from tests.support.commands import vloop, vloop_json
from vloop_otel.monitor.store.embedded import open_embedded
from vloop_otel.monitor.store.migrate import migrations
from vloop_otel.monitor.store.write import write_events

DAY = 86400


def test_a_store_that_holds_absurd_values_opens_with_sane_figures(tmp_path):
    runs = [
        retried("sane"),
        Run("slow").generate(resumed=True, duration_s=1e300).accept().end("accepted"),
        Run("refund").generate(usd=-5.0, duration_s=-1.0).accept(score=1e308).end("accepted"),
        Run("huge").generate(usd=1e308).generate(usd=1e308, input_tokens=2**62).accept(usd=1e300).end("accepted"),
        Run("endless").generate().accept().generate(attempt=4_000_000_000).end("accepted"),
        Run("since 1970", at=0).generate().accept().end("accepted", after=START),
    ]
    with open_embedded(tmp_path / ".vloop", share=False) as store:
        for version in range(1, 6):
            for statement in migrations()[version]:
                store.execute(statement)
        write_events(store, [event for run in runs for event in run])
        # As that release left it: derived already, and with a rollup whose events have expired.
        store.execute("TRUNCATE TABLE marks")
        write_events(store, runs[0])
        for table in ("runs_1m", "runs_1h"):
            store.execute(
                f"INSERT INTO {table} (loop, slot, started, outcome, attempts, runs, generate_usd, verify_usd) VALUES "
                f"('loop', {START}, {START}, 'accepted', 4000000000, 1, -5, 1e300), "
                f"('old', {START - DAY}, {START - DAY}, 'accepted', 1, 1, inf, 0.5)"
            )
        store.execute(
            "INSERT INTO runs (loop, started_at, run_id, outcome, duration_s) "
            f"VALUES ('loop', 0, 'since 1970', 'accepted', {START})"
        )
    loop, old = sorted(vloop_json(tmp_path, "report")["loops"], key=lambda loop: loop["loop"])
    assert (loop["runs"], loop["attempts"], loop["input_tokens"]) == (6, 7, 100)
    assert (loop["generate_usd"], loop["verify_usd"]) == pytest.approx((0.012, 0.0002))
    assert (old["runs"], old["generate_usd"], old["verify_usd"]) == (1, None, 0.5)
    extremes = "SELECT min(usd) AS least, max(usd) AS most, max(duration_s) AS slowest, max(score) AS best FROM events"
    assert vloop_json(tmp_path, "sql", extremes) == [{"least": 0.0002, "most": 0.012, "slowest": None, "best": None}]
    assert vloop_json(tmp_path, "sql", "SELECT run_id FROM runs WHERE duration_s IS NULL") == [{"run_id": "since 1970"}]
    for command in (["advise"], ["show", "endless"], ["show", "huge"]):
        vloop(tmp_path, *command)
