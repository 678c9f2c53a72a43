"""Receives events over OTLP/HTTP, and rows for the API. It acknowledges them only once the store has them."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Final, TypeVar

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from vloop_otel.model.errors import StoreError
from vloop_otel.model.events import MEASURES, Event
from vloop_otel.monitor.ingest import dropped
from vloop_otel.monitor.ingest.admission import REFUSALS, Admission, Admitted, describe_adjustment, loss
from vloop_otel.monitor.ingest.batching import Batcher
from vloop_otel.monitor.ingest.finishing import finish
from vloop_otel.monitor.server import receiver_wire as wire
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.write import as_table
from vloop_otel.monitor.transfer.importing.source import ImportOptions
from vloop_otel.monitor.transfer.posting import Post, Poster, read_post
from vloop_otel.otlp.decode import BadRequestError, Signal, TooLargeError
from vloop_otel.otlp.decode_json import count_json, decode_json
from vloop_otel.otlp.decode_protobuf import count_protobuf, decode_protobuf

log = logging.getLogger("vloop_otel")

MAX_HELD_BYTES: Final = 64 * 2**20  # of all requests that are not yet answered
_SMALL_BODY: Final = 2**14
_LOG_EVERY_S: Final = 60
_STORE_DOWN: Final = "The store cannot take events now. Send them again later."
_DROPPED: Final[dict[Signal, tuple[Callable[..., Message], str]]] = {
    "traces": (ExportTraceServiceResponse, "rejected_spans"),
    "metrics": (ExportMetricsServiceResponse, "rejected_data_points"),
}

_T = TypeVar("_T")
_Reserve = Callable[[int], None]


@dataclass(eq=False)
class _Write:
    """One request's share of an insert."""

    events: list[Event]
    raw: list[Event]
    sender_counts: bool  # its refused events, so the store must not
    admitted: Admitted = field(default_factory=lambda: Admitted({}, {}))

    def __len__(self) -> int:
        return len(self.events)


