"""What a carrier must hold. It comes from a queue or a header, so it is checked like any input."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from vloop_otel.model.events import StepVerdict

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{0,64}$")]
Nanoseconds = Annotated[int, Field(ge=0, lt=2**63 - 2**32)]


class Carried(BaseModel, strict=True):
    v: Literal[1]
    loop: str
    run_id: Annotated[Id, Field(min_length=1)]
    started_at: Nanoseconds
    ts: Nanoseconds
    max_attempts: int | None
    required_passes: int
    attempt: Annotated[int, Field(ge=0, lt=2**31)]
    judged: bool
    over: bool
    stuck: bool
    paused: bool
    candidates: list[tuple[Id, Id, Nanoseconds, dict[str, StepVerdict], dict[str, int]]]
