"""Sends one batch, and settles what becomes of it: delivered, split, set aside, or held for another try."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Final

from opentelemetry import context

from vloop_otel.journal.files import JOURNAL_VERSION, Header, LossCause, Segment, loss_event
from vloop_otel.journal.locks import open_private
from vloop_otel.journal.writer import encode, new_name
from vloop_otel.model.events import Event
from vloop_otel.model.validation import MAX_COUNT
from vloop_otel.otlp.destination import Destination
from vloop_otel.otlp.encode import encode_request, resource_from_environment
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.shipping import forks
from vloop_otel.runtime.shipping.reply import Answer, Reply

_DOUBTS_BEFORE_PROBE: Final = 8


class HeldError(Exception):
    """The batch stays in the journal, to be sent again."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.detail)
        self.reply = reply


class Sender:
    def __init__(self, folder: Path, destination: Destination, record: Callable[[Event], None]) -> None:
        self._folder = folder
        self._destination = destination
        self._record = record
        self._resource = resource_from_environment()
        self._transport: Callable[[bytes], Reply] | None = None
        self._doubts = 0

    def deliver(self, events: list[Event]) -> None:
        body = encode_request(events, self._resource)
        reply = self._send(body)
        self._doubts = self._doubts + 1 if reply.answer is Answer.DOUBTFUL else 0
        # A backend that takes an empty request and still fails on this one objects to the batch itself.
        if self._doubts >= _DOUBTS_BEFORE_PROBE and self._send(b"").answer is Answer.TAKEN:
            self._doubts = 0
            reply = self._send(body)
            if reply.answer is Answer.DOUBTFUL:
                reply = reply._replace(answer=Answer.REFUSED)

        if reply.answer is Answer.TAKEN:
            if reply.rejected:
                self._report(events, "rejected", reply.rejected)
                contain("the backend rejected some events", None, f"{self._says(reply)}. They are counted as lost.")
        elif reply.answer is Answer.TOO_LARGE and len(events) > 1:
            self.deliver(events[: len(events) // 2])
            self.deliver(events[len(events) // 2 :])
        elif reply.answer in (Answer.TOO_LARGE, Answer.REFUSED):
            path = self._set_aside(events)
            self._report(events, "refused", len(events))
            advice = f"{self._says(reply)}. It is kept as {path}; rename that to .jsonl to send it again."
            contain("the backend refused a batch", None, advice)
        else:
            raise HeldError(reply)

    def _says(self, reply: Reply) -> str:
        return f"{self._destination.shown} says: {reply.detail or 'no reason given'}"

    def _send(self, body: bytes) -> Reply:
        if self._transport is None:
            with forks.held_off():
                self._transport = self._connect()
        # An instrumented HTTP or gRPC client must not trace our own traffic.
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            return self._transport(body)
        finally:
            context.detach(token)

    def _connect(self) -> Callable[[bytes], Reply]:
        if self._destination.grpc:
            from vloop_otel.runtime.shipping.grpc_transport import GrpcTransport

            return GrpcTransport(self._destination).send
        from vloop_otel.runtime.shipping.http_transport import HttpTransport

        return HttpTransport(self._destination).send

    def _set_aside(self, events: list[Event]) -> Path:
        path = Segment(new_name(), 1, JOURNAL_VERSION, True, self._folder).path
        with open(open_private(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as file:
            file.write(Header(destination=self._destination.tag).line())
            file.writelines(map(encode, events))
        return path

    def _report(self, events: list[Event], cause: LossCause, most: int) -> None:
        # Our own notices are not counted: a backend that refuses everything would be sent news of it forever.
        lost = [event for event in events if event["kind"] not in ("loss", "exit")]
        if lost:
            ids = repr([(event.get("run_id"), event["id"]) for event in lost])
            name = hashlib.sha256(ids.encode()).hexdigest()[:16]
            count = min(len(lost), most)
            if cause == "refused":
                count += sum(event.get("count", 0) for event in events if event["kind"] == "loss")
            self._record(loss_event(name, cause, min(count, MAX_COUNT), lost[-1]["ts"]))
