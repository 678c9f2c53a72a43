"""Reads a `vloop serve` from a script. Each method returns the JSON of its route under /api/v1.

client = Client("https://vloop.example.com", token=os.environ["VLOOP_TOKEN"])
costliest = client.runs(loop="support", since="24h", sort="cost")["runs"][0]
"""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib import request as urllib
from urllib.parse import quote, urlencode, urlsplit

from vloop_otel.model.errors import InputError

__all__ = ["ApiError", "Client"]

Json = dict[str, Any]

_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}|::1")


class ApiError(InputError):
    """The message names the cause. `status` is HTTP's, or None if no whole answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Filters are the routes' parameters. `where` may be a dict, and `since` and `until` may be datetimes."""

    def __init__(self, url: str, token: str | None = None, *, timeout: float = 120) -> None:
        self.url, self.timeout = _address(url), timeout
        self._headers = {"user-agent": "vloop-otel"}
        if token := (token or "").strip():
            if not (token.isascii() and token.isprintable()):
                raise ValueError("The token cannot be sent in a header. Use printable ASCII characters only.")
            self._headers["authorization"] = f"Bearer {token}"
        self._opener = urllib.OpenerDirector()  # it follows no redirect, so the token goes nowhere else
        if not _LOOPBACK.fullmatch(urlsplit(self.url).hostname or ""):
            self._opener.add_handler(urllib.ProxyHandler())
        for handler in (urllib.UnknownHandler(), urllib.HTTPHandler(), urllib.HTTPSHandler()):
            self._opener.add_handler(handler)

    def report(self, loop: str | None = None, **filters: Any) -> Json:
        """What `vloop report --json` prints."""
        return self.request("GET", "/report", {"loop": loop, **filters})

    def alerts(self, loop: str | None = None, **filters: Any) -> Json:
        """What `vloop check --json` prints, as of the server's latest evaluation."""
        return self.request("GET", "/alerts", {"loop": loop, **filters})

    def runs(self, loop: str | None = None, **filters: Any) -> Json:
        """A page of `runs`. Give its `next` as `cursor` for the one after."""
        return self.request("GET", "/runs", {"loop": loop, **filters})

    def run(self, run_id: str, **filters: Any) -> Json:
        """What `vloop show --json` prints."""
        return self.request("GET", f"/runs/{path_part(run_id)}", filters)

    def request(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        """Any route. `path` follows /api/v1."""
        with self.open(method, path, params, body, {"accept-encoding": "gzip", **(headers or {})}) as response:
            if response.status == 204:
                return {}
            if (answer := _json(response)) is None:
                raise ApiError(f"{self.url} does not answer in JSON, so it is no `vloop serve`.", response.status)
            return answer

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[HTTPResponse]:
        """A successful response, still to be read."""
        query = urlencode(list(_pairs(params or {})), errors="backslashreplace")
        url = f"{self.url}/api/v1{path}{'?' * bool(query)}{query}"
        sent = urllib.Request(url, headers={**self._headers, **(headers or {})}, method=method)
        if body is not None:
            sent.data = json.dumps(body).encode()
            sent.add_header("content-type", "application/json")
        try:
            response = self._opener.open(sent, timeout=self.timeout)
        except (OSError, HTTPException, UnicodeError) as error:
            raise ApiError(f"{self.url} cannot be reached: {getattr(error, 'reason', error)}.") from error
        with response:
            if not 200 <= response.status < 300:
                raise ApiError(self._cause(response), response.status)
            yield response

    def _cause(self, response: HTTPResponse) -> str:
        if 300 <= response.status < 400:
            elsewhere = response.getheader("location", "another address").partition("?")[0]
            return f"{self.url} redirects to {elsewhere}, where the token must not follow. Give the final address."
        if isinstance(message := (_json(response) or {}).get("message"), str):
            return message
        return f"{self.url} answers HTTP {response.status}. Is it a `vloop serve` of this release or a later one?"


def path_part(name: str) -> str:
    return quote(name, safe="", errors="backslashreplace")


def _address(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url := url.strip())
        plain = re.fullmatch(r"[!-~]+", url) and "@" not in parts.netloc and not re.search("[?#]", url)
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    raise ValueError("The server's address is an http or https URL with no password, such as http://localhost:4318.")


def _json(response: HTTPResponse) -> Json | None:
    try:
        data = response.read()
    except (OSError, HTTPException) as error:
        raise ApiError(f"The server's answer broke off: {error}.") from error
    with suppress(ValueError, OSError, EOFError, zlib.error):
        answer = json.loads(gzip.decompress(data) if response.getheader("content-encoding") == "gzip" else data)
        return answer if isinstance(answer, dict) else None
    return None


def _pairs(params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in params.items():
        if isinstance(value, Mapping):
            yield from ((name, f"{key}={_text(each)}") for key, each in value.items())
        elif isinstance(value, Sequence) and not isinstance(value, str):
            yield from ((name, _text(each)) for each in value)
        elif value is not None:
            yield name, _text(value)


def _text(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    return str(value).lower() if isinstance(value, bool) else str(value)
