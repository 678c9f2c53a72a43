"""Every route of the application, with no token, the sending token and the full one."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from tests.monitor.server.running import served
from tests.support.commands import vloop
from tests.support.paging import pager
from vloop_otel.monitor.server.app import create_app
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings

SENDING = {("POST", path) for path in ("/v1/logs", "/v1/traces", "/v1/metrics", "/api/v1/attempts")}
ELSEWHERE = [
    {"sec-fetch-site": "cross-site"},
    {"sec-fetch-site": "same-site", "origin": "http://localhost:3000"},
    {"origin": "http://127.0.0.1:1"},
    {"origin": "null"},
]


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    monitor = Monitor(Settings(public_url="http://vloop.example:8080/"), pager(), tmp_path_factory.mktemp("site"))
    with monitor.store:
        yield monitor


@pytest.fixture(scope="module")
def routes(monitor):
    """From the application itself, so that a route which is added later is covered."""
    found = {
        (method, re.sub(r"\{.*?\}", "x", route.path))
        for route in iter_route_contexts(create_app(monitor).routes)
        for method in route.methods or ["GET"]
    }
    assert {("GET", "/"), ("GET", "/metrics"), ("GET", "/api/v1/runs/x"), ("POST", "/v1/logs")} < found
    return {(method, path) for method, path in found if path != "/healthz"}


def statuses(client, routes, **options):
    return {route: client.request(*route, json={}, **options).status_code for route in sorted(routes)}


def refused(client, routes, **options):
    return {route: status for route, status in statuses(client, routes, **options).items() if status in (401, 403)}


def test_each_route_with_each_token(monitor, routes):
    with served(monitor, token="full", ingest_token="send") as client:
        assert statuses(client, routes) == dict.fromkeys(routes, 401)
        for credentials in ({"headers": {"authorization": "Bearer send"}}, {"auth": ("", "send")}):
            assert refused(client, routes, **credentials) == dict.fromkeys(routes - SENDING, 403)
        allowed = statuses(client, routes, headers={"authorization": "Bearer full"})
        assert {route: status for route, status in allowed.items() if status in (401, 403) or status >= 500} == {}
        assert client.get("/healthz").status_code == 200
        assert client.head("/runbooks", auth=("", "full")).status_code == 200
        assert client.get("/api/v1/report").json()["error"] == "unauthorized"


@pytest.mark.parametrize("token", [None, "full"])
def test_a_page_of_another_site_changes_nothing(monitor, routes, token):
    changing = {route for route in routes if route[0] not in ("GET", "HEAD")}
    remembered = {"auth": ("", token)} if token else {}
    with served(monitor, token=token) as client:
        for headers in ELSEWHERE:
            assert statuses(client, changing, headers=headers, **remembered) == dict.fromkeys(changing, 403)
        own = str(client.base_url).rstrip("/")
        for headers in ({"sec-fetch-site": "same-origin"}, {"origin": own}, {"origin": "http://vloop.example:8080"}):
            assert refused(client, changing, headers=headers, **remembered) == {}
        link_in_a_chat = client.get("/runbooks", headers=ELSEWHERE[0], **remembered)
        assert link_in_a_chat.status_code == 200


@pytest.mark.parametrize("full", ["", "same"])
def test_the_sending_token_needs_a_different_full_one(tmp_path, full):
    env = {"VLOOP_TOKEN": full, "VLOOP_INGEST_TOKEN": "same"}
    assert "different VLOOP_TOKEN" in vloop(tmp_path, "serve", "--port", "0", code=2, env=env).stderr
