"""Gives rejections their fingerprints, working each distinct reason out once."""

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.events import Event
from vloop_otel.monitor.transfer.importing.values import NOTHING, each_distinct, tidy
from vloop_otel.reasons.describe import describe
from vloop_otel.reasons.scrub import scrub

CAUSE_FIELDS = ("reason", "fingerprint", "template", "signature")
_REMEMBERED_CHARS = 32 * 2**20


class Causes:
    def __init__(self) -> None:
        self._known: dict[str, Event] = {}
        self._size = 0

    def of(self, reason: str) -> Event:
        if reason not in self._known:
            if self._size > _REMEMBERED_CHARS:
                self._known, self._size = {}, 0
            text = tidy(reason)
            self._known[reason] = describe("" if text.casefold() in NOTHING else text)
            self._size += len(reason) + 500
        return self._known[reason]

    def columns(self, reasons: pa.Array, rejected: pa.Array, given: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """The cause of each rejected row. An export's own fingerprints stand, since its reasons were cut."""
        texts = each_distinct(reasons, str, pa.large_string()).values.fill_null("")
        encoded = pc.dictionary_encode(pc.if_else(rejected, texts, None))
        causes = [self.of(text) for text in encoded.dictionary.to_pylist()]
        columns = {
            field: pa.DictionaryArray.from_arrays(
                encoded.indices, pa.array([cause.get(field, "") for cause in causes], pa.string())
            )
            for field in CAUSE_FIELDS
        }
        if "fingerprint" in given:
            own = pc.and_(rejected, pc.is_valid(given["fingerprint"]))
            # As with a verdict's code, a fingerprint that comes alone is its own template.
            given = {"template": given["fingerprint"], **given}
            given["template"] = each_distinct(given["template"], scrub, pa.string()).values
            for field, values in given.items():
                found = columns[field].cast(pa.string())
                columns[field] = pc.if_else(own, pc.coalesce(values, found) if field == "signature" else values, found)
        return columns
