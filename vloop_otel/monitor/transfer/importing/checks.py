"""What a row says of its checks: the cause of a rejection, or a list of the checks of several stages or candidates."""

import hashlib
from collections.abc import Iterator
from typing import Any, cast

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.dimensions import DIMENSIONS
from vloop_otel.model.events import MEASURES, RETURNING, Event
from vloop_otel.model.validation import check as check_field
from vloop_otel.monitor.store.queries.imports import ENDED, OPENED
from vloop_otel.monitor.store.write import SCHEMA
from vloop_otel.monitor.transfer.importing.columns import DEFAULT_STAGE
from vloop_otel.monitor.transfer.importing.values import NOTHING, each_distinct, is_text, tidy
from vloop_otel.reasons.describe import describe
from vloop_otel.reasons.scrub import scrub

RUNNING = "running"  # as a row's outcome, it holds the run open until another row ends it
CAUSE_FIELDS = ("reason", "fingerprint", "template", "signature")
SPENT = ("usd", "input_tokens", "output_tokens")
CHECK_FIELDS = (
    *("stage", "verdict", "candidate", "candidate_sha", "verifier", "advisory", "required_passes", "error"),
    *("model", *SPENT, "duration_s", "score", "stale", *CAUSE_FIELDS),
)
_SCOPED = {scope: [each.name for each in DIMENSIONS if each.scope == scope] for scope in ("process", "run", "generate")}
_OF_EVERY_EVENT = ("v", "loop", "run_id", "started_at", "attempt", "trace_id", "process", *_SCOPED["process"])
_OF_THE_RUN = ("task", "attributes", "max_attempts", *_SCOPED["run"])
_MOST_CANDIDATES = 10_000
_REMEMBERED_CHARS = 32 * 2**20


class Causes:
    """Gives rejections their fingerprints, working each distinct reason out once."""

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

    def columns(self, given: dict[str, pa.Array], rejected: pa.Array) -> dict[str, pa.Array]:
        """The cause of each rejected row. An export's own fingerprints stand, since its reasons were cut."""
        texts = each_distinct(given["reason"], str, pa.large_string()).values if "reason" in given else pa.scalar("")
        encoded = pc.dictionary_encode(pc.if_else(rejected, pc.coalesce(texts, ""), None))
        causes = [self.of(text) for text in encoded.dictionary.to_pylist()]
        found = {field: pa.array([cause.get(field, "") for cause in causes], pa.string()) for field in CAUSE_FIELDS}
        columns = {field: pa.DictionaryArray.from_arrays(encoded.indices, found[field]) for field in CAUSE_FIELDS}
        if "fingerprint" in given:
            # As with a verdict's code, a fingerprint that comes alone is its own template.
            template = each_distinct(given.get("template", given["fingerprint"]), scrub, pa.string()).values
            signature = pc.coalesce(
                given.get("signature", pa.scalar(None, pa.string())), columns["signature"].cast(pa.string())
            )
            own = pc.and_(rejected, pc.is_valid(given["fingerprint"]))
            exported = {"fingerprint": given["fingerprint"], "template": template, "signature": signature}
            for field, values in exported.items():
                columns[field] = pc.if_else(own, values, columns[field].cast(pa.string()))
        return columns


def with_checks(columns: dict[str, pa.Array], accepted: pa.Array, causes: Causes) -> pa.Array:
    """Make each row that lists checks stand for its generation alone. Returns the cause of each bad row."""
    listing = columns["checks"]
    texts = each_distinct(listing, str, pa.large_string()).values.to_pylist()
    if not is_text(listing):  # as a JSON value, an empty list reads as empty text
        texts = ["[]" if text == "" else text for text in texts]
    types = {name: SCHEMA.field(name).type for name in (*SPENT, "verdict", "stage", "outcome", *CAUSE_FIELDS)}
    schema = pa.schema(types | {"candidates": pa.int64(), "checks": pa.string()})
    rows = pa.table({name: columns[name] for name in schema.names if name in columns and name != "checks"}).to_pylist()
    faults: list[str | None] = [None] * len(rows)
    for at, (row, text, passed) in enumerate(zip(rows, texts, accepted.to_pylist(), strict=True)):
        if text and not text.isspace():
            try:
                _take_out(row, _parse(text, causes), passed)
            except ValueError as error:
                faults[at] = f"{error}."
    columns.update({field.name: pa.array([row.get(field.name) for row in rows], field.type) for field in schema})
    return pa.array(faults, pa.string())


