"""Where and how events are shipped, from an endpoint and OpenTelemetry's exporter variables.

The SDK reads most of these in private code. Its public header parser logs a malformed entry, secret and all.
"""

import base64
import hashlib
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Final
from urllib.parse import SplitResult, unquote, urlsplit

from vloop_otel.model.interrupts import suppress

if TYPE_CHECKING:
    from ssl import SSLContext

_OTLP: Final = "OTEL_EXPORTER_OTLP_"
_LOGS_PATH: Final = "/v1/logs"
_GRPC_PORT: Final = 4317
_HEADER_NAME: Final = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True)
class Destination:
    url: str = field(repr=False)  # for gRPC, host:port
    shown: str  # without credentials or query, for messages
    grpc: bool
    tls: bool
    headers: dict[str, str] = field(repr=False)
    compression: str  # "gzip", "deflate" or "none"
    timeout: float  # seconds
    certificate: Path | None
    client_certificate: Path | None
    client_key: Path | None
    resource: dict[str, str]

    @property
    def tag(self) -> str:
        """Equal for processes that may ship each other's events."""
        return hashlib.sha256(repr((self.url, sorted(self.headers.items()))).encode()).hexdigest()[:8]

    def ssl_context(self) -> "SSLContext":
        import ssl

        context = ssl.create_default_context(cafile=self.certificate)
        if self.client_certificate:
            context.load_cert_chain(self.client_certificate, self.client_key, password="")
        return context


def endpoint_from_environment() -> str | None:
    standard = _variable("OTEL_LOGS_EXPORTER").lower() != "none" and _logs_endpoint()
    return _variable("VLOOP_ENDPOINT") or standard or None


def resource_from_environment() -> dict[str, str]:
    """OTEL_RESOURCE_ATTRIBUTES, decoded."""
    if not _variable("OTEL_RESOURCE_ATTRIBUTES"):
        return {}  # and the SDK need not be loaded
    from opentelemetry.sdk.resources import OTELResourceDetector

    return {_utf8(key): _utf8(str(value)) for key, value in OTELResourceDetector().detect().attributes.items()}


def destination(endpoint: str | None = None) -> Destination:
    """By default that of the environment. Raises ValueError with the setting to fix, never with a secret.

    A credential goes only to the address that it was set for.
    """
    standard = endpoint is None and not _variable("VLOOP_ENDPOINT")
    endpoint = (endpoint or endpoint_from_environment() or "").strip()
    parts = _split(endpoint)
    settings = _Settings([f"{_OTLP}LOGS_", _OTLP] if standard else _prefixes_for(endpoint))
    protocol = settings.choice("PROTOCOL", "http/protobuf", "http/json", "grpc")
    grpc = protocol == "grpc" if protocol else parts.port == _GRPC_PORT
    if not (parts.scheme or grpc):
        raise ValueError("The endpoint must begin with http:// or https://, as in http://localhost:4318.")
    host = parts.netloc.rpartition("@")[2]
    tls = parts.scheme == "https" if parts.scheme else settings.get("INSECURE")[1].lower() != "true"
    if grpc:
        url = shown = host if parts.port else f"{host}:{443 if tls else _GRPC_PORT}"
    else:
        path = parts.path
        if endpoint != _variable(f"{_OTLP}LOGS_ENDPOINT"):
            path = path.rstrip("/").removesuffix(_LOGS_PATH) + _LOGS_PATH
        shown = f"{parts.scheme}://{host}{path or '/'}"
        url = f"{shown}?{parts.query}" if parts.query else shown
    headers = settings.headers()
    # An OpenTelemetry endpoint with headers of its own is a vendor's. One without may well be our server.
    if not (standard and headers) and (token := _token_for(endpoint, "authorization" in headers)):
        headers["authorization"] = f"Bearer {token}"
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return Destination(
        url=url,
        shown=shown,
        grpc=grpc,
        tls=tls,
        headers=headers,
        compression=settings.choice("COMPRESSION", "gzip", "deflate", "none") or "none",
        timeout=settings.timeout(),
        certificate=settings.file("CERTIFICATE"),
        client_certificate=settings.file("CLIENT_CERTIFICATE"),
        client_key=settings.file("CLIENT_KEY"),
        resource=resource_from_environment(),
    )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _utf8(text: str) -> str:
    return text.encode(errors="replace").decode()


