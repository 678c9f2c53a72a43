"""The web application of `vloop serve`. No route takes SQL."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from fastapi import FastAPI
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from vloop_otel.model.errors import StoreError
from vloop_otel.model.units import iso
from vloop_otel.monitor.alerts.state import last_evaluated
from vloop_otel.monitor.server import api, console
from vloop_otel.monitor.server.access import Guard, access_needed
from vloop_otel.monitor.server.backend import Backend
from vloop_otel.monitor.server.errors import EXPECTED, STORE_DOWN, explain, refusal
from vloop_otel.monitor.server.metrics import exposition, stored_figures
from vloop_otel.monitor.server.monitor import INTERVAL_S, Monitor

_DISCARDED = ("/v1/traces", "/v1/metrics")


def create_app(
    monitor: Monitor,
    *,
    token: str | None = None,
    ingest_token: str | None = None,
    names: Collection[str] = (),
    interval_s: float = INTERVAL_S,
) -> FastAPI:
    """`names` are the host names, beside localhost, that a server without a token answers to."""
    backend = Backend(monitor, interval_s)
    probes = Route("/metrics", partial(_metrics, backend)), Route("/healthz", partial(_health, backend))
    app = FastAPI(
        title="vloop",
        version="1",
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # these pages load their scripts from another site
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        routes=[*backend.receiver.routes, *probes],
        middleware=[
            Middleware(Guard, token, ingest_token, names, monitor.settings.public_url),
            Middleware(_senders, backend),
            Middleware(_head_as_get),
            Middleware(GZipMiddleware, compresslevel=4),
        ],
        exception_handlers=dict.fromkeys((*EXPECTED, Exception), _failed),
    )
    app.state.backend = backend
    app.include_router(api.router)
    app.include_router(console.router)
    return app


async def _failed(request: Request, error: Exception) -> Response:
    if request.scope["path"].startswith(("/api/", "/v1/")):
        return refusal(request, *explain(request, error), getattr(error, "headers", None))
    return console.error_page(request, *explain(request, error))


def _head_as_get(app: ASGIApp) -> ASGIApp:
    """FastAPI's routes refuse HEAD, which uptime checks send. uvicorn leaves the body out."""
    return lambda scope, *ways: app({**scope, "method": "GET"} if scope.get("method") == "HEAD" else scope, *ways)


def _senders(app: ASGIApp, backend: Backend) -> ASGIApp:
    """Notes when events come in. Those that went into a half-made schema would never be counted."""

    async def gated(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") in _DISCARDED or access_needed(scope.get("method", ""), scope.get("path", "")) != "send":
            await app(scope, receive, send)
        elif backend.monitor.ready:
            with backend.traffic.sending():
                await app(scope, receive, send)
        else:
            backend.receiver.responses[503] += 1
            await refusal(Request(scope), 503, STORE_DOWN)(scope, receive, send)

    return gated


async def _metrics(backend: Backend, _: Request) -> Response:
    """The wait is bounded, here and for /healthz, so that a store that hangs cannot make a probe time out."""
    stored = None
    with suppress(StoreError, TimeoutError):
        stored = await backend.read("/metrics", partial(stored_figures, backend.monitor), 5, "scrape")
    return Response(exposition(backend.monitor, backend.receiver, stored), media_type=CONTENT_TYPE_LATEST)


async def _health(backend: Backend, _: Request) -> Response:
    """Open to all, so it reveals nothing of loops, addresses or errors."""
    try:
        backend.require_store()
        evaluated_at = await backend.heartbeat.get(partial(run_in_threadpool, last_evaluated, backend.store), 4)
    except (StoreError, TimeoutError):
        return JSONResponse({"status": "store unreachable", "evaluated_at": None}, 503)
    stalled = backend.is_stalled(evaluated_at)
    body = {"status": "evaluation stalled" if stalled else "ok", "evaluated_at": evaluated_at and iso(evaluated_at)}
    return JSONResponse(body, 503 if stalled else 200)
