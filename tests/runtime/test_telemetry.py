"""Spans and metrics, as a tracing backend and a Prometheus scrape see them."""

import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import Span, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.parser import text_string_to_metric_families

import vloop_otel as vloop
from tests.support.loops import check, events, only, write
from vloop_otel.model.catalog.metrics import APPLICATION_METRICS


@vloop.generate(model="gpt-4o")
def ask(text):
    vloop.usage(input_tokens=1000, output_tokens=100)
    return text


@vloop.loop("sql", version="v2")
def two_attempts():
    check((False, "no such table: t1"), ask("a"), usd=0.5)
    check(True, ask("b"), usd=0.5)


def provider_with(**options):
    provider, exporter = TracerProvider(shutdown_on_exit=False, **options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    vloop.configure(tracer_provider=provider)
    return exporter


def scrape(registry):
    """Samples by name and label values, less what an OpenTelemetry exporter adds of its own."""
    return {
        (sample.name, *(value for label, value in sorted(sample.labels.items()) if "otel_scope" not in label)): (
            sample.value
        )
        for family in text_string_to_metric_families(generate_latest(registry).decode())
        for sample in family.samples
        if sample.name.startswith("vloop_") and not sample.name.endswith("_created")
    }


@pytest.fixture(params=["meter", "registry"])
def registry(request):
    """What Prometheus would scrape, fed through an OpenTelemetry meter or directly."""
    scraped = CollectorRegistry()
    if request.param == "registry":
        vloop.configure(registry=scraped)
    else:
        reader = PrometheusMetricReader(registry=scraped)
        vloop.configure(meter_provider=MeterProvider([reader], shutdown_on_exit=False))
    return scraped


def test_steps_are_spans_under_the_run_with_conventional_names(seen, tracing):
    with tracing.get_tracer("app").start_as_current_span("request") as request:
        two_attempts()
    generate, rejection, _, _, run, _ = tracing.finished()
    assert [span.name for span in (run, generate, rejection)] == ["loop sql", "generate ask", "verify tests"]
    assert run.parent.span_id == request.get_span_context().span_id
    assert generate.parent.span_id == rejection.parent.span_id == run.context.span_id
    own = {"vloop.loop": "sql", "vloop.run_id": only(seen.runs).id}
    assert dict(run.attributes) == own | {"vloop.version": "v2", "vloop.outcome": "accepted", "vloop.attempt": 2}
    assert dict(generate.attributes) == own | {
        "vloop.attempt": 1,
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 100,
    }
    assert dict(rejection.attributes) == own | {
        "vloop.attempt": 1,
        "vloop.usd": 0.5,
        "gen_ai.evaluation.name": "tests",
        "gen_ai.evaluation.score.label": "rejected",
        "gen_ai.evaluation.explanation": "no such table: t1",
    }
    event = events(seen, "generate")[0]
    assert (int(event["trace_id"], 16), int(event["span_id"], 16)) == generate.context[:2]


def test_other_libraries_spans_nest_inside_a_step(tracing):
    @vloop.generate
    def call():
        trace.get_current_span().set_attribute("app.tenant", "t1")
        tracing.get_tracer("http").start_span("POST").end()

    vloop.loop(call)()
    post, step, _ = tracing.finished()
    assert post.parent.span_id == step.context.span_id
    assert step.attributes["app.tenant"] == "t1"


@pytest.mark.parametrize(
    ("raised", "is_error"), [(ValueError("bad"), False), (KeyboardInterrupt(), False), (OSError("secret"), True)]
)
def test_only_a_crash_is_a_span_error(raised, is_error, tracing):
    with pytest.raises(type(raised)), vloop.run("sql"):
        check(raised, rejects=ValueError)
    for span in tracing.finished():
        assert span.status.is_ok is not is_error
        assert span.attributes.get("error.type") == span.status.description == ("OSError" if is_error else None)


@pytest.mark.parametrize("limits", [SpanLimits(max_span_attribute_length=5), SpanLimits(max_span_attributes=2)])
def test_the_users_span_limits_hold(limits):
    exporter = provider_with(span_limits=limits)
    two_attempts()
    for span in exporter.get_finished_spans():
        assert 0 < len(span.attributes) <= limits.max_span_attributes
        assert all(len(str(each)) <= (limits.max_span_attribute_length or 99) for each in span.attributes.values())


def test_a_patch_that_redacts_span_attributes_sees_ours(tracing, monkeypatch):
    original = Span.set_attributes

    @functools.wraps(original)
    def redacting(span, attributes):
        original(span, dict.fromkeys(attributes, "hidden"))

    monkeypatch.setattr(Span, "set_attributes", redacting)
    two_attempts()
    assert {value for span in tracing.finished() for value in span.attributes.values()} == {"hidden"}


@pytest.mark.parametrize("sampled", [True, False], ids=["1% sampling", "no provider"])
def test_counts_are_exact_whatever_is_sampled(sampled, seen):
    exporter = provider_with(sampler=ParentBased(TraceIdRatioBased(0.01))) if sampled else InMemorySpanExporter()
    for _ in range(200):
        two_attempts()
    assert [(run.outcome, run.attempts, run.input_tokens) for run in seen.runs] == [("accepted", 2, 2000)] * 200
    assert len(exporter.get_finished_spans()) < 200
    assert all(("trace_id" in event) is sampled for event in seen.events)


def test_both_backends_give_the_same_series(registry, contained_faults):
    two_attempts()
    with vloop.run("sql"):
        for _ in range(3):
            check(False, write("same"))
    write("outside")
    vloop.flush(60)
    samples = scrape(registry)
    expected = {
        ("vloop_runs_total", "sql", "accepted"): 1,
        ("vloop_runs_total", "sql", "exhausted"): 1,
        ("vloop_runs_total", "sql", "error"): 0,
        ("vloop_run_attempts_sum", "sql"): 5,
        ("vloop_run_attempts_bucket", "+Inf", "sql"): 2,
        ("vloop_verdicts_total", "sql", "tests", "rejected"): 4,
        ("vloop_verdicts_total", "sql", "tests", "accepted"): 1,
        ("vloop_stuck_runs_total", "sql"): 1,
        ("vloop_tokens_total", "input", "sql", "generate"): 2000,
        ("vloop_tokens_total", "output", "sql", "generate"): 200,
        ("vloop_cost_usd_total", "sql", "generate"): pytest.approx(0.007),
        ("vloop_cost_usd_total", "sql", "verify"): 1,
        ("vloop_phase_duration_seconds_count", "sql", "generate"): 5,
        ("vloop_faults_total", "a step was called outside any run"): 1,
    }
    assert {key: samples.get(key) for key in expected} == expected
    assert all(any(name.startswith(metric.name) for name, *_ in samples) for metric in APPLICATION_METRICS)
    assert sum(name == "vloop_run_attempts_bucket" for name, *_ in samples) == 9
    contained_faults.pop("a step was called outside any run")


def test_labels_are_bounded_and_no_run_is_lost_to_the_bound(registry):
    def series_after(numbers):
        for n in numbers:
            with vloop.run(f"loop {n}") as run:
                run.checked((False, f"reason {n}"), stage=f"stage {n}")
        return scrape(registry)

    before, after = series_after(range(300)), series_after(range(300, 1500))
    assert before.keys() == after.keys()
    assert sum(value for (name, *_), value in after.items() if name == "vloop_runs_total") == 1500


def test_scrapes_during_concurrent_runs_lose_and_repeat_nothing(registry):
    with ThreadPoolExecutor(4) as pool:
        for n, _ in enumerate(pool.map(lambda _: two_attempts(), range(600))):
            if n % 200 == 0:
                scrape(registry)
    samples = scrape(registry)
    assert samples["vloop_runs_total", "sql", "accepted"] == 600
    assert samples["vloop_verdicts_total", "sql", "tests", "rejected"] == 600
    assert samples["vloop_phase_duration_seconds_count", "sql", "verify"] == 1200


def test_configuring_again_keeps_counting_in_the_same_registry():
    registry = CollectorRegistry()
    for _ in range(2):
        vloop.configure(registry=registry)
        two_attempts()
    assert scrape(registry)["vloop_runs_total", "sql", "accepted"] == 2


WORKERS = """
import multiprocessing, prometheus_client, vloop_otel as vloop
vloop.configure(registry=prometheus_client.REGISTRY)
def work(_):
    with vloop.run("sql") as run:
        run.generated("a", usage=vloop.Usage(usd=1))
        run.checked(True)
work(0)
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    pool.map(work, range(9), 1)
"""


@pytest.mark.system
def test_multiprocess_mode_adds_up_ten_processes(tmp_path):
    (folder := tmp_path / "prometheus").mkdir()
    subprocess.run([sys.executable, "-c", WORKERS], env=os.environ | {"PROMETHEUS_MULTIPROC_DIR": folder}, check=True)
    MultiProcessCollector(registry := CollectorRegistry(), str(folder))
    samples = scrape(registry)
    assert samples["vloop_runs_total", "sql", "accepted"] == samples["vloop_cost_usd_total", "sql", "generate"] == 10


GREEN = """
import sys
library, when = sys.argv[1:]
patch = {"gevent": "from gevent import monkey; monkey.patch_all()", "eventlet": "import eventlet as e;e.monkey_patch()"}
if when == "before":
    exec(patch[library])
import vloop_otel as vloop
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
vloop.configure(meter_provider=MeterProvider([reader := InMemoryMetricReader()]))
if when == "after":
    exec(patch[library])
import threading, time
@vloop.generate(usage=vloop.Usage(input_tokens=1_000_000, model="gpt-4o"))
def write():
    time.sleep(0)
def work():
    for _ in range(100):
        vloop.loop(write, name="sql")()
    reader.get_metrics_data()
workers = [threading.Thread(target=work) for _ in range(4)]
[worker.start() for worker in workers], [worker.join() for worker in workers], vloop.flush(120)
found = {each.name: each for each in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics}
names = [name for name in sorted(found) if "cost" in name or name == "vloop.runs"]
print(*(round(sum(point.value for point in found[name].data.data_points)) for name in names))
"""


@pytest.mark.system
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_greenlets_are_counted_and_priced_whenever_the_program_was_patched(library, when):
    result = subprocess.run([sys.executable, "-c", GREEN, library, when], capture_output=True, text=True, timeout=200)
    assert result.stdout == "1000 1000 400\n", result.stderr  # by phase, by model, and runs
    assert "Traceback" not in result.stderr


LATE_PROVIDERS = """
import vloop_otel as vloop
work = vloop.loop(vloop.verify(lambda: True, stage="tests"), name="sql")
work()
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter())]))
work()
"""


def test_global_providers_are_used_even_if_they_come_late_and_no_file_is_made(tmp_path):
    result = subprocess.run([sys.executable, "-c", LATE_PROVIDERS], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    for name in ("loop sql", "verify tests", "vloop.runs", "vloop.phase_duration"):
        assert result.stdout.count(f'"name": "{name}"') == 1
    assert list(tmp_path.iterdir()) == []


def test_otel_sdk_disabled_turns_everything_off_but_the_program(tracing, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    vloop.configure(directory=tmp_path / "off", tracer_provider=tracing, registry=(registry := CollectorRegistry()))
    two_attempts()
    with vloop.run("sql"):
        vloop.current_run().escalate()
    assert write("outside") == "outside"
    assert (tracing.finished(), scrape(registry), (tmp_path / "off").exists()) == ((), {}, False)
