"""What a user can set about a loop's alerts."""

from collections.abc import Callable
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from vloop_otel.model.catalog.alerts import BY_NAME
from vloop_otel.model.units import DAY, parse_duration


def to_seconds(value: object) -> int:
    seconds = parse_duration(value) if isinstance(value, str) else None
    if seconds is None or not 1 <= seconds <= 36500 * DAY:
        raise ValueError('must be a length of time with its unit, in quotes: "90s", "30m", "12h", "30d" or "2w"')
    return round(seconds)


Seconds = Annotated[int, BeforeValidator(to_seconds)]


class AlertOptions(BaseModel):
    """docs/reference/settings.md describes each option."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    false_pages_per_month: float = Field(default=0.1, gt=0, le=30)
    min_shift: float = Field(default=0.1, ge=0, le=10)
    min_cost_shift: float = Field(default=0.25, ge=0, le=100)
    slow_attempts: float = Field(default=3, ge=1)
    stuck_share: float = Field(default=0.3, gt=0, le=1)
    min_acceptance: float | None = None
    max_mean_attempts: float | None = Field(default=None, ge=1)
    max_usd_per_accepted: float | None = Field(default=None, gt=0)
    max_usd_per_day: float | None = Field(default=None, gt=0)
    max_run_usd: float | None = Field(default=None, gt=0)
    max_run_attempts: int | None = Field(default=None, ge=1)
    max_run_age: Seconds | None = None
    disabled: tuple[str, ...] = ()

    @field_validator("*", mode="before")
    @classmethod
    def _no_flag(cls, value: object) -> object:
        if isinstance(value, bool):  # it would pass for the number 1, and strict mode would refuse "0.2" too
            raise ValueError("cannot be true or false")
        return value

    @field_validator("min_acceptance")
    @classmethod
    def _a_share(cls, share: float | None) -> float | None:
        if share is not None and not 0 < share < 1:
            raise ValueError("must be a share above 0 and below 1: write 0.9 for 90%")
        return share

    @field_validator("disabled")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in BY_NAME:
                raise ValueError(f"names {name!r}, which is no alert; the alerts are {', '.join(BY_NAME)}")
        return names


OptionsFor = Callable[[str], AlertOptions]


def defaults(loop: str) -> AlertOptions:
    """The options of a loop for which nothing is set."""
    return AlertOptions()
