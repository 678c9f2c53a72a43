"""A stretch of a framework's code whose meaning an adapter learns only afterwards."""

from typing import Self

from opentelemetry.context import Context

from vloop_otel.model.events import Event
from vloop_otel.runtime.context import Block, Scope
from vloop_otel.runtime.faults import contained
from vloop_otel.runtime.state.recording import Recording
from vloop_otel.runtime.usage.responses import Usage
from vloop_otel.runtime.usage.spend import Spend, add, usage_fields


class Watch(Scope[Recording], Block):
    """Gathers spend for a step that will be recorded later, and counts the decorated steps that ran meanwhile.

    In its `with` block the run is current. `vloop.usage()` and LLM spans outside any step go to the watch, which
    `run.generated`, `run.checked` or `run.spent` then takes as `usage=`.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.generates = self.checks = 0
        self.rejections = 0  # at gating stages
        self.failures = 0  # steps that raised
        self._spend = recording.new_spend()

    def _scope(self) -> tuple[Scope[Recording], Context]:
        self.otel = self.recording.context_here()
        return self, self.otel

    @property
    def watch(self) -> Self:  # type: ignore[override]
        return self

    def spend(self) -> Spend:
        return self._spend

    def read(self, response: object) -> None:
        """Add what the framework reports: a response or a `vloop.Usage`. Anything else is ignored."""
        with contained("usage could not be read"), self.recording.lock:
            if isinstance(response, Usage):
                add(self._spend.read, usage_fields(response))
            else:
                self._spend.result(response, batch=True)

    def saw(self, event: Event) -> None:
        with self.recording.lock:
            self.generates += event["kind"] == "generate" or event.get("stage") == "generate"
            self.checks += "stage" in event
            self.rejections += event.get("verdict") == "rejected" and "advisory" not in event
            self.failures += "error" in event

    def hand_over(self, spend: Spend) -> None:
        """Move what was gathered to a step's spend."""
        with self.recording.lock:
            own = self._spend
            if own.tokens_inside:  # the framework reports those same calls
                own.read = []
            for part in own.parts():
                add(spend.stated, part)
            spend.spans = own.spans
            own.stated, own.read, own.spans = [], [], []
