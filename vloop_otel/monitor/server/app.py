"""The web application of `vloop serve`. No route takes SQL."""

import logging
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache, partial

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from vloop_otel.model.errors import InputError, StoreError, StoreUnavailableError
from vloop_otel.model.units import iso, parse_time
from vloop_otel.monitor.alerts.state import last_evaluated
from vloop_otel.monitor.server.access import Guard
from vloop_otel.monitor.server.metrics import Figures, exposition, stored_figures
from vloop_otel.monitor.server.monitor import INTERVAL_S, Monitor
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.server.receiver_wire import RETRY_AFTER_S, RefusalError, refuse
from vloop_otel.monitor.server.recent import Recent
from vloop_otel.monitor.server.runbooks import runbooks_page
from vloop_otel.monitor.store.engine import StoreDamagedError
from vloop_otel.monitor.store.selection import Selection

log = logging.getLogger("vloop_otel")

_STORE_DOWN = "The store cannot be reached. Try again later; `vloop doctor` says why."
_STALLED_S = 600  # beyond the interval, before /healthz calls evaluation stalled
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
    "img-src data:; font-src data:; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(
    monitor: Monitor, *, token: str | None = None, names: Collection[str] = (), interval_s: float = INTERVAL_S
) -> Starlette:
    """`names` are the host names, beside localhost, that a server without a token answers to."""
    receiver = Receiver(monitor.store, monitor.clock)
    views = _Views(monitor, receiver, interval_s)
    return Starlette(
        routes=[
            *receiver.routes,
            Route("/metrics", views.metrics),
            Route("/healthz", views.health),
            Route("/", views.report),
            Route("/runbooks", lambda _: HTMLResponse(runbooks_page(), headers=_PAGE_HEADERS)),
        ],
        middleware=[Middleware(Guard, token, names), Middleware(_until_ready, monitor, receiver)],
    )


def _until_ready(app: ASGIApp, monitor: Monitor, receiver: Receiver) -> ASGIApp:
    """Events that went into a half-made schema would never be counted."""

    async def gated(scope: Scope, receive: Receive, send: Send) -> None:
        if monitor.ready or scope.get("path") != "/v1/logs":
            await app(scope, receive, send)
        else:
            receiver.responses[503] += 1
            await refuse(Request(scope), RefusalError(503, _STORE_DOWN))(scope, receive, send)

    return gated


class _Views:
    """Each wait is bounded, so that a store that hangs cannot make a scrape or a probe time out."""

    def __init__(self, monitor: Monitor, receiver: Receiver, interval_s: float) -> None:
        self._monitor, self._receiver = monitor, receiver
        self._started_at, self._stalled_s = monitor.clock(), interval_s + _STALLED_S
        self._counted = Recent(monitor.catch_up, shortest_s=0, longest_s=15)
        self._figures = Recent(self._read_figures, shortest_s=0, longest_s=15)
        self._heartbeat = Recent(self._read_heartbeat, shortest_s=0, longest_s=1)
        self._pages = lru_cache(8)(lambda loop, since: Recent(partial(self._render, loop, since), 5, 30))

    async def metrics(self, _: Request) -> Response:
        await self._count()
        stored = None
        with suppress(StoreError, TimeoutError):
            stored = await self._figures.get(timeout_s=5, version=self._monitor.updates)
        return Response(exposition(self._monitor, self._receiver, stored), media_type=CONTENT_TYPE_LATEST)

    async def health(self, _: Request) -> Response:
        """Open to all, so it reveals nothing of loops, addresses or errors."""
        try:
            evaluated_at = await self._heartbeat.get(timeout_s=4)
        except (StoreError, TimeoutError):
            return JSONResponse({"status": "store unreachable", "evaluated_at": None}, 503)
        stalled = self._monitor.clock() > max(evaluated_at or 0, self._started_at) + self._stalled_s
        body = {"status": "evaluation stalled" if stalled else "ok", "evaluated_at": evaluated_at and iso(evaluated_at)}
        return JSONResponse(body, 503 if stalled else 200)

    async def report(self, request: Request) -> Response:
        loop, since = (request.query_params.get(name) or None for name in ("loop", "since"))
        await self._count()
        try:
            return HTMLResponse(await self._pages(loop, since).get(timeout_s=60), headers=_PAGE_HEADERS)
        except InputError as error:
            return PlainTextResponse(str(error), 400, _PAGE_HEADERS)
        except (StoreError, TimeoutError) as error:
            log.warning("The report cannot be shown: %s", str(error) or "the store is too slow.")
            return PlainTextResponse(_STORE_DOWN, 503, {"Retry-After": str(RETRY_AFTER_S)})

    async def _count(self) -> None:
        if self._monitor.ready:
            with suppress(StoreError, TimeoutError):  # what is already counted is still worth showing
                await self._counted.get(timeout_s=3, version=self._receiver.counts["stored"])

    def _read_figures(self) -> Figures:
        self._require_store()
        return stored_figures(self._monitor)

    def _read_heartbeat(self) -> float | None:
        self._require_store()
        return last_evaluated(self._monitor.store)

    def _render(self, loop: str | None, since: str | None) -> str:
        from vloop_otel.monitor.console import render_page

        self._require_store()
        now = self._monitor.clock()
        return render_page(
            self._monitor.store,
            Selection(loop, parse_time(since, now)),
            now,
            disabled=self._monitor.settings.alerts.disabled,
        )

    def _require_store(self) -> None:
        if not self._monitor.ready:
            raise StoreUnavailableError("it has not been reached since this server started.")
        if isinstance(self._monitor.error, StoreDamagedError):  # its figures would be wrong
            raise StoreDamagedError(str(self._monitor.error))
