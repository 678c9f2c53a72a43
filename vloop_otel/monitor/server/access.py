"""Who may talk to the server."""

import base64
import hmac
import ipaddress
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from vloop_otel.monitor.server.receiver_wire import RefusalError, refuse

# Nobody can register these, so no web page can be served from them.
_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")


class Guard:
    """With a token, everything but /healthz needs it. Without one, a request must be addressed to this machine.

    The second rule stops a web page from reaching a loopback server by pointing its own name at 127.0.0.1.
    """

    def __init__(self, app: ASGIApp, token: str | None, names: Collection[str]) -> None:
        self._app, self._token = app, token
        self._names = {name.lower() for name in (*_LOCAL_NAMES, *names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"] != "/healthz"
        answer = self._refusal(Request(scope)) if guarded else None
        await (answer or self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> Response | None:
        if self._token:
            if hmac.compare_digest(_offered(request.headers.get("authorization", "")), self._token.encode()):
                return None
            advice = "Send this server's VLOOP_TOKEN as a bearer token. In a browser, give it as the password."
            response = refuse(request, RefusalError(401, advice))
            response.headers["WWW-Authenticate"] = 'Basic realm="vloop"'
            return response
        if self._is_local(request.headers.get("host", "localhost")):
            return None
        advice = (
            "This server answers to localhost only. For another name, set VLOOP_TOKEN, or public_url in vloop.toml."
        )
        return refuse(request, RefusalError(403, advice))

    def _is_local(self, host: str) -> bool:
        try:
            name = (urlsplit(f"//{host}").hostname or "").rstrip(".")
            if name not in self._names and not name.endswith(".localhost"):
                ipaddress.ip_address(name)  # an address cannot be pointed elsewhere
        except ValueError:
            return False
        return True


def _offered(header: str) -> bytes:
    scheme, _, credentials = header.partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[2]
        if scheme.lower() == "bearer":
            return credentials.strip().encode("latin-1")
    return b""
