"""An event's `billing`: what its price depends on besides the model and four token counts, for each call in it.

It goes into the journal with the event, so that whichever thread or process takes the event can price it.
"""

import re
from typing import Any, Final, TypedDict

import orjson

from vloop_otel.model.events import Event

# The token fields of an event, and their names in genai-prices.
UNITS: Final = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read_tokens",
    "cache_write_tokens": "cache_write_tokens",
}
BEDROCK_ID: Final = re.compile(r"(?!system\.)([a-z-]+\.|ai21\.)+[a-z]")  # [region.]maker.model; not Databricks' names


class Call(TypedDict, total=False):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    usage: dict[str, Any]  # the provider's own counts
    tools: dict[str, float]  # what is billed besides tokens, by genai-prices' names
    context: dict[str, str]  # whatever selects other rates than the standard ones, such as a service tier
    usd: float  # as the provider reported it
    rates: list[float | None]  # the user's own
    unpriced: str  # why no price can be right


class UnpricedError(Exception):
    """Says which part of a call has no known rate."""


def calls_of(event: Event) -> list[Call]:
    if text := event.get("billing"):
        return orjson.loads(text)  # type: ignore[no-any-return]
    call: Any = {name: count for name in UNITS if (count := event.get(name)) is not None}
    return [call]


def billing(calls: list[Call]) -> str:
    return orjson.dumps(calls).decode()
