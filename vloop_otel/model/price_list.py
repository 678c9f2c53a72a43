"""Asks genai-prices who sells a model, what a call's counts mean, and what they cost. Nothing is fetched.

Importing it takes half a second. It prices whatever has no rate as free or as plain text, so that is refused here.
"""

import re
from dataclasses import replace
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple

from genai_prices import Usage, decompose, validation  # noqa: F401  (imported now, while no process can fork)
from genai_prices.data import providers
from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.data_units import unit_data
from genai_prices.types import ModelInfo, ModelPrice, Provider, UsageExtractor
from pydantic.alias_generators import to_camel

from vloop_otel.model.billing import BEDROCK_ID, UNITS, Call, UnpricedError
from vloop_otel.model.interrupts import suppress

_IMITATED = ("openai", "anthropic", "google", "aws")  # others answer in the shapes of these
_CACHED_BY_MODALITY = [f"cache_{kind}_read_tokens" for kind in ("text", "audio", "image", "video")]
_UNITS: dict[str, Any] = unit_data
# The runtime's name, or Ollama's tag. A hosted model of the same name says nothing of the cost of one's own machine.
_SELF_HOSTED = re.compile(r"^(ollama|(hosted_)?vllm|lm_?studio|llama[._]?cpp)|:(latest|[\d.x]+b\b.*)$", re.I)


class Listing(NamedTuple):
    provider: Provider
    model: ModelInfo

    def rates(self, when: datetime, context: dict[str, str]) -> ModelPrice:
        """Raises if the context, such as a service tier, has no rates of its own."""
        if context:
            resold = not any(self.model is own for own in self.provider.models)
            variants = () if resold else self.model.price_variants or ()
            listed = [each.when for each in variants if each.constraint is None or each.constraint.active(when)]
            for key, value in context.items():
                if not any(each.get(key) == value and each.items() <= context.items() for each in listed):
                    raise UnpricedError(f"no rate for {key} {value}")
        return self.model.get_prices(when, context)

    def cost(self, units: dict[str, float], when: datetime, context: dict[str, str]) -> float:
        rates = self.rates(when, context)
        for unit, count in units.items():
            if count and self._needs_rate(unit) and not vars(rates).get(_UNITS.get(unit, {}).get("price_key", "")):
                raise UnpricedError(f"no rate for {unit.replace('_', ' ')}")
        with suppress(ValueError):
            return float(rates.calc_price(Usage(**units))["total_price"])
        raise UnpricedError("its token counts do not add up, or overlap")

    def _needs_rate(self, unit: str) -> bool:
        """Whether the unit costs more than the plain tokens that it is a part of, if it is a part of any."""
        name = self.model.id
        if unit == "input_audio_tokens":
            return self.provider.id != "google"  # whose list has an audio rate wherever it differs
        if unit == "output_audio_tokens":
            return "tts" not in name
        if unit == "output_image_tokens":
            return "image" not in name
        return unit == "cache_write_1h_tokens" or not unit.endswith("_tokens")

    def units(self, call: Call) -> dict[str, float]:
        """The call's counts under the list's names. The seller's own extractor may find tokens that we missed."""
        units: dict[str, float] = {}
        counts = call.get("usage", {})
        if "prompt_token_count" in counts:  # Gemini's SDK respells what its API sends
            counts = _camel(counts)
        for seller in dict.fromkeys((self.provider.id, *_IMITATED)):
            for extractor in _extractors(seller):
                if (path := extractor.mappings[0].path) in (*counts,) or path[0] in (*counts,):
                    with suppress(ValueError):
                        found = vars(extractor.extract({"usage": counts})[1])
                        is_own = seller == self.provider.id and not units
                        units = {k: v for k, v in found.items() if is_own or k not in UNITS.values()} | units
        units |= {unit: count for unit, count in counts.items() if unit in _UNITS and unit not in UNITS.values()}
        for field, unit in UNITS.items():
            if field in call:
                units[unit] = max(call[field], units.get(unit, 0))  # type: ignore[literal-required]
        if not units.keys().isdisjoint(_CACHED_BY_MODALITY):  # what such a breakdown leaves out is zero
            units = dict.fromkeys(_CACHED_BY_MODALITY, 0) | units
        return units | call.get("tools", {})


@lru_cache(maxsize=1024)
def find(model: str, provider: str) -> Listing | str:
    """The model as its seller lists it, or why it has no list price."""
    # Routers such as LiteLLM write "provider/model", Gemini "models/model", and an ARN ends in the model's id.
    model = model.lower()
    prefix, slash, rest = model.partition("/")
    last = model.rpartition("/")[2]
    if _SELF_HOSTED.search(provider) or _SELF_HOSTED.search(model):
        return "a self-hosted model has no list price"
    if BEDROCK_ID.match(last) or "arn:aws" in model:
        provider, model = "aws", last
    elif slash and find_provider_by_id(providers, provider) in (None, find_provider_by_id(providers, prefix)):
        provider = prefix
    seller = find_provider_by_id(providers, provider)
    tries = [(seller, name) for name in (model, rest)] if seller else []
    # Any host may be called through the SDKs of these two. Other sellers have prices of their own.
    if seller is None or seller.id in ("openai", "anthropic"):
        is_open_weights = prefix.endswith(("-ai", "-org"))  # as Hugging Face names them; the host is unknown
        tries += [(_maker(name), name) for name in (model, last) if not (slash and is_open_weights)]
    for candidate, name in tries:
        if name and (found := candidate.find_model(name, all_providers=providers)):
            return Listing(candidate, found)
    return "the model is not in the price list"


def _maker(model: str) -> Provider:
    makers = (each for each in providers if each.model_match is not None and each.model_match.is_match(model))
    return next(makers, None) or next(each for each in providers if each.id == "openai")


@cache
def _extractors(seller: str) -> list[UsageExtractor]:
    """Made to take the counts alone, which is all that is kept of a response."""
    found = (each.extractors or () for each in providers if each.id == seller)
    return [replace(extractor, root="usage") for extractor in next(found)]


def _camel(value: Any) -> Any:
    if isinstance(value, dict):
        return {_camel_key(key): _camel(each) for key, each in value.items()}
    return [_camel(each) for each in value] if isinstance(value, list) else value


_camel_key = lru_cache(maxsize=256)(to_camel)
