"""What a user can set about a notifier. Secrets stay as `${NAME}` here, so only commands that notify need them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from vloop_otel.model.catalog.alerts import Severity
from vloop_otel.model.errors import InputError

VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)\}|\A\$(\w+)\Z")


def expand(text: str, setting: str) -> str:
    """Put the environment's value in place of each `${NAME}`."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if found := os.environ.get(name, "").strip():
            return found
        raise InputError(f"{setting} needs the environment variable {name}, which is not set. Export it.")

    return VARIABLE.sub(value, text)


def web_address(url: str) -> str:
    """The error leaves the URL out, since it may be a secret."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and re.fullmatch(r"[!-~]+", url):
            return url
    except ValueError:
        pass
    raise ValueError("must be a URL that begins with http:// or https://")


WebAddress = Annotated[str, AfterValidator(web_address)]
_Url = Annotated[str, AfterValidator(lambda url: url if VARIABLE.search(url) else web_address(url))]


class _Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    loops: tuple[str, ...] = Field(default=("*",), min_length=1)
    environments: tuple[str, ...] = Field(default=("*",), min_length=1)
    severities: tuple[Severity, ...] = Field(default=("page", "ticket"), min_length=1)
    headers: dict[str, str] = Field(default={}, repr=False)

    def wants(self, loop: str, severity: str) -> bool:
        """An alert on the monitor itself has no loop, and concerns everyone."""
        return (not loop or _matches(loop, self.loops)) and severity in self.severities


def takers(notifiers: Mapping[str, _Options], loop: str, environment: str, severity: str) -> list[str]:
    """The names of the notifiers that an alert goes to.

    One without an environment may well be production's, so sooner than be lost it goes to those that name some.
    """
    willing = [name for name, options in notifiers.items() if options.wants(loop, severity)]
    matching = [name for name in willing if not loop or _matches(environment, notifiers[name].environments)]
    return matching if matching or environment else willing


def _matches(name: str, patterns: Iterable[str]) -> bool:
    name = unicodedata.normalize("NFC", name)  # as the file's text is
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


class AlertmanagerOptions(_Options):
    type: Literal["alertmanager"] = "alertmanager"
    url: _Url = Field(repr=False)
    labels: dict[str, str] = {}

    @field_validator("labels")
    @classmethod
    def _allowed(cls, labels: dict[str, str]) -> dict[str, str]:
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in labels):
            raise ValueError("must have names of letters, digits and _ only, or Alertmanager refuses the alert")
        if taken := labels.keys() & {"alertname", "incident", "loop", "severity"}:
            raise ValueError(f"must leave {', '.join(sorted(taken))} to vloop; choose another name")
        return labels


class PagerDutyOptions(_Options):
    type: Literal["pagerduty"] = "pagerduty"
    routing_key: str = Field(default="${PAGERDUTY_ROUTING_KEY}", min_length=1, repr=False)
    url: _Url = Field(default="https://events.pagerduty.com/v2/enqueue", repr=False)
    severities: tuple[Severity, ...] = Field(default=("page",), min_length=1)


class SlackOptions(_Options):
    type: Literal["slack"] = "slack"
    url: _Url = Field(default="${SLACK_WEBHOOK_URL}", repr=False)


class WebhookOptions(_Options):
    type: Literal["webhook"] = "webhook"
    url: _Url = Field(repr=False)


NotifierOptions = Annotated[
    AlertmanagerOptions | PagerDutyOptions | SlackOptions | WebhookOptions, Field(discriminator="type")
]
NOTIFIER_TYPES = {model.model_fields["type"].default: model for model in get_args(get_args(NotifierOptions)[0])}
