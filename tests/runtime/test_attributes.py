"""Where a run belongs: its environment, and the user's own attributes."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

import vloop_otel as vloop
from tests.support.loops import check, events, only, write
from vloop_otel.integrations._recording import Loop
from vloop_otel.journal.reader import Drain
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events
from vloop_otel.otlp.encode import encode_request

NEW, OLD = "deployment.environment.name", "deployment.environment"


@pytest.mark.parametrize(
    ("argument", "variable", "resource", "standard", "expected"),
    [
        ("a", "b", {NEW: "c"}, f"{NEW}=d", "a"),
        (None, " b ", {NEW: "c"}, f"{NEW}=d", "b"),
        ("", "", {NEW: "c", OLD: "old"}, f"{NEW}=d", "c"),
        (None, "", {OLD: "c"}, "", "c"),
        (None, "", {}, f"{OLD}=old,{NEW}=d", "d"),
        (None, "", {}, f"{OLD}=d", "d"),
        (None, "", {}, "", ""),
    ],
)
def test_the_environment_comes_from_the_first_source(
    monkeypatch, seen, argument, variable, resource, standard, expected
):
    monkeypatch.setenv("VLOOP_ENVIRONMENT", variable)
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", standard)
    provider = TracerProvider(resource=Resource(resource), shutdown_on_exit=False)
    vloop.configure(environment=argument, tracer_provider=provider)
    with vloop.run("sql"):
        check(True, write("a"))
    assert {event.get("environment", "") for event in seen.events} == {only(seen.runs).environment} == {expected}


@pytest.mark.parametrize("wrong", [5, " ", "a\nb"])
def test_a_wrong_environment_fails_at_start_up(wrong):
    with pytest.raises((TypeError, ValueError), match="environment"):
        vloop.configure(environment=wrong)


def python(code, **variables):
    code = f"import vloop_otel as vloop\nfrom opentelemetry import trace\n{code}"
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables, text=True)


def test_a_global_provider_that_comes_after_configure_gives_the_environment():
    code = f"""
from opentelemetry.sdk.trace import Resource, TracerProvider
vloop.configure()
trace.set_tracer_provider(TracerProvider(resource=Resource({{"{NEW}": "staging"}})))
with vloop.testing.capture() as seen, vloop.run("sql"):
    print(seen.events[0]["environment"])