class Receiver:
    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self.routes = [
            Route("/v1/logs", self._logs, methods=["POST"]),
            *(Route(f"/v1/{it}", partial(self._answer, partial(self._drop, it)), methods=["POST"]) for it in _DROPPED),
        ]
        self.counts: Counter[str] = Counter(stored=0, ignored=0, rejected=0, folded=0, out_of_range=0)
        self.responses: Counter[int] = Counter()
        self._store, self._clock = store, clock
        self._admission = Admission(store, clock)
        self._held_bytes = 0
        self._decoding = asyncio.Lock()  # more threads would only share the GIL and multiply the memory
        self._writes, self._posts = Batcher(self._insert), Batcher(Poster(store, clock).save)
        self._logged_at: dict[str, float] = {}

    async def take_rows(self, request: Request, options: ImportOptions) -> Post:
        """Whatever its content type, since `curl --data-binary` calls JSON a form."""
        with self._holding() as reserve:
            post, _ = await self._read(request, reserve, partial(read_post, options=options))
            if len(post):
                await self._written(self._posts.write(post))
        if post.refusal:
            raise post.refusal
        self.counts["stored"] += post.stored
        return post

    async def _logs(self, request: Request) -> Response:
        response = await self._answer(self._take, request)
        self.responses[response.status_code] += 1
        return response

    async def _answer(self, take: Callable[[Request, _Reserve], Awaitable[Message]], request: Request) -> Response:
        try:
            with self._holding() as reserve:
                return wire.answer(request, await take(request, reserve))
        except HTTPException as refusal:
            self._warn(f"answered {refusal.status_code}", refusal.detail)
            return wire.refuse(request, refusal.status_code, refusal.detail)

    @contextmanager
    def _holding(self) -> Iterator[_Reserve]:
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            if self._held_bytes + size > MAX_HELD_BYTES:
                raise HTTPException(503, "The receiver is behind. Send the batch again later.")
            self._held_bytes += size
            held += size

        try:
            yield reserve
        finally:
            self._held_bytes -= held

    async def _take(self, request: Request, reserve: _Reserve) -> ExportLogsServiceResponse:
        decoded, body = await self._read(request, reserve, decode_json if wire.is_json(request) else decode_protobuf)
        # Our shipper records what we reject as a loss. Other senders do not, and a Collector drops the news.
        sender_counts = request.headers.get("user-agent", "").startswith("vloop-otel")
        write = _Write(decoded.events, decoded.raw, sender_counts)
        if decoded.rejected and not sender_counts:
            write.events = [*decoded.events, loss("malformed", body, self._clock(), decoded.rejected)]
        if write.events:
            await self._written(self._writes.write(write))
        refused, adjusted = write.admitted
        self.counts["stored"] += len(decoded.events) - len(refused)
        if decoded.newer:
            raise HTTPException(503, f"This monitor is too old: {decoded.newer}.")

        for cause in refused.values():
            decoded.reject(REFUSALS[cause])
        self.counts.update(ignored=decoded.ignored, rejected=decoded.rejected)
        self.counts.update("out_of_range" if name in MEASURES else "folded" for name in adjusted.values())
        response = ExportLogsServiceResponse()
        if adjusted:  # in OTLP a message with nothing rejected is a warning
            response.partial_success.error_message = change = describe_adjustment(min(adjusted.values()))
            self._warn("changed events", f"{len(adjusted)} in one request: {change}.")
        if decoded.rejected:
            response.partial_success.rejected_log_records = decoded.rejected
            response.partial_success.error_message = decoded.problem
            self._warn("rejected events", f"{decoded.rejected} in one request: {decoded.problem}.")
        return response

    async def _drop(self, signal: Signal, request: Request, reserve: _Reserve) -> Message:
        """OTEL_EXPORTER_OTLP_ENDPOINT sends spans and metrics here too. A partial success is not sent again."""
        count = partial(count_json if wire.is_json(request) else count_protobuf, signal=signal)
        number, _ = await self._read(request, reserve, count)
        response, field = _DROPPED[signal]
        if not number:
            return response()
        why = f"vloop counts log records, and keeps no {signal}. {dropped.advice(signal)}"
        if self._warn(f"dropped {signal}", why, every_s=dropped.RECORD_EVERY_S):
            with suppress(StoreError):
                await run_in_threadpool(dropped.record, self._store, signal, self._clock())
        return response(partial_success={field: number, "error_message": why})

    async def _read(self, request: Request, reserve: _Reserve, decode: Callable[[bytes], _T]) -> tuple[_T, bytes]:
        compressed = wire.is_compressed(request)
        body = await wire.read_body(request, reserve)
        try:
            async with self._decoding:
                if compressed or body.startswith(b"\x1f\x8b"):
                    body = await _in_thread_if_large(wire.decompress, body)
                    reserve(len(body))
                return await _in_thread_if_large(decode, body), body
        except BadRequestError as error:
            raise HTTPException(400, str(error)) from error
        except TooLargeError as error:
            raise HTTPException(413, f"{error} Send smaller batches.") from error

    async def _written(self, writing: Awaitable[None]) -> None:
        try:
            await writing
        except Exception as error:
            self._warn("cannot write to the store", str(error))
            raise HTTPException(503, _STORE_DOWN) from error  # whatever the reason: a sender retries nothing but this

    def _insert(self, writes: list[_Write]) -> None:
        owners = [write for write in writes for _ in write.events]
        events = [event for write in writes for event in write.events]
        finish(self._store, [write.raw for write in writes], self._clock())
        refused, adjusted = self._admission.write(as_table(events), lambda row: owners[row].sender_counts)
        for row, cause in refused.items():
            owners[row].admitted.refused[row] = cause
        for row, name in adjusted.items():
            owners[row].admitted.adjusted[row] = name

    def _warn(self, what: str, why: str, every_s: float = _LOG_EVERY_S) -> bool:
        now = self._clock()
        if due := now >= self._logged_at.get(what, 0) + every_s:
            self._logged_at[what] = now
            log.warning("The receiver %s. %s", what, why)
        return due


async def _in_thread_if_large(work: Callable[[bytes], _T], body: bytes) -> _T:
    """Handing a small body to a thread costs more than the work on it."""
    return work(body) if len(body) < _SMALL_BODY else await run_in_threadpool(work, body)
