"""`vloop.toml`: what can be set, and where the file is found."""

import os
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import DAY
from vloop_otel.monitor.settings.alerts import AlertOptions, Seconds, to_seconds
from vloop_otel.monitor.settings.file import explain, read_toml
from vloop_otel.monitor.settings.notifiers import NOTIFIER_TYPES, NotifierOptions, WebAddress

_SHOWN_FAULTS = 10


def _days(value: object) -> int | None:
    if value == "forever":
        return None
    if (seconds := to_seconds(value)) % DAY:
        raise ValueError('must be whole days, such as "30d" or "2w", or "forever"')
    return seconds // DAY


Days = Annotated[int | None, BeforeValidator(_days)]


def _with_trace_id(url: str) -> str:
    if "{trace_id}" not in url:
        raise ValueError("must have {trace_id} where the id of a trace goes")
    return url


class Retention(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    events_days: Days = Field(default=None, alias="events")
    rollups_days: Days = Field(default=None, alias="rollups")

    @model_validator(mode="after")
    def _rollups_outlive_events(self) -> Self:
        if self.rollups_days is not None and (self.events_days is None or self.events_days > self.rollups_days):
            raise ValueError("must keep rollups at least as long as events; shorten `events` or lengthen `rollups`")
        return self


class Settings(BaseModel):
    """docs/reference/settings.md describes each setting."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    abandon_after_s: Seconds = Field(default=3600, alias="abandon_after")
    public_url: WebAddress | None = None
    runbook_url: WebAddress | None = None
    trace_url: Annotated[WebAddress, AfterValidator(_with_trace_id)] | None = None
    alerts: AlertOptions = AlertOptions()
    loops: dict[str, AlertOptions] = {}
    retention: Retention = Retention()
    notifiers: dict[str, NotifierOptions] = {}

    @field_validator("notifiers", mode="before")
    @classmethod
    def _named_for_their_type(cls, tables: Any) -> Any:
        if not isinstance(tables, dict):
            return tables
        return {
            name: table | {"type": str(table.get("type", name)).lower()} if isinstance(table, dict) else table
            for name, table in tables.items()
        }

    def alerts_for(self, loop: str) -> AlertOptions:
        own = self.loops.get(unicodedata.normalize("NFC", loop))  # as the file's text is
        return self.alerts.model_copy(update=own.model_dump(exclude_unset=True)) if own else self.alerts


def settings_path() -> Path | None:
    """The file in VLOOP_CONFIG, or else ./vloop.toml if there is one."""
    if named := os.environ.get("VLOOP_CONFIG"):
        if not os.path.exists(named):
            raise InputError(f"VLOOP_CONFIG names {named}, which does not exist. Correct it, or unset it.")
        return Path(named)
    return Path("vloop.toml") if os.path.lexists("vloop.toml") else None


def load_settings() -> Settings:
    path = settings_path()
    try:
        return Settings.model_validate(read_toml(path) if path else {})
    except ValidationError as error:
        tables: dict[str, type[BaseModel]] = {"": Settings, "alerts": AlertOptions, "loops": AlertOptions}
        tables |= {"retention": Retention} | {f"notifiers.{name}": model for name, model in NOTIFIER_TYPES.items()}
        faults = dict.fromkeys(explain(fault, tables).rstrip(".") for fault in error.errors()[:_SHOWN_FAULTS])
        raise InputError("\n".join(f"{path}: {fault}." for fault in faults)) from None
