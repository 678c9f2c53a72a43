"""What a run has spent so far. The list of prices is slow to load, so tokens are priced only when somebody asks."""

from typing import Any

from vloop_otel.model.pricing import TOKEN_FIELDS, list_price

_TIER = 1000  # a list price rises with the input's size, at whole thousands of tokens
_MOST_UNPRICED = 4096  # more are priced, so that a long run takes bounded memory


class Total:
    """Callers hold the run's lock."""

    def __init__(self) -> None:
        self.usd: float | None = None
        # Calls with the same rates are added up.
        # By model, provider, billing and tier: the time of the first, their number, and the sum of each token field.
        self.unpriced: dict[tuple[str, str, str, int], tuple[int, ...]] = {}

    def add(self, event: Any, now: int) -> None:
        if "usd" in event:
            self.usd = (self.usd or 0.0) + event["usd"]
        elif "model" in event or "billing" in event:
            if len(self.unpriced) >= _MOST_UNPRICED:
                self.priced()
            tier = -(-event.get("input_tokens", 0) // _TIER)
            key = event.get("model", ""), event.get("provider", ""), event.get("billing", ""), tier
            ts, calls, *sums = self.unpriced.get(key) or (now, 0, 0, 0, 0, 0)
            tokens = [total + event.get(name, 0) for total, name in zip(sums, TOKEN_FIELDS, strict=True)]
            self.unpriced[key] = ts, calls + 1, *tokens

    def priced(self) -> float | None:
        """The sum of all that has a price, or None if nothing has."""
        usd = self.usd
        for (model, provider, billing, _), (ts, calls, *sums) in tuple(self.unpriced.items()):
            mean: Any = {name: total / calls for name, total in zip(TOKEN_FIELDS, sums, strict=True)}
            mean |= {"model": model, "provider": provider, "billing": billing, "ts": ts}
            if (each := list_price(mean)) is not None:
                usd = (usd or 0.0) + each * calls
        self.usd, self.unpriced = usd, {}
        return usd
