"""Who may talk to the server. A request's method and path say what it needs, so no route can forget to ask."""

import base64
import hmac
import ipaddress
from collections.abc import Collection
from contextlib import suppress
from typing import Literal
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from vloop_otel.monitor.server.errors import OTLP_PATHS, refusal

SENDING = frozenset({*OTLP_PATHS, "/api/v1/attempts"})

# Nobody can register these, so no web page can be served from them.
_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")


def access_needed(method: str, path: str) -> Literal["none", "send", "read", "act"]:
    if method in ("GET", "HEAD"):
        return "none" if path == "/healthz" else "read"
    return "send" if method == "POST" and path in SENDING else "act"


class Guard:
    """With a token, everything but /healthz needs it, and `ingest_token` can only send.

    Without one, a request must be addressed to this machine. That stops a web page from reaching a loopback server by
    pointing its own name at 127.0.0.1. Either way, a page of another site can change nothing.
    """

    def __init__(
        self, app: ASGIApp, token: str | None, ingest_token: str | None, names: Collection[str], public_url: str | None
    ) -> None:
        self._app, self._token, self._ingest_token = app, token, ingest_token
        self._names = {name.lower() for name in (*_LOCAL_NAMES, *names)}
        self._public_host = urlsplit(public_url or "").netloc.lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> Response | None:
        needed, headers = access_needed(request.method, request.scope["path"]), request.headers
        if needed == "none":
            return None
        offered = _offered(headers.get("authorization", ""))
        if _matches(offered, self._ingest_token):
            if needed != "send":
                return refusal(request, 403, "VLOOP_INGEST_TOKEN can only send. This needs the server's VLOOP_TOKEN.")
        elif self._token or self._ingest_token:
            if not _matches(offered, self._token):
                name = "VLOOP_INGEST_TOKEN" if needed == "send" and self._ingest_token else "VLOOP_TOKEN"
                advice = f"Send this server's {name} as a bearer token. In a browser, give it as the password."
                return refusal(request, 401, advice, {"WWW-Authenticate": 'Basic realm="vloop"'})
        elif not self._is_local(headers.get("host", "localhost")):
            advice = "For another name, set VLOOP_TOKEN, or public_url in vloop.toml."
            return refusal(request, 403, f"This server answers to localhost only. {advice}")
        if needed != "read" and self._is_from_another_site(headers):
            advice = "Behind a proxy, set public_url in vloop.toml."
            return refusal(request, 403, f"A page of another site cannot change anything here. {advice}")
        return None

    def _is_local(self, host: str) -> bool:
        try:
            name = (urlsplit(f"//{host}").hostname or "").rstrip(".")
            if name not in self._names and not name.endswith(".localhost"):
                ipaddress.ip_address(name)  # an address cannot be pointed elsewhere
        except ValueError:
            return False
        return True

    def _is_from_another_site(self, headers: Headers) -> bool:
        """A browser adds a remembered password to any page's request, but also says whose page it is."""
        if site := headers.get("sec-fetch-site"):  # sent only over HTTPS and to localhost
            return site not in ("same-origin", "none")
        if (origin := headers.get("origin")) is None:
            return False
        host = origin.lower().partition("://")[2]
        return not host or host not in (headers.get("host", "").lower(), self._public_host)


def _matches(offered: bytes, token: str | None) -> bool:
    return bool(token and hmac.compare_digest(offered, token.encode()))


def _offered(header: str) -> bytes:
    scheme, _, credentials = header.partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[2]
        if scheme.lower() == "bearer":
            return credentials.strip().encode("latin-1")
    return b""