def _logs_endpoint() -> str:
    return _variable(f"{_OTLP}LOGS_ENDPOINT") or _variable(f"{_OTLP}ENDPOINT")


def _split(endpoint: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        plain = re.fullmatch(r"[!-~]+", endpoint)
        if plain and parts.scheme in ("http", "https", "") and parts.hostname and parts.port != 0:
            return parts
    raise ValueError("The endpoint is not an http or https URL. Give one such as http://localhost:4318.")


def _origin(endpoint: str) -> tuple[str, str | None, int] | None:
    with suppress(ValueError):
        parts = _split(endpoint)
        insecure = _Settings([f"{_OTLP}LOGS_", _OTLP]).get("INSECURE")[1].lower() == "true"
        scheme = parts.scheme or ("http" if insecure else "https")
        return scheme, parts.hostname, parts.port or (443 if scheme == "https" else 80)
    return None


def _is_only(endpoint: str, *others: str) -> bool:
    """Whether each of `others` is unset or has the origin of `endpoint`."""
    return all(_origin(other) == _origin(endpoint) for other in others if other)


def _prefixes_for(endpoint: str) -> list[str]:
    """Which of OpenTelemetry's variables were not set for another address."""
    general = _variable(f"{_OTLP}ENDPOINT")
    by_signal = [_variable(f"{_OTLP}{signal}_ENDPOINT") for signal in ("LOGS", "TRACES", "METRICS")]
    set_for = {f"{_OTLP}LOGS_": [_logs_endpoint()], _OTLP: [general] if general else by_signal}
    return [prefix for prefix, addresses in set_for.items() if _is_only(endpoint, *addresses)]


def _token_for(endpoint: str, has_authorization: bool) -> str:
    """Our token is for VLOOP_ENDPOINT. Without that it is for the endpoint in use, unless that is a vendor's own."""
    ours = _variable("VLOOP_ENDPOINT")
    if not _is_only(endpoint, ours) or (not ours and has_authorization and _logs_endpoint()):
        return ""
    name = "VLOOP_INGEST_TOKEN" if _variable("VLOOP_INGEST_TOKEN") else "VLOOP_TOKEN"
    token = _variable(name)
    if not (token.isascii() and token.isprintable()):
        raise ValueError(f"{name} cannot be sent in a header. Use printable ASCII characters only.")
    return token


@dataclass(frozen=True)
class _Settings:
    """The exporter variables under these prefixes, of which the first wins."""

    prefixes: list[str]

    def get(self, suffix: str) -> tuple[str, str]:
        """The name and the value."""
        names = [prefix + suffix for prefix in self.prefixes]
        return next(((name, value) for name in names if (value := _variable(name))), ("", ""))

    def choice(self, suffix: str, *choices: str) -> str:
        name, value = self.get(suffix)
        if value and value.lower() not in choices:
            raise ValueError(f"{name} is {value!r}. Set it to one of {', '.join(choices)}.")
        return value.lower()

    def timeout(self) -> float:
        name, value = self.get("TIMEOUT")
        with suppress(ValueError):
            if 0 <= (number := float(value or 0)) < math.inf:
                # The specification says milliseconds and Python's SDK reads seconds. Nobody means under 100 ms.
                return min((number if number < 100 else number / 1000) or 10.0, 100.0)
        raise ValueError(f"{name} is {value!r}. Set it to a number of milliseconds.")

    def file(self, suffix: str) -> Path | None:
        name, value = self.get(suffix)
        if value and not (os.access(value, os.R_OK) and Path(value).is_file()):
            raise ValueError(f"{name} names {value!r}, which is not a readable file. Point it at a PEM file.")
        return Path(value).absolute() if value else None

    def headers(self) -> dict[str, str]:
        headers = {}
        name, pairs = self.get("HEADERS")
        for place, pair in enumerate(filter(str.strip, pairs.split(",")), 1):
            key, equals, value = (unquote(part).strip() for part in pair.partition("="))
            if not (equals and _HEADER_NAME.fullmatch(key) and value.isascii() and value.isprintable()):
                raise ValueError(f"Entry {place} of {name} is not a header. Write name=value, with commas between.")
            headers[key.lower()] = value
        return headers