def _parse(text: str, causes: Causes) -> list[dict[str, Any]]:
    try:
        listed = orjson.loads(text)
    except ValueError:
        listed = None
    if not isinstance(listed, list) or not all(isinstance(check, dict) for check in listed):
        raise ValueError("it is not a JSON list of objects")
    checks = []
    for raw in listed:
        check: dict[str, Any] = {
            name: check_field(name, raw[name]) for name in CHECK_FIELDS if raw.get(name) is not None
        }
        check = {name: value for name, value in check.items() if value not in (None, "")}
        check.setdefault("stage", DEFAULT_STAGE)
        if raw.get("kind") == "usage":  # a check's spend on a second model, or a check before an agent's first change
            check["kind"] = "usage"
        elif "verdict" not in check:
            raise ValueError("a check has no verdict")
        for name, (least, most) in MEASURES.items():
            if not least <= check.get(name, 0) <= most:
                raise ValueError(f"a check's {name} is not from {least:,} to {most:,}")
        if "fingerprint" in check or check.get("verdict") != "rejected":
            check |= {name: scrub(check[name]) for name in ("reason", "template") if name in check}
        else:
            check |= causes.of(check.pop("reason", ""))
        checks.append(check)
    return checks


def _take_out(row: dict[str, Any], checks: list[dict[str, Any]], accepted: bool) -> None:
    """Move the verdict and the checks' share of the spend out of a row, which must agree with them."""
    if not row.get("outcome"):
        raise ValueError("a row that lists its checks needs vloop_outcome too")
    verdicts = {check["verdict"] for check in checks if "kind" not in check and not check.get("advisory")}
    if accepted and "accepted" not in verdicts:
        raise ValueError("the row is accepted, but none of its checks is")
    if not accepted and verdicts == {"accepted"} and all(check.get("required_passes", 1) <= 1 for check in checks):
        raise ValueError("the row is not accepted, but all its checks are")
    if row.get("candidates") is None:
        row["candidates"] = len({check["candidate"] for check in checks if "candidate" in check}) or 1
    if row["candidates"] > _MOST_CANDIDATES:
        raise ValueError(f"the row has more than the limit of {_MOST_CANDIDATES:,} candidates")
    for name in SPENT:
        if row.get(name) is not None and (spent := sum(check.get(name, 0) for check in checks)):
            rest = round(row[name] - spent, 14)
            if rest < -1e-9:
                raise ValueError(f"the checks' {name} is more than the row's, which includes it")
            row[name] = rest if rest > 0 else 0 if name == "usd" and row["candidates"] else None
    # The signature lets a later import see that it brings other checks for this attempt.
    digest = hashlib.sha256(orjson.dumps([(check["stage"], check.get("verdict")) for check in checks])).hexdigest()
    row.update(dict.fromkeys(("verdict", "stage", *CAUSE_FIELDS)), signature=digest[:16])
    row["checks"] = orjson.dumps(checks).decode()


def further_events(row: dict[str, Any]) -> Iterator[Event]:
    """A row's checks, a sibling for each candidate after its first, and its run's start or end, in order."""
    run = {name: row[name] for name in _OF_EVERY_EVENT if row.get(name) is not None}
    checks = orjson.loads(row.get("checks") or "[]")
    ids: dict[str, str] = {}
    for check in checks:
        if "candidate" in check:
            check["candidate"] = ids.setdefault(check["candidate"], _candidate_id(row, len(ids)))
    shas = {check.get("candidate"): check.get("candidate_sha") for check in checks}
    siblings = [_candidate_id(row, n) for n in range(1, row["candidates"])] if row.get("checks") else []
    events: list[dict[str, Any]] = [
        {"kind": "generate", "id": id, "candidate": id, "sibling": True, "candidate_sha": shas.get(id)}
        | {name: row.get(name) for name in _SCOPED["generate"]}
        for id in siblings
    ]
    events += ({"kind": "check", "id": f"{row['id']}-check-{n}"} | check for n, check in enumerate(checks, 1))
    for n, event in enumerate(events, 1):
        if event["kind"] == "usage" and "verdict" in event:
            event["attempt"] = 0
        yield cast(Event, run | event | {"ts": row["ts"] + n})
    # Every row writes the same id, and the store keeps that of the highest attempt.
    run |= {name: row.get(name) for name in _OF_THE_RUN}
    if row["outcome"] == RUNNING:
        yield cast(Event, run | {"kind": "start", "id": OPENED, "ts": row["started_at"]})
        return
    end = {"kind": "end", "id": ENDED} | {name: row.get(name) for name in ("ts", "outcome", "returned_rejected")}
    returned = bool(row.get("returned_rejected")) or row["outcome"] in RETURNING
    yield cast(Event, run | end | {"returned": returned})


def _candidate_id(row: dict[str, Any], index: int) -> str:
    return f"{row['id']}-candidate-{index + 1}" if index else str(row["id"])