"""
    assert python(code) == "staging\n"


def test_export_puts_the_environment_in_its_resource():
    code = "vloop.configure(environment='ci', export=True, endpoint='')\nwith vloop.run('sql'): pass"
    span = json.loads(python(code, OTEL_TRACES_EXPORTER="console", OTEL_METRICS_EXPORTER="none"))
    assert span["resource"]["attributes"][NEW] == "ci"


def test_attributes_reach_the_run_and_its_span(seen, tracing):
    vloop.configure(tracer_provider=tracing, environment="production")

    @vloop.loop("support", attributes=lambda ticket: {"tenant": ticket.tenant, "paid": True, "team": None})
    def answer(ticket):
        vloop.current_run().set(language="de", seats=3, paid=None)

    answer(SimpleNamespace(tenant="acme"))
    expected = {"tenant": "acme", "paid": "true", "language": "de", "seats": "3"}
    assert only(seen.runs).attributes == expected
    assert only(events(seen, "start"))["attributes"] == '{"paid":"true","tenant":"acme"}'
    shown = {f"vloop.attribute.{key}": value for key, value in expected.items()} | {"vloop.environment": "production"}
    assert shown.items() <= only(tracing.finished()).attributes.items()


def test_each_environment_is_a_resource_of_its_own_in_otlp(seen):
    for environment in ("production", "staging"):
        vloop.configure(environment=environment)
        vloop.run("sql", attributes={"tenant": "acme"}).end()

    def texts(holder):
        return {each.key: each.value.string_value for each in holder.attributes}

    request = ExportLogsServiceRequest.FromString(encode_request(seen.events, {NEW: "the shipper's"}))
    for logs, environment in zip(request.resource_logs, ("production", "staging"), strict=True):
        record = texts(logs.scope_logs[0].log_records[0])
        assert texts(logs.resource)[NEW] == record["vloop.environment"] == environment
        assert record["vloop.attributes"] == '{"tenant":"acme"}'


def test_the_longest_attributes_come_out_of_the_journal_whole(tmp_path):
    longest = {letter * 64: '"' * 200 for letter in "abcdefgh"}
    vloop.configure(directory=tmp_path)
    vloop.run("sql", attributes=longest).end()
    read = []
    Drain(tmp_path / "journal", "stored", read.extend, batch_bytes=2**20).run()
    assert [(event["v"], json.loads(event["attributes"])) for event in read] == [(1, longest)] * 2


def test_an_adapter_gives_its_function_the_frameworks_arguments(seen):
    with Loop("sql", {"attributes": lambda prompt, *, user: {"tenant": user}}).run(3, ("hi",), {"user": "acme"}):
        pass
    assert only(seen.runs).attributes == {"tenant": "acme"}
    with pytest.raises(ValueError, match="model"):
        Loop("sql", {"attributes": {"model": "x"}})


@pytest.mark.parametrize("redact", [None, lambda text: text.replace("ann", "X").replace("bob", "X"), lambda _: 1 / 0])
def test_scrubbing_keeps_tenants_apart(seen, redact, contained_faults):
    vloop.configure(redact=redact)
    for address in ("ann@example.com", "bob@example.com", "ann@example.com"):
        with vloop.run("sql", attributes={"user": address}) as run:
            run.set(language="de")
    ann, bob, again = (run.attributes["user"] for run in seen.runs)
    assert ann == again != bob
    assert "example.com" not in str(seen.events)
    contained_faults.pop("the redact hook failed", None)


@pytest.mark.parametrize("bad", [{"loop": "x"}, {"a b": 1}, {"k": [1]}, dict.fromkeys("abcdefghi", 1), "tenant"])
def test_a_bad_static_attribute_fails_at_decoration(bad):
    with pytest.raises((TypeError, ValueError), match="attribute"):
        vloop.loop("sql", attributes=bad)


def test_a_bad_dynamic_attribute_is_counted_and_logged_once(seen, caplog, contained_faults):
    for function in (lambda: 1 / 0, lambda: "acme", lambda: None):
        assert vloop.loop("sql", attributes=function)(lambda: 7)() == 7
    with vloop.run("sql", attributes={"tenant": "acme", "model": "x"}) as run:
        run.set(self=[1], **dict.fromkeys("abcdefgh", 1))
        run.set(tenant="other")
    assert seen.runs[-1].attributes == {"tenant": "other", **dict.fromkeys("abcdefg", "1")}
    assert contained_faults == {
        "the attributes callback failed": 1,
        "attributes could not be read": 1,
        "an attribute was left out": 3,
    }
    assert len(caplog.records) == 3
    contained_faults.clear()


def test_what_is_set_reaches_the_store_while_open_and_across_resume(seen, store):
    vloop.configure(environment="production")
    still_open = vloop.run("open", attributes={"tenant": "acme"})
    with still_open.active():
        vloop.generate(lambda: still_open.set(language="de"))()
    with vloop.run("shared", attributes={"tenant": "acme"}) as run:
        candidate = write("a")
        run.set(language="de")
        carrier = run.carrier()
        vloop.configure(environment="workers")
        with vloop.resume(carrier) as part:
            check(True, candidate)
            part.set(reviewer="ann")

    write_events(store, seen.events)
    refresh(store)
    rows = store.rows("SELECT loop, environment, outcome, attempts, attributes FROM runs FINAL ORDER BY loop")
    assert [tuple(row.values()) for row in rows] == [
        ("open", "production", "running", 1, '{"language":"de","tenant":"acme"}'),
        ("shared", "production", "accepted", 1, '{"language":"de","reviewer":"ann","tenant":"acme"}'),
    ]
