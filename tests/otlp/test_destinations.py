"""The standard exporter variables, TLS and gRPC."""

import ssl
import subprocess
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from tests.support.delivery import check, finish, ids, lost, numbered
from tests.support.needs import program
from tests.support.otlp import Backend, events_in
from vloop_otel.otlp.destination import destination, endpoint_from_environment
from vloop_otel.otlp.retry_after import retry_after

OTLP = "OTEL_EXPORTER_OTLP_"


@pytest.fixture
def environment(monkeypatch):
    def apply(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name if name.startswith(("VLOOP_", "OTEL_")) else OTLP + name, str(value))

    return apply


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """One self-signed certificate, for the server and the client alike."""
    folder = tmp_path_factory.mktemp("tls")
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout key -out cert -subj /CN=test"
    command = [program("openssl"), *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {"CERTIFICATE": folder / "cert", "CLIENT_CERTIFICATE": folder / "cert", "CLIENT_KEY": folder / "key"}


@contextmanager
def grpc_backend(credentials=None, options=()):
    seen = SimpleNamespace(events=[], calls=[], script=deque())

    def export(body, context):
        seen.calls.append((time.monotonic(), dict(context.invocation_metadata())))
        if seen.script:
            code, trailers = seen.script.popleft()
            context.set_trailing_metadata(trailers)
            context.abort(code, "scripted")
        seen.events += events_in(body)
        return b""

    service = "opentelemetry.proto.collector.logs.v1.LogsService"
    handler = grpc.method_handlers_generic_handler(service, {"Export": grpc.unary_unary_rpc_method_handler(export)})
    with ThreadPoolExecutor(2) as threads:
        server = grpc.server(threads, [handler], options=options)
        address = "127.0.0.1:0"
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        seen.url = f"{'https' if credentials else 'http'}://127.0.0.1:{port}"
        server.start()
        try:
            yield seen
        finally:
            server.stop(None).wait()


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({"VLOOP_ENDPOINT": "http://a:4318/", "LOGS_ENDPOINT": "http://b"}, "http://a:4318/v1/logs"),
        ({"VLOOP_ENDPOINT": "https://a/otlp/v1/logs"}, "https://a/otlp/v1/logs"),
        ({"LOGS_ENDPOINT": "http://b/custom?x=1", "ENDPOINT": "http://c"}, "http://b/custom?x=1"),
        ({"ENDPOINT": "http://[::1]:4318/otlp"}, "http://[::1]:4318/otlp/v1/logs"),
        ({"ENDPOINT": "http://c:4317"}, "c:4317"),
        ({"ENDPOINT": "http://c:4317", "PROTOCOL": "grpc", "LOGS_PROTOCOL": "http/protobuf"}, "http://c:4317/v1/logs"),
        ({"ENDPOINT": "https://c", "PROTOCOL": "grpc"}, "c:443"),
        ({"ENDPOINT": "http://c", "OTEL_LOGS_EXPORTER": "none"}, None),
        ({"VLOOP_ENDPOINT": " "}, None),
    ],
)
def test_the_most_specific_endpoint_wins(environment, variables, url):
    environment(variables)
    assert (endpoint_from_environment() and destination().url) == url


@pytest.mark.parametrize(
    ("endpoint", "variables", "named"),
    [
        ("localhost:4318", {}, "http://"),
        ("ftp://user:secret@a", {}, "not an http or https URL"),
        ("http://user:secret@a:port", {}, "not an http or https URL"),
        ("http://a", {"HEADERS": "a=b,secret"}, "Entry 2 of OTEL_EXPORTER_OTLP_HEADERS"),
        ("http://a", {"LOGS_HEADERS": "a=secret%0d%0ab:c"}, "Entry 1 of OTEL_EXPORTER_OTLP_LOGS_HEADERS"),
        ("http://a", {"VLOOP_TOKEN": "secret\nmore"}, "VLOOP_TOKEN"),
        ("http://a", {"COMPRESSION": "brotli"}, "gzip, deflate, none"),
        ("http://a", {"PROTOCOL": "udp"}, "OTEL_EXPORTER_OTLP_PROTOCOL"),
        ("http://a", {"TIMEOUT": "soon"}, "milliseconds"),
        ("https://a", {"CERTIFICATE": "absent.pem"}, "not a readable file"),
    ],
)
def test_a_bad_setting_is_named_and_its_secret_is_not(environment, endpoint, variables, named):
    environment(variables)
    with pytest.raises(ValueError, match=named) as raised:
        destination(endpoint)
    assert "secret" not in str(raised.value)


