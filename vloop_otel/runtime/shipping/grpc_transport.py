"""OTLP over gRPC."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Final

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from vloop_otel.model.threads import is_patched
from vloop_otel.otlp.destination import Destination
from vloop_otel.runtime.shipping import forks
from vloop_otel.runtime.shipping.reply import Answer, Reply, printable, taken

_EXPORT: Final = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"
_FORK_WAIT_S: Final = 0.5  # enough for a healthy call
_COMPRESSION: Final = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_ANSWERS: Final = {
    "INVALID_ARGUMENT": Answer.REFUSED,
    **dict.fromkeys(("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"), Answer.UNREACHABLE),
    **dict.fromkeys(("ABORTED", "OUT_OF_RANGE", "DATA_LOSS"), Answer.BUSY),
}


class GrpcTransport:
    """Opens a channel for each batch, since gRPC survives a fork only while it has no call under way."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._credentials = None
        if destination.tls:
            files = (destination.certificate, destination.client_key, destination.client_certificate)
            self._credentials = grpc.ssl_channel_credentials(*(path and Path.read_bytes(path) for path in files))
        _keep_grpc_running(os.getpid())

    def send(self, body: bytes) -> Reply:
        try:
            with forks.held_off(_FORK_WAIT_S) as hold, self._channel() as channel:
                if not is_patched():  # a greenlet's locks, which the channel then has, do not work across threads
                    hold.cancel = channel.close
                response = channel.unary_unary(_EXPORT)(
                    body,
                    timeout=self._destination.timeout,
                    metadata=tuple(self._destination.headers.items()),
                    compression=_COMPRESSION.get(self._destination.compression),
                )
        except grpc.RpcError as error:
            return _failure(error)
        return taken(response)

    def _channel(self) -> Any:
        options = [("grpc.use_local_subchannel_pool", 1)]  # a shared pool would add its own backoff to ours
        if self._credentials:
            return grpc.secure_channel(self._destination.url, self._credentials, options)
        return grpc.insecure_channel(self._destination.url, options)


@cache
def _keep_grpc_running(pid: int) -> Any:
    """Each process keeps a channel that never connects.

    When the last channel closes, gRPC shuts down in a thread of its own, and a fork then can hang parent or child.
    """
    return grpc.insecure_channel("127.0.0.1:0")


def _failure(error: Any) -> Reply:
    code, details = error.code().name, error.details() or ""
    detail = printable(f"{code} {details}")
    if (delay := _retry_delay(error)) is not None:
        return Reply(Answer.BUSY, detail, delay)
    if code == "RESOURCE_EXHAUSTED" and "larger than max" in details:
        return Reply(Answer.TOO_LARGE, detail)
    return Reply(_ANSWERS.get(code, Answer.DOUBTFUL), detail)


def _retry_delay(error: Any) -> float | None:
    status = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    info = RetryInfo()
    with suppress(DecodeError):
        if any(detail.Unpack(info) for detail in Status.FromString(status).details):
            return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
    return None
