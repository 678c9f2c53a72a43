"""What a carrier must hold. It comes from a queue or a header, so it is checked like any input."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from vloop_otel.model.attributes import MAX_ATTRIBUTES
from vloop_otel.model.events import StepVerdict

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{0,64}$")]
Mark = Annotated[str, Field(pattern=r"^[0-9a-f]{0,64}(~[0-9]{1,4})?$")]  # a signature ends in the version of its rules
Nanoseconds = Annotated[int, Field(ge=0, lt=2**63 - 2**32)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Calls = tuple[Nanoseconds, Annotated[Count, Field(gt=0)], Count, Count, Count, Count]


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
    # The first release's carriers end here.
    environment: str = ""
    attributes: Annotated[dict[str, str], Field(max_length=MAX_ATTRIBUTES)] = {}
    whole: tuple[dict[str, StepVerdict], dict[str, int]] | None = None
    rejections: list[tuple[Mark, Mark]] = []
    previous: list[tuple[Mark, Mark]] = []
    usd: Annotated[float, Field(ge=0)] | None = None
    unpriced: list[tuple[tuple[str, str, str, int], Calls]] = []
    agent: tuple[str, bool] | None = None  # its latest model, and whether model calls have reported their cost