OURS, VENDOR = "https://ours:4318", "https://vendor"
KEY, TOKEN = {"authorization": "key"}, {"authorization": "Bearer t"}


@pytest.mark.parametrize(
    ("given", "variables", "headers"),
    [
        (None, {"VLOOP_ENDPOINT": OURS, "ENDPOINT": VENDOR}, {}),
        (None, {"VLOOP_ENDPOINT": OURS, "ENDPOINT": VENDOR, "LOGS_HEADERS": "a=b", "VLOOP_TOKEN": "t"}, TOKEN),
        (None, {"VLOOP_ENDPOINT": OURS, "LOGS_ENDPOINT": VENDOR, "LOGS_HEADERS": "a=b"}, {}),
        (None, {"VLOOP_ENDPOINT": OURS, "TRACES_ENDPOINT": VENDOR}, {}),
        (None, {"VLOOP_ENDPOINT": OURS, "METRICS_ENDPOINT": VENDOR, "LOGS_HEADERS": "a=b"}, {"a": "b"}),
        (None, {"VLOOP_ENDPOINT": OURS, "ENDPOINT": VENDOR, "LOGS_ENDPOINT": OURS}, {}),
        (None, {"VLOOP_ENDPOINT": OURS, "ENDPOINT": VENDOR, "OTEL_LOGS_EXPORTER": "none"}, {}),
        (None, {"VLOOP_ENDPOINT": OURS, "ENDPOINT": "https://ours:4317"}, {}),
        (None, {"VLOOP_ENDPOINT": OURS, "ENDPOINT": "http://ours:4318"}, {}),
        (None, {"VLOOP_ENDPOINT": OURS, "ENDPOINT": "no address"}, {}),
        (None, {"VLOOP_ENDPOINT": OURS}, KEY),
        (None, {"VLOOP_ENDPOINT": OURS, "VLOOP_TOKEN": "t"}, TOKEN),
        (None, {"VLOOP_ENDPOINT": "https://VENDOR:443/vloop", "ENDPOINT": VENDOR}, KEY),
        (None, {"ENDPOINT": VENDOR, "VLOOP_TOKEN": "t"}, KEY),
        (None, {"ENDPOINT": OURS, "HEADERS": "", "VLOOP_TOKEN": "t"}, TOKEN),
        (None, {"LOGS_ENDPOINT": VENDOR, "LOGS_HEADERS": "a=b", "VLOOP_TOKEN": "t"}, {"a": "b"}),
        (OURS, {"ENDPOINT": VENDOR}, {}),
        (OURS, {"ENDPOINT": VENDOR, "VLOOP_TOKEN": "t"}, TOKEN),
        (OURS, {"ENDPOINT": OURS, "HEADERS": "", "VLOOP_TOKEN": "t"}, TOKEN),
        (VENDOR, {"ENDPOINT": VENDOR, "VLOOP_TOKEN": "t"}, KEY),
        (VENDOR, {"VLOOP_ENDPOINT": OURS, "HEADERS": "", "VLOOP_TOKEN": "t"}, {}),
    ],
)
def test_a_credential_goes_only_to_the_address_that_it_was_set_for(environment, given, variables, headers):
    environment({"HEADERS": "authorization=key"} | variables)
    assert destination(given or None).headers == headers


def test_a_vendors_protocol_and_certificates_are_not_used_on_our_endpoint(environment, pem):
    environment({"ENDPOINT": VENDOR, "PROTOCOL": "grpc", "COMPRESSION": "zstd", **pem})
    ours = destination(OURS)
    assert (ours.grpc, ours.compression, ours.client_certificate, ours.client_key) == (False, "none", None, None)


