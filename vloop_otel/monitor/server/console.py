"""The console's routes."""

from collections.abc import Callable
from urllib.parse import quote

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse, Response

from vloop_otel.model.errors import NotFoundError
from vloop_otel.monitor.console.links import Links
from vloop_otel.monitor.console.templating import asset, render
from vloop_otel.monitor.console.views.incidents import incident_view, incidents_view
from vloop_otel.monitor.console.views.loop import loop_view
from vloop_otel.monitor.console.views.overview import overview
from vloop_otel.monitor.console.views.runs import run_view, runs_view
from vloop_otel.monitor.console.visit import Visit
from vloop_otel.monitor.deploy.runbooks import KINDS
from vloop_otel.monitor.server.api import parameters  # noqa: F401 (it defines the converter `text`)
from vloop_otel.monitor.server.backend import Backend, LaneName, Served
from vloop_otel.monitor.server.errors import explain
from vloop_otel.monitor.server.receiver_wire import RETRY_AFTER_S

router = APIRouter(include_in_schema=False)

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ASSETS = {"console.css": "text/css", "console.js": "text/javascript"}


async def error_page(request: Request, error: Exception) -> Response:
    """For whatever fails outside the API and OTLP."""
    status, message = explain(request, error)
    again = {"retried": True} if status >= 500 else {}
    page = render("error.html", _links(request, 0), status=status, message=message, **again)
    headers = _HEADERS | ({"Retry-After": str(RETRY_AFTER_S)} if status == 503 else {})
    return HTMLResponse(page.encode(errors="backslashreplace"), status, headers)


@router.get("/")
async def show_overview(backend: Served, request: Request) -> Response:
    return await _show(backend, request, overview)


@router.get("/loops/{name:text}")
async def show_loop(backend: Served, request: Request, name: str) -> Response:
    return await _show(backend, request, lambda visit: loop_view(visit, visit.named(name, "loop")))


@router.get("/runs")
async def show_runs(backend: Served, request: Request) -> Response:
    return await _show(backend, request, runs_view)


@router.get("/runs/{run_id:text}")
async def show_run(backend: Served, request: Request, run_id: str) -> Response:
    return await _show(backend, request, lambda visit: run_view(visit, visit.named(run_id, "id")))


@router.get("/incidents")
async def show_incidents(backend: Served, request: Request) -> Response:
    return await _show(backend, request, incidents_view)


@router.get("/incidents/{key}")
async def show_incident(backend: Served, request: Request, key: str) -> Response:
    return await _show(backend, request, lambda visit: incident_view(visit, key))


@router.get("/runbooks")
async def show_runbooks(request: Request) -> Response:
    """It needs no store, since it says what to do when that is down."""
    return HTMLResponse(render("runbooks.html", _links(request, 0), kinds=KINDS), headers=_HEADERS)


@router.get("/assets/{name}")
async def show_asset(name: str) -> Response:
    if name not in _ASSETS:
        raise NotFoundError(f"The console has no asset {name!r}.")
    kept = {"Cache-Control": "private, max-age=31536000, immutable"}  # pages ask for it by its digest
    return Response(asset(name), media_type=_ASSETS[name], headers=_HEADERS | kept)


async def _show(backend: Backend, request: Request, view: Callable[[Visit], str]) -> Response:
    def draw() -> str:
        links = _links(request, backend.clock())
        return view(Visit(backend.store, backend.settings, links, backend.interval_s, bool(backend.monitor.error)))

    lane: LaneName = "slow" if request.query_params.get("view") in ("advice", "compare") else "quick"
    return HTMLResponse(await backend.read(_links(request, 0), draw, lane=lane), headers=_HEADERS)


def _links(request: Request, now: float) -> Links:
    path = quote(request.scope["raw_path"], safe="/%")
    return Links(now, path, tuple(request.query_params.multi_items()))
