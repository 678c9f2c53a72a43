"""The options of `vloop render`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from vloop_otel.monitor.settings.alerts import AlertOptions

Contact = Literal["pagerduty", "slack", "webhook"]

# The environment variable that holds each contact's secret.
SECRETS: dict[Contact, str] = {
    "pagerduty": "PAGERDUTY_ROUTING_KEY",
    "slack": "SLACK_WEBHOOK_URL",
    "webhook": "ALERT_WEBHOOK_URL",
}
_DETECTORS = AlertOptions()


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not (text.isprintable() and re.fullmatch(pattern, text)):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


_Uid = Annotated[str, _matching(r"[A-Za-z0-9_-]{1,40}", "takes 1 to 40 letters, digits, _ and -")]
_Database = Annotated[str, _matching(r"[A-Za-z0-9_][A-Za-z0-9_-]*", "takes letters, digits, _ and -")]
_Folder = Annotated[str, _matching(r"(?! *\Z).{1,189}", "takes one line of 1 to 189 characters")]
# Braces and dollars would be read as templates by Grafana and Prometheus.
_URL = r"https?://[^\s{}$]+"
_PageUrl = Annotated[str, _matching(r"https?://[^\s{}$#]+", "takes an http or https URL with no #, $ or braces")]
_TraceUrl = Annotated[
    str, _matching(_URL + r"\{trace_id\}[^\s{}$]*", "takes an http or https URL with {trace_id} in it, once")
]


class RenderOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    clickhouse_uid: _Uid = "vloop"
    prometheus_uid: _Uid = "vloop-prometheus"
    database: _Database = "vloop"
    folder: _Folder = "vloop"
    contacts: frozenset[Contact] = Field(default=frozenset(), alias="contact")
    runbook_url: _PageUrl | None = None
    trace_url: _TraceUrl | None = None
    console_url: _PageUrl = "http://localhost:4318"

    # The alerts that vloop.toml disables: under None for all loops, and for each loop that has a list of its own.
    disabled: dict[str | None, tuple[str, ...]] = {}

    monitor_down_minutes: int = Field(default=5, ge=2, le=1440)
    min_runs: int = Field(default=20, ge=5, le=100_000)
    z_score: float = Field(default=4.5, ge=2, le=10)
    min_shift: float = Field(default=_DETECTORS.min_shift, ge=0, le=2)
    min_cost_shift: float = Field(default=_DETECTORS.min_cost_shift, ge=0, le=2)
    slow_attempts: float = Field(default=_DETECTORS.slow_attempts, ge=2, le=15)
    stuck_share: float = Field(default=_DETECTORS.stuck_share, ge=0.1, le=0.9)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.clickhouse_uid == self.prometheus_uid:
            raise ValueError("--clickhouse-uid and --prometheus-uid must differ")
        return self

    def incident_url(self, incident: str) -> str:
        return f"{self.console_url.rstrip('/')}/incidents/{incident}"

    def enabled(self, alert: str, loop: str | None = None) -> bool:
        return alert not in self.disabled.get(loop, self.disabled.get(None, ()))

    def exceptions(self, alert: str) -> list[str]:
        """The loops that enable an alert which the rest disable, or the reverse."""
        return [loop for loop in self.disabled if loop and self.enabled(alert, loop) != self.enabled(alert)]

    def needs_rule(self, alert: str) -> bool:
        return self.enabled(alert) or (alert != "MonitorDown" and bool(self.exceptions(alert)))

    def contacts_for(self, severity: str) -> list[Contact]:
        """A ticket wakes nobody, so it does not go to PagerDuty."""
        return sorted(contact for contact in self.contacts if severity == "page" or contact != "pagerduty")
