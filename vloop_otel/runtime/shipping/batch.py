"""Sends one batch, and decides what becomes of it: delivered, split, set aside, or held for another try."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from vloop_otel.journal import files as journal
from vloop_otel.journal.files import JOURNAL_VERSION, Header, LossCause, ReportFault, Segment
from vloop_otel.journal.locks import private
from vloop_otel.journal.writer import Writer
from vloop_otel.model.events import Event
from vloop_otel.model.threads import is_patched
from vloop_otel.otlp.destination import Destination
from vloop_otel.otlp.encode import encode_request
from vloop_otel.runtime.shipping import forks
from vloop_otel.runtime.shipping.reply import Answer, Reply

# Few enough that a program which only ships as it exits still gets past an event that always fails.
_FAILURES_PER_PROBE: Final = 4
# With a probe after every second one, so that a backend which fails at random passes for this once in 10,000 times.
_FAILURES_TO_BLAME: Final = 9
_CAUSES: Final = {Answer.BUSY: "the backend asks to wait", Answer.UNREACHABLE: "the backend cannot be reached"}


class HeldError(Exception):
    """The batch stays in the journal, to be sent again."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class Sender:
    def __init__(self, folder: Path, destination: Destination, writer: Writer, report: ReportFault) -> None:
        self._folder = folder
        self._destination = destination
        self._writer = writer
        self._report = report
        self._transport: Callable[[bytes], Reply] | None = None
        self._patched = False
        # A Collector answers an empty export itself, so only a real event tests the whole path. This one, the exit
        # of a process that never was, changes no figure.
        self._probe = journal.exit_event("probe", time.time_ns())
        self._failures = 0
        # Of the batch in hand, kept across tries so that a split batch makes progress against a busy backend.
        self._done: set[tuple[str | None, str]] = set()
        self._refused: list[Event] = []
        self._refusal = ""
        self._lost = False

    def deliver(self, events: list[Event]) -> bool:
        """Gives whether some of the events were lost."""
        if self._done:
            events = [event for event in events if _key(event) not in self._done]
        if events:
            self._deliver(events)
        if self._refused:
            self._set_aside(self._refused)
        lost = self._lost
        self._failures, self._done, self._refused, self._lost = 0, set(), [], False
        return lost

    def _deliver(self, events: list[Event], is_part: bool = False) -> None:
        reply = self._send(events)
        if reply.answer is Answer.DOUBTFUL:
            reply = self._examine(events, reply, is_part)
        if reply.answer is Answer.TAKEN:
            if reply.rejected:
                self._count_loss(events, "rejected", reply.rejected)
                self._report("the backend rejected some events", None, f"{self._says(reply)}. They count as lost.")
        elif reply.answer not in (Answer.TOO_LARGE, Answer.REFUSED, Answer.DOUBTFUL):
            raise self._held(reply)
        elif len(events) > 1 and (reply.answer is not Answer.REFUSED or self._path_works()):
            for half in events[: len(events) // 2], events[len(events) // 2 :]:
                self._deliver(half, is_part=True)
                self._done.update(map(_key, half))
        else:
            self._refused += events
            self._done.update(map(_key, events))
            self._refusal = self._says(reply)

    def _examine(self, events: list[Event], reply: Reply, is_part: bool) -> Reply:
        """Hold a batch with a doubtful answer, unless other events get through while it fails."""
        self._failures += 1
        if not is_part and self._failures % _FAILURES_PER_PROBE:
            raise self._held(reply)
        # The path may have recovered just before a probe, so a failure must follow one. A lone event has more tries.
        for failures in range(1, _FAILURES_TO_BLAME + 1 if len(events) == 1 else 2):
            if failures % 2 and not self._path_works():
                raise self._held(reply)
            if (reply := self._send(events)).answer is not Answer.DOUBTFUL:
                break
        return reply

    def _path_works(self) -> bool:
        """False if the backend refuses even the probe."""
        reply = self._send([self._probe])
        if reply.answer not in (Answer.TAKEN, Answer.REFUSED):
            raise self._held(reply)
        return reply.answer is Answer.TAKEN

    def _held(self, reply: Reply) -> HeldError:
        advice = f"{self._destination.shown}: {reply.detail}. Events wait in {self._folder} and are sent again."
        if reply.answer is Answer.DOUBTFUL:
            advice += " Check the endpoint and its credentials. VLOOP_TOKEN goes to VLOOP_ENDPOINT, not to OTEL_* ones."
        self._report(_CAUSES.get(reply.answer, "the backend does not take events"), None, advice)
        return HeldError(reply)

    def _says(self, reply: Reply) -> str:
        return f"{self._destination.shown} says: {reply.detail or 'no reason given'}"

    def _send(self, events: list[Event]) -> Reply:
        # Made anew if gevent or eventlet has since replaced `ssl`, or after a failure: certificates get replaced too.
        if self._transport is None or self._patched != is_patched():
            self._patched, self._transport = is_patched(), self._connect()
        transport, self._transport = self._transport, None
        reply = transport(encode_request(events, self._destination.resource))
        if reply.answer is not Answer.UNREACHABLE:
            self._transport = transport
        return reply

    def _connect(self) -> Callable[[bytes], Reply]:
        with forks.held_off():
            if self._destination.grpc:
                from vloop_otel.runtime.shipping.grpc_transport import GrpcTransport

                return GrpcTransport(self._destination).send
            from vloop_otel.runtime.shipping.http_transport import HttpTransport

            return HttpTransport(self._destination).send

    def _set_aside(self, events: list[Event]) -> None:
        path = Segment(journal.new_name(), 1, JOURNAL_VERSION, True, self._folder).path
        with open(path, "xb", opener=private) as file:
            file.write(Header(destination=self._destination.tag).line())
            file.writelines(map(journal.encode, events))
        self._count_loss(events, "refused", len(events))
        advice = f"{self._refusal}. It is kept as {path}; rename that to .jsonl to send it again."
        self._report("the backend refused a batch", None, advice)

    def _count_loss(self, events: list[Event], cause: LossCause, most: int) -> None:
        # Our own notices are not counted: a backend that refuses everything would be sent news of it forever.
        if lost := [event for event in events if event["kind"] not in ("loss", "exit")]:
            name = hashlib.sha256(repr(list(map(_key, lost))).encode()).hexdigest()[:16]
            count = min(len(lost), most)
            if cause == "refused":
                count += sum(event.get("count", 0) for event in events if event["kind"] == "loss")
            self._writer.append(journal.encode(journal.loss_event(name, cause, count, lost[-1]["ts"])))
            self._lost = True


def _key(event: Event) -> tuple[str | None, str]:
    return event.get("run_id"), event["id"]
