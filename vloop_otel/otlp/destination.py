"""Where and how events are shipped, from an endpoint and OpenTelemetry's exporter variables."""

import base64
import hashlib
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final
from urllib.parse import SplitResult, unquote, urlsplit

_LOGS_PATH: Final = "/v1/logs"
_LOGS_ENDPOINT: Final = "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"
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

    @property
    def tag(self) -> str:
        """Equal for processes that may ship each other's events."""
        return hashlib.sha256(repr((self.url, sorted(self.headers.items()))).encode()).hexdigest()[:8]


def endpoint_from_environment() -> str | None:
    names = ["VLOOP_ENDPOINT"]
    if os.environ.get("OTEL_LOGS_EXPORTER", "").strip().lower() != "none":
        names += [_LOGS_ENDPOINT, "OTEL_EXPORTER_OTLP_ENDPOINT"]
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def destination(endpoint: str) -> Destination:
    """Raises ValueError with the setting to mend. No message holds a header's value or a password."""
    endpoint = endpoint.strip()
    parts = _split(endpoint)
    protocol = _choice("PROTOCOL", ("http/protobuf", "http/json", "grpc"))
    grpc = protocol == "grpc" if protocol else parts.port == _GRPC_PORT
    if not (parts.scheme or grpc):
        raise ValueError("The endpoint must begin with http:// or https://, as in http://localhost:4318.")
    host = parts.netloc.rpartition("@")[2]
    tls = parts.scheme == "https" if parts.scheme else _setting("INSECURE")[1].lower() != "true"
    if grpc:
        url = shown = host if parts.port else f"{host}:{443 if tls else _GRPC_PORT}"
    else:
        path = parts.path
        if endpoint != os.environ.get(_LOGS_ENDPOINT, "").strip():
            path = path.rstrip("/").removesuffix(_LOGS_PATH) + _LOGS_PATH
        shown = f"{parts.scheme}://{host}{path or '/'}"
        url = f"{shown}?{parts.query}" if parts.query else shown
    return Destination(
        url=url,
        shown=shown,
        grpc=grpc,
        tls=tls,
        headers=_headers(parts),
        compression=_choice("COMPRESSION", ("gzip", "deflate", "none")) or "none",
        timeout=_timeout(),
        certificate=_file("CERTIFICATE"),
        client_certificate=_file("CLIENT_CERTIFICATE"),
        client_key=_file("CLIENT_KEY"),
    )


def _split(endpoint: str) -> SplitResult:
    try:
        parts = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        plain = re.fullmatch(r"[!-~]+", endpoint)
        if plain and parts.scheme in ("http", "https", "") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise ValueError("The endpoint is not an http or https URL. Give one such as http://localhost:4318.")


def _setting(suffix: str) -> tuple[str, str]:
    """The variable that applies, and its value. The one for logs comes first."""
    for name in (f"OTEL_EXPORTER_OTLP_LOGS_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}"):
        if value := os.environ.get(name, "").strip():
            break
    return name, value


def _choice(suffix: str, choices: tuple[str, ...]) -> str:
    name, value = _setting(suffix)
    if value and value.lower() not in choices:
        raise ValueError(f"{name} is {value!r}. Set it to one of {', '.join(choices)}.")
    return value.lower()


def _timeout() -> float:
    name, value = _setting("TIMEOUT")
    try:
        number = float(value or 0)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} is {value!r}. Set it to a number of milliseconds.")
    # The specification says milliseconds and Python's SDK reads seconds. Nobody means under 100 ms or over 100 s.
    return min((number if number < 100 else number / 1000) or 10.0, 100.0)


def _file(suffix: str) -> Path | None:
    name, value = _setting(suffix)
    if value and not (os.path.isfile(value) and os.access(value, os.R_OK)):
        raise ValueError(f"{name} names {value!r}, which is not a readable file. Point it at a PEM file.")
    return Path(value).absolute() if value else None


def _headers(parts: SplitResult) -> dict[str, str]:
    headers = {}
    name, pairs = _setting("HEADERS")
    for place, pair in enumerate(filter(str.strip, pairs.split(",")), 1):
        key, equals, value = (unquote(part).strip() for part in pair.partition("="))
        if not (equals and _HEADER_NAME.fullmatch(key) and value.isascii() and value.isprintable()):
            raise ValueError(f"Entry {place} of {name} is not a header. Write name=value, with commas between.")
        headers[key.lower()] = value
    if token := os.environ.get("VLOOP_TOKEN", "").strip():
        if not (token.isascii() and token.isprintable()):
            raise ValueError("VLOOP_TOKEN cannot be sent in a header. Use printable ASCII characters only.")
        headers["authorization"] = f"Bearer {token}"
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return headers
