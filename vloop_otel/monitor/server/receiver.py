"""The OTLP/HTTP receiver. It acknowledges an event only once the store has it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final, TypeVar

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from vloop_otel.model.events import MEASURES, Event
from vloop_otel.monitor.ingest.admission import REFUSALS, Admission, Admitted, describe_adjustment, loss
from vloop_otel.monitor.server import receiver_wire as wire
from vloop_otel.monitor.server.receiver_wire import RefusalError
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.write import as_table
from vloop_otel.otlp.decode import BadRequestError, Decoded, TooLargeError
from vloop_otel.otlp.decode_json import decode_json
from vloop_otel.otlp.decode_protobuf import decode_protobuf

log = logging.getLogger("vloop_otel")

MAX_HELD_BYTES: Final = 64 * 2**20  # of all requests that are not yet answered
# An insert costs about 40 ms of CPU however few its rows. So while requests overlap, a small one waits for more.
_GATHER_S: Final = 0.1
_SMALL_INSERT: Final = 200  # events
_SMALL_BODY: Final = 2**14
_LOG_EVERY_S: Final = 60
_STORE_DOWN: Final = "The store cannot take events now. Send them again later."

_T = TypeVar("_T")


@dataclass(eq=False)
class _Write:
    """One request's share of an insert."""

    events: list[Event]
    sender_counts: bool  # its refused events, so the store must not
    admitted: Admitted = field(default_factory=lambda: Admitted({}, {}))
    stored: bool = False


class Receiver:
    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self.routes = [
            Route("/v1/logs", self._logs, methods=["POST"]),
            Route("/v1/traces", _discard, methods=["POST"]),
            Route("/v1/metrics", _discard, methods=["POST"]),
        ]
        self.counts: Counter[str] = Counter(stored=0, ignored=0, rejected=0, folded=0, out_of_range=0)  # log records
        self.responses: Counter[int] = Counter()
        self._clock = clock
        self._admission = Admission(store, clock)
        self._held_bytes = 0
        self._decoding = asyncio.Lock()  # more threads would only share the GIL and multiply the memory
        self._writing = asyncio.Lock()
        self._queued: list[_Write] = []
        self._overlapping = False
        self._logged_at: dict[str, float] = {}

    async def _logs(self, request: Request) -> Response:
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            if self._held_bytes + size > MAX_HELD_BYTES:
                raise RefusalError(503, "The receiver is behind. Send the batch again later.")
            self._held_bytes += size
            held += size

        try:
            response = wire.answer(request, await self._take(request, reserve))
        except RefusalError as refusal:
            self._warn(f"answered {refusal.status}", str(refusal))
            response = wire.refuse(request, refusal)
        finally:
            self._held_bytes -= held
        self.responses[response.status_code] += 1
        return response

    async def _take(self, request: Request, reserve: Callable[[int], None]) -> ExportLogsServiceResponse:
        decoded, body = await self._read(request, reserve)
        # Our shipper records what we reject as a loss. Other senders do not, and a Collector drops the news.
        sender_counts = request.headers.get("user-agent", "").startswith("vloop-otel")
        write = _Write(decoded.events, sender_counts)
        if decoded.rejected and not sender_counts:
            write.events = [*decoded.events, loss("malformed", body, self._clock(), decoded.rejected)]
        await self._write(write)
        refused, adjusted = write.admitted
        self.counts["stored"] += len(decoded.events) - len(refused)
        if decoded.newer:
            raise RefusalError(503, f"This monitor is too old: {decoded.newer}.")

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

    async def _read(self, request: Request, reserve: Callable[[int], None]) -> tuple[Decoded, bytes]:
        decode = decode_json if wire.media_type(request) == wire.JSON else decode_protobuf
        compressed = wire.is_compressed(request)
        body = await wire.read_body(request, reserve)
        try:
            async with self._decoding:
                if compressed:
                    body = await _in_thread_if_large(wire.decompress, body)
                    reserve(len(body))
                return await _in_thread_if_large(decode, body), body
        except BadRequestError as error:
            raise RefusalError(400, str(error)) from error
        except TooLargeError as error:
            raise RefusalError(413, f"{error} Send smaller batches.") from error

    async def _write(self, write: _Write) -> None:
        """The first request to get the lock inserts for all that are queued."""
        if not write.events:
            return
        self._queued.append(write)
        async with self._writing:
            if write in self._queued:
                if self._overlapping and sum(len(each.events) for each in self._queued) < _SMALL_INSERT:
                    await asyncio.sleep(_GATHER_S)
                writes, self._queued = self._queued, []
                try:
                    await run_in_threadpool(self._insert, writes)
                except Exception as error:
                    self._warn("cannot write to the store", str(error))
                self._overlapping = len(writes) + len(self._queued) > 1
        if not write.stored:
            raise RefusalError(503, _STORE_DOWN)  # whatever the store's reason: a sender retries nothing but this

    def _insert(self, writes: list[_Write]) -> None:
        owners = [write for write in writes for _ in write.events]
        events = [event for write in writes for event in write.events]
        refused, adjusted = self._admission.write(as_table(events), lambda row: owners[row].sender_counts)
        for row, cause in refused.items():
            owners[row].admitted.refused[row] = cause
        for row, name in adjusted.items():
            owners[row].admitted.adjusted[row] = name
        for write in writes:
            write.stored = True

    def _warn(self, what: str, why: str) -> None:
        now = self._clock()
        if now >= self._logged_at.get(what, 0) + _LOG_EVERY_S:
            self._logged_at[what] = now
            log.warning("The receiver %s. %s", what, why)


async def _in_thread_if_large(work: Callable[[bytes], _T], body: bytes) -> _T:
    """Handing a small body to a thread costs more than the work on it."""
    return work(body) if len(body) < _SMALL_BODY else await run_in_threadpool(work, body)


async def _discard(request: Request) -> Response:
    """OTEL_EXPORTER_OTLP_ENDPOINT sends spans and metrics here too. Nothing is counted from them."""
    with suppress(ClientDisconnect):
        async for _ in request.stream():
            pass
    return wire.answer(request, ExportLogsServiceResponse())  # every signal's success is the empty message
