"""How a request fails: as OTLP's status, as the API's JSON, or as the console's page."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from vloop_otel.model.errors import InputError, NotFoundError, StoreError, StoreUnavailableError
from vloop_otel.monitor.server.receiver_wire import refuse, retry_header
from vloop_otel.monitor.store.engine import StoreDamagedError

log = logging.getLogger("vloop_otel")

OTLP_PATHS = ("/v1/logs", "/v1/traces", "/v1/metrics")
STORE_DOWN = "The store cannot be reached. Try again later; `vloop doctor` says why."
EXPECTED = (InputError, StoreError, TimeoutError, RequestValidationError, HTTPException)


class Error(BaseModel):
    error: str = Field(description="The status in words, such as `not_found`.")
    message: str = Field(description="The cause, and what to do.")


def refusal(request: Request, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    path = request.scope["path"]
    if path in OTLP_PATHS:
        response = refuse(request, status, message)
    elif path.startswith("/api/"):
        message = message.encode(errors="backslashreplace").decode()  # it may quote half a surrogate pair
        response = JSONResponse(Error(error=HTTPStatus(status).name.lower(), message=message).model_dump(), status)
    else:
        response = PlainTextResponse(message, status)
    response.headers.update({"X-Content-Type-Options": "nosniff", **retry_header(status), **(headers or {})})
    return response


def explain(request: Request, error: Exception) -> tuple[int, str]:
    """The status and the message for what a route raised."""
    match error:
        case InputError():
            return 404 if isinstance(error, NotFoundError) else 400, str(error)
        case RequestValidationError() if error.body is not None and not isinstance(error.body, dict):
            return 400, "The body must be a JSON object, sent with Content-Type: application/json."
        case RequestValidationError():
            causes = (f"{'.'.join(map(str, e['loc'][1:])) or e['loc'][0]}: {e['msg']}." for e in error.errors()[:5])
            return 400, " ".join(causes)
        case HTTPException(status_code=404 | 405):
            return error.status_code, f"This server has no route {request.method} {request.scope['path']}."
        case HTTPException():
            return error.status_code, error.detail
        case TimeoutError():
            return 503, "The store is too slow to answer now. Try again, or ask for a shorter period."
        case StoreError():  # its own words stay in the log, since a driver's may hold an address or a query
            log.warning("%s cannot be answered: %s", request.scope["path"], error)
            if isinstance(error, StoreDamagedError):
                return 503, "The store is damaged, so its figures would be wrong. Run `vloop rebuild` beside it."
            unreachable = isinstance(error, StoreUnavailableError)
            return 503, STORE_DOWN if unreachable else "The store refused the query. The server's log says why."
    return 500, "This request failed unexpectedly. The server's log has the details."