def test_neither_a_redirect_nor_a_journal_carries_a_credential_elsewhere(
    open_delivery, backend, directory, monkeypatch, contained_faults
):
    with Backend() as first:
        first.respond = lambda post: (307, {"location": backend.url})
        monkeypatch.setenv("VLOOP_TOKEN", "secret")
        earlier = open_delivery(first.url)
        earlier.record(check(1))
        earlier.close()
    assert (first.posts[0].headers["authorization"], backend.posts) == ("Bearer secret", [])
    assert not any(b"secret" in path.read_bytes() for path in (directory / "journal").iterdir())
    monkeypatch.setenv("VLOOP_ENDPOINT", first.url)
    assert open_delivery(backend.url).flush(30)
    assert (ids(backend.events), backend.posts[0].headers["authorization"]) == (["e1"], None)
    assert contained_faults.pop("the backend does not take events")
    contained_faults.pop("the backend cannot be reached", None)


@pytest.mark.parametrize("zone", ["UTC", "AAA+8", "BBB-9"])
@pytest.mark.parametrize("form", ["%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"])
def test_a_date_in_retry_after_is_gmt_in_each_form_and_local_zone(monkeypatch, zone, form):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        wait = retry_after(time.strftime(form, time.gmtime(time.time() + 120)))
    time.tzset()
    assert 60 < wait <= 120


def test_resource_attributes_are_decoded(environment):
    environment({"OTEL_RESOURCE_ATTRIBUTES": "service.name=my%20shop, team=a%2Cb%3Dc+d,odd=\udcff"})
    assert destination(OURS).resource == {"service.name": "my shop", "team": "a,b=c+d", "odd": "?"}


@pytest.mark.parametrize(("value", "seconds"), [("", 10), ("2500", 2.5), ("5", 5)])
def test_a_timeout_is_read_in_the_unit_that_makes_sense(environment, value, seconds):
    environment({"TIMEOUT": value})
    assert destination("http://a").timeout == seconds


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_headers_the_token_and_compression_are_used(open_delivery, backend, environment, compression):
    environment({"HEADERS": "X-Team=a%2Cb, x-key=c=d", "COMPRESSION": compression, "VLOOP_TOKEN": "t0ken"})
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(30)
    sent = [backend.posts[0].headers[name] for name in ("x-team", "x-key", "authorization", "content-encoding")]
    assert sent == ["a,b", "c=d", "Bearer t0ken", compression]
    assert ids(backend.events) == ["e1"]


def test_the_token_that_can_only_send_is_preferred(open_delivery, backend, environment):
    environment({"VLOOP_TOKEN": "full", "VLOOP_INGEST_TOKEN": "send"})
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(30)
    assert backend.posts[0].headers["authorization"] == "Bearer send"


def test_a_password_in_the_endpoint_is_sent_and_never_logged(open_delivery, backend, contained_faults, caplog):
    backend.script.append(503)
    delivery = open_delivery(backend.url.replace("//", "//user:secret@") + "?key=secret")
    delivery.record(check(1))
    assert delivery.flush(30)
    assert backend.posts[0].headers["authorization"] == "Basic dXNlcjpzZWNyZXQ="
    assert backend.url in caplog.text
    assert "secret" not in caplog.text
    assert contained_faults.pop("the backend asks to wait")


def test_a_proxy_is_not_used_for_loopback(open_delivery, backend, dead_url, monkeypatch):
    monkeypatch.setenv("http_proxy", dead_url)
    monkeypatch.setenv("no_proxy", "")
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(30)


def test_https_checks_the_server_and_presents_the_client_certificate(
    open_delivery, environment, pem, contained_faults, caplog
):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem["CERTIFICATE"])
    context.load_cert_chain(pem["CERTIFICATE"], pem["CLIENT_KEY"])
    context.verify_mode = ssl.CERT_REQUIRED
    with Backend(context) as backend:
        distrustful = open_delivery(backend.url)
        distrustful.record(check(1))
        distrustful.close()
        assert "CERTIFICATE_VERIFY_FAILED" in caplog.text
        environment(pem)
        assert open_delivery(backend.url).flush(30)
    assert ids(backend.events) == ["e1"]
    assert contained_faults.pop("the backend cannot be reached")


def test_grpc_uses_headers_compression_and_mutual_tls(open_delivery, environment, pem):
    environment({**pem, "PROTOCOL": "grpc", "HEADERS": "X-Team=a", "COMPRESSION": "gzip"})
    certificate = pem["CERTIFICATE"].read_bytes()
    credentials = grpc.ssl_server_credentials([(pem["CLIENT_KEY"].read_bytes(), certificate)], certificate, True)
    with grpc_backend(credentials) as backend:
        delivery = open_delivery(backend.url)
        delivery.record(check(1))
        assert delivery.flush(30)
    assert backend.events == [check(1, service="shop")]
    assert backend.calls[0][1]["x-team"] == "a"


