"""What all notifiers share: their secrets, and one HTTP request with its meaning."""

import asyncio
import base64
import hashlib
import re
from abc import ABC, abstractmethod
from contextlib import closing, suppress
from functools import cache
from typing import ClassVar, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

import httpx

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.alerts.incident import Incident, Links
from vloop_otel.monitor.settings.notifiers import VARIABLE, NotifierOptions, expand, web_address
from vloop_otel.otlp.retry_after import retry_after

TIMEOUT_S = 10.0  # for a whole request, from the name lookup to the reply
MAX_RETRY_AFTER_S = 3600
_REFUSALS = (400, 413, 422)  # the same request can never succeed
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [ -~]*", re.ASCII)
_trusted = cache(httpx.create_ssl_context)  # loading the certificates costs more than a request


class Reply(NamedTuple):
    status: Literal["sent", "failed", "refused"]
    error: str = ""  # holds no secret
    transient: bool = False  # worth another try within seconds
    retry_after: float = 0.0


class Notifier(ABC):
    repeats: ClassVar[bool] = False  # the service wants to hear of every incident in every round
    batch: ClassVar[int] = 1  # messages in one request. A service that takes several takes a list.
    gap_s: ClassVar[float] = 0  # between two requests
    hold_s: ClassVar[float] = 0  # how long an incident must stay open for the service to notify someone

    def __init__(self, name: str, options: NotifierOptions, links: Links) -> None:
        self.name, self.options, self.links = name, options, links
        self.lease = f"notify-{hashlib.sha256(name.encode()).hexdigest()[:8]}"  # safe as a file name
        self._secrets: set[str] = set()
        try:
            self.url = web_address(self.secret(options.url, "url"))
            httpx.URL(self.url)
        except (ValueError, httpx.InvalidURL):
            raise InputError(f"notifiers.{name}.url must be a URL that begins with http:// or https://.") from None
        parts = urlsplit(self.url)
        login = unquote(f"{parts.username}:{parts.password}")
        self._secrets |= {unquote(parts.password or ""), base64.b64encode(login.encode()).decode(), parts.query}
        self._secrets |= {part for part in parts.path.split("/") if len(part) > 15}
        self.host = parts.netloc.rpartition("@")[2]
        self._headers = {key: self.secret(value, f"headers.{key}").strip() for key, value in options.headers.items()}
        if not all(_HEADER.fullmatch(f"{key}: {value}") for key, value in self._headers.items()):
            raise InputError(f"notifiers.{name}.headers can hold only printable ASCII, with no spaces in a name.")

    @abstractmethod
    def message(self, incident: Incident, now: float) -> object:
        """The JSON that triggers an open incident, or resolves any other."""

    def secret(self, text: str, setting: str) -> str:
        """A setting's value with its variables filled in. It will be kept out of every message."""
        setting = f"notifiers.{self.name}.{setting}"
        self._secrets.update(expand(match[0], setting) for match in VARIABLE.finditer(text))
        self._secrets.add(value := expand(text, setting))
        return value

    @property
    def target(self) -> str:
        """Changes when an address or a secret does."""
        return hashlib.sha256(repr(sorted(self._secrets)).encode()).hexdigest()[:8]

    def post(self, payload: object) -> Reply:
        """One request. Redirects are not followed, since they would carry the secrets elsewhere."""
        try:
            with closing(asyncio.new_event_loop()) as loop:  # asyncio.run would wait for a name lookup that hangs
                response, said = loop.run_until_complete(self._request(payload))
                loop.run_until_complete(loop.shutdown_asyncgens())
        except TimeoutError:
            return Reply("failed", f"{self.host} did not answer within {TIMEOUT_S:g} s")
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ImportError) as error:
            # All but the first come from a certificate file or a proxy that the environment names.
            return Reply("failed", f"{self.host} cannot be reached: {self._safe(str(error))}", transient=True)
        if response.is_success:
            return Reply("sent")
        code = response.status_code
        return Reply(
            "refused" if code in _REFUSALS else "failed",
            f"{self.host} answered {code} {self._safe(said)}".strip(),
            transient=code in (408, 429) or code >= 500,
            retry_after=min(retry_after(response.headers.get("retry-after", "")), MAX_RETRY_AFTER_S),
        )

    async def _request(self, payload: object) -> tuple[httpx.Response, str]:
        """The response and the start of an error's text. httpx's own timeouts begin anew with each byte."""
        deadline, said = asyncio.get_running_loop().time() + TIMEOUT_S, b""
        async with httpx.AsyncClient(timeout=None, verify=_trusted()) as client:
            request = client.build_request("POST", self.url, json=payload, headers=self._headers)
            async with asyncio.timeout_at(deadline):
                response = await client.send(request, stream=True)
            with suppress(TimeoutError, httpx.HTTPError):  # the status is enough
                async with asyncio.timeout_at(deadline):
                    said = b"" if response.is_success else await anext(response.aiter_bytes(), b"")
        return response, said[:4096].decode(errors="replace")

    def _safe(self, text: str) -> str:
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return cut(" ".join("".join(char if char.isprintable() else " " for char in text).split()), 200)


def cut(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, which satisfies a service whether it counts bytes or characters."""
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."
