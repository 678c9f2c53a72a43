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
from vloop_otel.monitor.server.backend import LaneName, Served
from vloop_otel.monitor.server.receiver_wire import retry_header

router = APIRouter(include_in_schema=False)

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ASSETS = {"console.css": "text/css", "console.js": "text/javascript"}
# Each takes the visit, and then the parts of its path.
_VIEWS: dict[str, Callable[..., str]] = {
    "/": overview,
    "/loops/{name:text}": lambda visit, name: loop_view(visit, visit.named(name, "loop")),
    "/runs": runs_view,
    "/runs/{run_id:text}": lambda visit, run_id: run_view(visit, visit.named(run_id, "id")),
    "/incidents": incidents_view,
    "/incidents/{key}": incident_view,
}


async def show_view(backend: Served, request: Request) -> Response:
    def draw() -> str:
        links = _links(request, backend.clock())
        visit = Visit(backend.store, backend.settings, links, backend.interval_s, bool(backend.monitor.error))
        return _VIEWS[request.scope["route"].path](visit, **request.path_params)

    lane: LaneName = "slow" if request.query_params.get("view") in ("advice", "compare") else "quick"
    return HTMLResponse(await backend.read(_links(request, 0), draw, lane=lane), headers=_HEADERS)


for _path in _VIEWS:
    router.add_api_route(_path, show_view)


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


def error_page(request: Request, status: int, message: str) -> Response:
    """For whatever fails outside the API and OTLP."""
    again = {"retried": True} if status >= 500 else {}
    page = render("error.html", _links(request, 0), status=status, message=message, **again)
    return HTMLResponse(page.encode(errors="backslashreplace"), status, _HEADERS | retry_header(status))


def _links(request: Request, now: float) -> Links:
    path = quote(request.scope["raw_path"], safe="/%")
    return Links(now, path, tuple(request.query_params.multi_items()))
