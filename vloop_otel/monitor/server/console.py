"""The console's routes."""

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse, Response

from vloop_otel.monitor.server.backend import Served
from vloop_otel.monitor.server.errors import answer_error
from vloop_otel.monitor.server.runbooks import runbooks_page
from vloop_otel.monitor.store.selection import parse_selection

router = APIRouter(include_in_schema=False)

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
    "img-src data:; font-src data:; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def error_page(request: Request, error: Exception) -> Response:
    """For whatever fails outside the API and OTLP."""
    return await answer_error(request, error)


@router.get("/")
async def report(backend: Served, loop: str = "", since: str = "") -> Response:
    def render() -> str:
        from vloop_otel.monitor.console import render_page

        now = backend.clock()
        selection = parse_selection(now, loop or None, since or None)
        return render_page(backend.store, selection, now, disabled=backend.settings.alerts.disabled)

    return HTMLResponse(await backend.read(("/", loop, since), render), headers=_PAGE_HEADERS)


@router.get("/runbooks")
async def runbooks() -> Response:
    return HTMLResponse(runbooks_page(), headers=_PAGE_HEADERS)
