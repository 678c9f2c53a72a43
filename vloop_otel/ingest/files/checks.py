"""Rows that list their checks: an attempt with several stages or candidates, or one that was never judged."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, cast

import orjson
import pyarrow as pa

from vloop_otel.core.events import Event
from vloop_otel.core.scrub import scrub
from vloop_otel.core.validation import CHECKS, MalformedEventError
from vloop_otel.ingest.files.causes import CAUSE_FIELDS, Causes
from vloop_otel.ingest.files.values import each_distinct

CHECK_FIELDS = (
    *("candidate", "candidate_sha", "stage", "verifier", "advisory", "required_passes", "verdict", "error"),
    *("model", "usd", "duration_s", "score", "stale", *CAUSE_FIELDS),
)
_OF_THE_RUN = ("v", "loop", "run_id", "started_at", "attempt", "service", "trace_id")


def with_checks(columns: dict[str, pa.Array], accepted: pa.Array, causes: Causes) -> pa.Array:
    """Make each row that lists checks stand for its generation alone. Returns the cause of each bad row."""
    size, listing = len(accepted), columns["checks"]
    texts = each_distinct(listing, str, pa.large_string()).values.to_pylist()
    if not pa.types.is_string(listing.type):  # as a JSON value, an empty list reads as empty text
        texts = ["[]" if text == "" else text for text in texts]
    changed = {
        name: columns[name].to_pylist() if name in columns else [None] * size
        for name in ("usd", "verdict", "stage", "outcome", *CAUSE_FIELDS)
    }
    faults: list[str | None] = [None] * size
    kept: list[str | None] = [None] * size
    for at, (text, passed) in enumerate(zip(texts, accepted.to_pylist(), strict=True)):
        if not text or text.isspace():
            continue
        try:
            checks = _parse(text, causes)
            if changed["outcome"][at] is None:
                raise ValueError("a row that lists its checks needs vloop_outcome too")
            _agree(checks, passed)
            changed["usd"][at] = _generation_usd(changed["usd"][at], checks)
        except ValueError as error:
            faults[at] = f"{error}."
            continue
        kept[at] = orjson.dumps(checks).decode()
        for name in ("verdict", "stage", *CAUSE_FIELDS):
            changed[name][at] = None
        # Lets a later import see that it brings other checks for this attempt.
        verdicts = [changed["outcome"][at], *((check.get("stage"), check["verdict"]) for check in checks)]
        changed["signature"][at] = hashlib.sha256(orjson.dumps(verdicts)).hexdigest()[:16]
    for name, cells in (changed | {"checks": kept}).items():
        columns[name] = pa.array(cells, pa.float64() if name == "usd" else pa.string())
    return pa.array(faults, pa.string())


def _parse(text: str, causes: Causes) -> list[Event]:
    try:
        listed = json.loads(text)
    except (ValueError, RecursionError):
        listed = None
    if not isinstance(listed, list) or not all(isinstance(check, dict) for check in listed):
        raise ValueError("it is not a JSON list of objects")
    checks = []
    for raw in listed:
        check: dict[str, Any] = {name: CHECKS[name](raw[name]) for name in CHECK_FIELDS if raw.get(name) is not None}
        check = {name: value for name, value in check.items() if value not in (None, "")}
        if "verdict" not in check:
            raise MalformedEventError("a check has no verdict")
        if min(check.get("usd", 0), check.get("duration_s", 0)) < 0:
            raise MalformedEventError("a check's usd or duration_s is negative")
        if "fingerprint" in check or check["verdict"] != "rejected":
            check |= {name: scrub(check[name]) for name in ("reason", "template") if name in check}
        else:
            check |= causes.of(check.pop("reason", ""))
        checks.append(cast(Event, check))
    return checks


def _agree(checks: list[Event], accepted: bool) -> None:
    gating = [check for check in checks if not check.get("advisory")]
    verdicts = {check["verdict"] for check in gating}
    if accepted and "accepted" not in verdicts:
        raise ValueError("the row is accepted, but none of its checks is")
    if not accepted and verdicts == {"accepted"} and all(check.get("required_passes", 1) <= 1 for check in checks):
        raise ValueError("the row is not accepted, but all its checks are")


def _generation_usd(total: float | None, checks: list[Event]) -> float | None:
    if total is None:
        return None
    rest = round(total - sum(check.get("usd", 0) for check in checks), 14)
    if rest < -1e-9:
        raise ValueError("the checks cost more than cost_usd, which includes them")
    return max(rest, 0)


def further_events(row: dict[str, Any]) -> Iterator[Event]:
    """A row's checks, a sibling for each candidate after its first, and its run's end. Times keep their order."""
    run = {name: row[name] for name in _OF_THE_RUN if row.get(name) is not None}
    checks = orjson.loads(row.get("checks") or "[]")
    ids: dict[str, str] = {}
    for number, check in enumerate(checks, 1):
        if candidate := check.get("candidate"):
            if candidate not in ids:
                ids[candidate] = f"{row['id']}-candidate-{len(ids) + 1}" if ids else row["id"]
                if len(ids) > 1:
                    sibling = {"kind": "generate", "id": ids[candidate], "ts": row["ts"], "sibling": True}
                    made = {"model": row.get("model"), "candidate_sha": check.get("candidate_sha")}
                    yield cast(Event, run | sibling | made | {"candidate": ids[candidate]})
            check["candidate"] = ids[candidate]
        yield run | check | {"kind": "check", "id": f"{row['id']}-check-{number}", "ts": row["ts"] + number}
    if row.get("outcome"):
        # Every row writes the same id, and the store keeps that of the highest attempt.
        end = {name: row.get(name) for name in ("outcome", "returned_rejected", "task", "version", "variant")}
        returned = bool(row.get("returned_rejected")) or row["outcome"] in ("accepted", "unverified")
        yield cast(Event, run | end | {"kind": "end", "id": "row-end", "ts": row["ts"], "returned": returned})
