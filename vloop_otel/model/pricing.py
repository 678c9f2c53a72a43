"""Prices an event: by the user's own rates, by what the provider reported, or by the price list."""

import logging
import os
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from vloop_otel.model.billing import UNITS, Call, UnpricedError, billing, calls_of
from vloop_otel.model.events import MAX_COUNT, MEASURES, Event
from vloop_otel.model.interrupts import reraise_interrupt
from vloop_otel.model.threads import real_lock

if TYPE_CHECKING:
    from vloop_otel.model.price_list import Listing

TOKEN_FIELDS: Final = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")

_PLAIN_RATES: Final = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")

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

    def cost(self, event: Event | Call) -> float:
        cached, written = event.get("cached_tokens", 0), event.get("cache_write_tokens", 0)
        fresh = max(0, event.get("input_tokens", 0) - cached - written)
        return (
            fresh * self.input
            + cached * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + event.get("output_tokens", 0) * self.output
        ) / 1e6

    def apply(self, event: Event) -> None:
        """Price the event, or leave these rates with its calls if more than their tokens is billed."""
        if "billing" in event:
            calls = calls_of(event)
            if not all(_is_only_tokens(call) and "unpriced" not in call for call in calls):
                event["billing"] = billing([call | {"rates": list(self)} for call in calls])
                return
        event["usd"] = self.cost(event)


def _is_only_tokens(call: Call) -> bool:
    return ("input_tokens" in call or "output_tokens" in call) and "tools" not in call


def is_priceable(event: Event) -> bool:
    """Whether the event has no price yet, and either `billing` or a model and token counts, which are believable."""
    if event.get("usd") is not None:
        return False
    counted = event.get("input_tokens") is not None or event.get("output_tokens") is not None
    return bool(event.get("billing") or (counted and event.get("model"))) and all(
        _is_in_range(name, event.get(name) or 0) for name in TOKEN_FIELDS
    )


def _is_in_range(name: str, count: object) -> bool:
    return isinstance(count, int | float) and MEASURES[name].least <= count <= MEASURES[name].most


def price(event: Event) -> None:
    """Fill in `usd` where it is absent, or else `unpriced` with the reason. The first use of the list takes 0.5 s."""
    if not is_priceable(event):
        return
    try:
        when = datetime.fromtimestamp(event["ts"] / 1e9, UTC) if "ts" in event else datetime.now(UTC)
        calls = calls_of(event)
        event["usd"] = float(sum(_cost(call, event, when) for call in calls))
    except UnpricedError as why:
        event["unpriced"] = str(why)
    except Exception as error:
        reraise_interrupt(error)
        logging.getLogger("vloop_otel").debug("vloop: an event could not be priced", exc_info=True)
        event["unpriced"] = "its usage could not be read"
    else:
        event.pop("unpriced", None)
        if event.pop("billing", None):  # the list's extractors may have found more tokens
            _raise_totals(event, calls)


def _raise_totals(event: Any, calls: list[Any]) -> None:
    for name in TOKEN_FIELDS:
        if (total := sum(call.get(name, 0) for call in calls)) > (event.get(name) or 0):
            event[name] = min(int(total), MAX_COUNT)


def price_if_reported(event: Event) -> None:
    """Where no list is needed, do not wait: the first release would ignore `billing` in a journal."""
    if '"usd"' in event["billing"] and all("usd" in call for call in calls_of(event)):
        price(event)


def list_price(event: Event) -> float | None:
    """What `price` would fill in."""
    price(event := event.copy())
    return event.get("usd")


def _cost(call: Call, event: Event, when: datetime) -> float:
    own = Rates(*call["rates"]) if "rates" in call else None  # type: ignore[arg-type]
    if "usd" in call and (own is None or "tools" in call):
        return call["usd"]
    if "unpriced" in call:
        raise UnpricedError(call["unpriced"])
    if own is not None and _is_only_tokens(call):
        return own.cost(call)
    if not event.get("model"):
        raise UnpricedError("no model is named")
    if isinstance(listing := load_list()(event["model"], event.get("provider") or ""), str):
        raise UnpricedError(listing)
    context = call.get("context", {})
    if "usage" not in call and "tools" not in call:
        return _plain_cost(call, listing, when, context)
    if not (units := listing.units(call)):
        raise UnpricedError("its usage could not be read")
    call.update({field: units[unit] for field, unit in UNITS.items() if unit in units})  # type: ignore[typeddict-item]
    if own is not None:  # which covers tokens alone
        return own.cost(call) + listing.cost(call.get("tools", {}), when, {})
    return listing.cost(units, when, context)


def _plain_cost(call: Call, listing: "Listing", when: datetime, context: dict[str, str]) -> float:
    """The list's own sum takes twenty times as long, which an import or a receiver would feel."""
    prices, size = vars(listing.rates(when, context)), call.get("input_tokens", 0)
    fresh, output, cached, written = (_rate(prices.get(name), size) for name in _PLAIN_RATES)
    if fresh is None and output is None and any(prices.values()):
        raise UnpricedError("the model is not priced by tokens")
    per_call = (_rate(prices.get("requests_kcount"), size) or 0.0) / 1000
    return Rates(fresh or 0.0, output or 0.0, cached, written).cost(call) + per_call


def _rate(listed: Any, input_tokens: int) -> float | None:
    if listed is None:
        return None
    for tier in reversed(getattr(listed, "tiers", ())):
        if input_tokens > tier.start:
            return float(tier.price)
    return float(getattr(listed, "base", listed))


@cache
def load_list() -> "Callable[[str, str], Listing | str]":
    """Load the price list, once, and give the function that finds a model in it."""
    with _importing:
        from vloop_otel.model.price_list import find
    return find
