"""The OTLP/HTTP receiver. It acknowledges an event only once the store has it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from vloop_otel.model.errors import StoreError
from vloop_otel.model.events import Event
from vloop_otel.monitor.ingest.admission import Admission
from vloop_otel.monitor.server import receiver_wire as wire
from vloop_otel.monitor.server.receiver_wire import RefusalError
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.write import write_events
from vloop_otel.otlp.decode import BadRequestError, Decoded, TooLargeError
from vloop_otel.otlp.decode_json import decode_json
from vloop_otel.otlp.decode_protobuf import decode_protobuf

log = logging.getLogger("vloop_otel")

MAX_HELD_BYTES: Final = 64 * 2**20  # of all requests that are not yet answered
_LOG_EVERY_S: Final = 60
_STORE_DOWN: Final = "The store cannot take events now. Send them again later."


@dataclass
class _Write:
    events: list[Event]
    stored: bool = False


class Receiver:
    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self.routes = [
            Route("/v1/logs", self._logs, methods=["POST"]),
            Route("/v1/traces", _discard, methods=["POST"]),
            Route("/v1/metrics", _discard, methods=["POST"]),
        ]
        self.counts: Counter[str] = Counter(stored=0, ignored=0, rejected=0, folded=0)  # log records
        self.responses: Counter[int] = Counter()
        self.last_stored_at: float | None = None
        self._store = store
        self._clock = clock
        self._admission = Admission(store)
        self._held_bytes = 0
        self._decoding = asyncio.Lock()  # more threads would only share the GIL and multiply the memory
        self._writing = asyncio.Lock()
        self._queued: list[_Write] = []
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
        compressed = wire.is_compressed(request)
        body = await wire.read_body(request, reserve)
        async with self._decoding:
            if compressed:
                body = await run_in_threadpool(wire.decompress, body)
                reserve(len(body))
            decoded, folded = await run_in_threadpool(self._decode, body, wire.media_type(request))
        await self._write(decoded.events)
        self.counts["stored"] += len(decoded.events)
        if decoded.newer:
            raise RefusalError(503, f"This monitor is too old: {decoded.newer}.")
        self.counts.update(ignored=decoded.ignored, rejected=decoded.rejected, folded=folded)
        if folded:
            self._warn("folded values", "A loop has too many services, models, versions, variants or stages.")
        response = ExportLogsServiceResponse()
        if decoded.rejected:
            response.partial_success.rejected_log_records = decoded.rejected
            response.partial_success.error_message = decoded.problem
            self._warn("rejected events", f"{decoded.rejected} in one request: {decoded.problem}.")
        return response

    def _decode(self, body: bytes, media_type: str) -> tuple[Decoded, int]:
        try:
            decoded = decode_json(body) if media_type == wire.JSON else decode_protobuf(body)
        except BadRequestError as error:
            raise RefusalError(400, str(error)) from error
        except TooLargeError as error:
            raise RefusalError(413, f"{error} Send smaller batches.") from error
        try:
            return decoded, self._admission.admit(decoded, self._clock()) if decoded.events else 0
        except StoreError as error:
            self._warn("cannot read the store", str(error))
            raise RefusalError(503, _STORE_DOWN) from error

    async def _write(self, events: list[Event]) -> None:
        """Requests that arrive during one insert share the next, since ClickHouse wants few and large ones."""
        if not events:
            return
        mine = _Write(events)
        self._queued.append(mine)
        async with self._writing:
            if any(write is mine for write in self._queued):
                writes, self._queued = self._queued, []
                try:
                    await run_in_threadpool(write_events, self._store, [e for write in writes for e in write.events])
                except Exception as error:
                    self._warn("cannot write to the store", str(error))
                else:
                    self.last_stored_at = self._clock()
                    for write in writes:
                        write.stored = True
        if not mine.stored:
            raise RefusalError(503, _STORE_DOWN)  # whatever the store's reason: a sender retries nothing but this

    def _warn(self, what: str, why: str) -> None:
        now = self._clock()
        if now >= self._logged_at.get(what, 0) + _LOG_EVERY_S:
            self._logged_at[what] = now
            log.warning("The receiver %s. %s", what, why)


async def _discard(request: Request) -> Response:
    """OTEL_EXPORTER_OTLP_ENDPOINT sends spans and metrics here too. Nothing is counted from them."""
    with suppress(ClientDisconnect):
        async for _ in request.stream():
            pass
    return wire.answer(request, ExportLogsServiceResponse())  # every signal's success is the empty message