def test_grpc_retries_waits_splits_and_sets_aside_as_http_does(open_delivery, environment, contained_faults):
    environment({"PROTOCOL": "grpc"})
    throttled = Status()
    throttled.details.add().Pack(RetryInfo(retry_delay={"nanos": 600_000_000}))
    with grpc_backend(options=[("grpc.max_receive_message_length", 3000)]) as backend:
        backend.script += [
            (grpc.StatusCode.UNAVAILABLE, ()),
            (grpc.StatusCode.RESOURCE_EXHAUSTED, [("grpc-status-details-bin", throttled.SerializeToString())]),
            (grpc.StatusCode.INVALID_ARGUMENT, ()),
        ]
        delivery = open_delivery(backend.url)
        delivery.record(check(0))
        assert not delivery.flush(30)
        for number in range(1, 40):
            delivery.record(check(number))
        assert delivery.flush(30)
    assert backend.calls[2][0] - backend.calls[1][0] >= 0.6
    assert (ids(backend.events), lost(backend.events)) == (numbered(1, 40), {"refused": 1})
    for cause in "cannot be reached", "asks to wait", "refused a batch":
        assert contained_faults.pop(f"the backend {cause}") == 1


@pytest.mark.system
def test_a_child_forked_between_or_during_grpc_calls_is_shipped(directory):
    source = """
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        delivery = open_delivery()
        for number in range(0, 200, 2):  # one fork in a few dozen meets gRPC at a bad moment
            delivery.record(check(number))
            flushing = threading.Thread(target=delivery.flush, args=(30,))
            flushing.start()
            flushing.join(number / 25_000 if number else 30)
            if not (child := os.fork()):
                delivery.record(check(number + 1))
                os._exit(0 if delivery.flush(30) else 1)
            while not (ended := os.waitpid(child, os.WNOHANG))[0]:
                delivery.flush(30)
                time.sleep(0.01)
            assert ended[1] == 0
    """
    with grpc_backend() as backend:
        finish(directory, source, backend.url, OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    assert set(ids(backend.events)) == set(numbered(200))


@pytest.mark.system
def test_a_fork_cancels_a_hung_grpc_call_which_could_crash_the_child(directory):
    source = """
        import socket, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with socket.create_server(("127.0.0.1", 0)) as mute:
            address = f"http://127.0.0.1:{mute.getsockname()[1]}"
            delivery = Delivery(Path(os.environ["FOLDER"]), endpoint=address, service="shop", max_bytes=2**20)
            delivery.record(check(1))
            with mute.accept()[0]:
                if not (child := os.fork()):
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
    """
    _, err = finish(directory, source, OTEL_EXPORTER_OTLP_PROTOCOL="grpc", FOLDER=str(directory))
    assert "fork()" not in err  # gRPC says so when it has to skip its handlers
    assert "cannot be reached" in err


def test_grpc_can_be_loaded_as_the_program_exits(directory):
    with grpc_backend() as backend:
        _, err = finish(directory, "open_delivery().record(check(1))", backend.url, OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    assert (ids(backend.events), err) == (["e1"], "")


@pytest.mark.system
@pytest.mark.parametrize("library", ["gevent.monkey; gevent.monkey.patch_all()", "eventlet; eventlet.monkey_patch()"])
@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_tls_works_before_and_after_greenlets_are_patched_in(directory, environment, pem, library, protocol):
    source = f"""
        delivery = open_delivery()
        delivery.record(check(0))
        assert delivery.flush(60)
        import {library}
        delivery.record(check(1))
        assert delivery.flush(60)
    """
    environment({"CERTIFICATE": pem["CERTIFICATE"], "PROTOCOL": protocol})
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem["CERTIFICATE"], pem["CLIENT_KEY"])
    credentials = grpc.ssl_server_credentials([(pem["CLIENT_KEY"].read_bytes(), pem["CERTIFICATE"].read_bytes())])
    with grpc_backend(credentials) if protocol == "grpc" else Backend(context) as backend:
        _, err = finish(directory, source, backend.url)
    assert (ids(backend.events), "Traceback" in err) == (numbered(2), False), err
