"""Prices tokens, from the user's own rates or from the table that genai-prices carries. Nothing is fetched."""

import logging
import os
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Final, NamedTuple

from vloop_otel.model.events import MEASURES, Event
from vloop_otel.model.interrupts import reraise_interrupt
from vloop_otel.model.threads import real_lock

TOKEN_FIELDS: Final = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")

# A child forked in the middle of the import would wait for ever on the module's lock.
_importing = real_lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


class Rates(NamedTuple):
    """US dollars for a million tokens. Cached tokens without a rate of their own cost as much as other input."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def cost(self, event: Event) -> float:
        cached, written = event.get("cached_tokens", 0), event.get("cache_write_tokens", 0)
        fresh = max(0, event.get("input_tokens", 0) - cached - written)
        return (
            fresh * self.input
            + cached * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + event.get("output_tokens", 0) * self.output
        ) / 1e6


def is_priceable(event: Event) -> bool:
    """Whether the event has a model and believable token counts, and no price yet."""
    return (
        event.get("usd") is None
        and bool(event.get("model"))
        and (event.get("input_tokens") is not None or event.get("output_tokens") is not None)
        and all(_is_in_range(name, event.get(name) or 0) for name in TOKEN_FIELDS)
    )


def _is_in_range(name: str, count: object) -> bool:
    return isinstance(count, int | float) and MEASURES[name].least <= count <= MEASURES[name].most


def price(event: Event) -> None:
    """Fill in `usd` where it is absent and the model is known. The first call that needs the table takes 0.5 s."""
    if is_priceable(event) and (usd := list_price(event)) is not None:
        event["usd"] = usd


def list_price(event: Event) -> float | None:
    """What the event's tokens cost at the time of the event, or None if the model is unknown."""
    try:
        model = _find(event["model"], event.get("provider", ""))
        if model is None:
            return None
        when = datetime.fromtimestamp(event["ts"] / 1e9, UTC) if "ts" in event else datetime.now(UTC)
        prices, size = vars(model.get_prices(when)), event.get("input_tokens", 0)
        rates = [_rate(prices.get(f"{name}_mtok"), size) for name in ("input", "output", "cache_read", "cache_write")]
        if rates[0] is None and rates[1] is None and any(prices.values()):
            return None  # priced by the second or the image, not by tokens
        per_call = (_rate(prices.get("requests_kcount"), size) or 0.0) / 1000
        return Rates(rates[0] or 0.0, rates[1] or 0.0, rates[2], rates[3]).cost(event) + per_call
    except Exception as error:
        reraise_interrupt(error)
        logging.getLogger("vloop_otel").debug("vloop: an event could not be priced", exc_info=True)
        return None


def _rate(listed: Any, input_tokens: int) -> float | None:
    if listed is None:
        return None
    for tier in reversed(getattr(listed, "tiers", ())):
        if input_tokens > tier.start:
            return float(tier.price)
    return float(getattr(listed, "base", listed))


@lru_cache(maxsize=1024)
def _find(model: str, provider: str) -> Any:
    with _importing:
        from genai_prices import Usage, calc_price

        # Routers such as LiteLLM write "provider/model", and Gemini writes "models/model".
        prefix, slash, rest = model.partition("/")
        tries = [(model, provider)] if provider else []
        tries += [(rest, prefix), (model, ""), (model.rpartition("/")[2], "")] if slash else [(model, "")]
        for name, seller in tries:
            try:
                return calc_price(Usage(), name, provider_id=seller or None).model
            except LookupError as error:
                reraise_interrupt(error)
    return None
