"""The columns that rules count, and how the store's rows become them."""

import json
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.monitor.detect.data.frame import ATTRIBUTE, Array, Facts, Names, Rows
from vloop_otel.monitor.store.detection.rollups import MEASURES, Tables
from vloop_otel.monitor.store.detection.scope import Scope


def to_facts(tables: Tables, scopes: Collection[Scope], width: float, names: dict[str, Names]) -> dict[Scope, Facts]:
    """Each scope's part of tables whose bins are `width` seconds long."""
    found = {scope: Facts({}) for scope in scopes}
    for name, keys, table in tables:
        loops, time = _codes(table, "loop", names["loop"]), _numbers(table, "start")
        order = np.argsort(loops * 2.0**32 + time, kind="stable")
        rows = {"start": time[order]} | {key: _codes(table, key, names[key])[order] for key in keys}
        rows |= {column: _numbers(table, f"_{column}")[order] for column in MEASURES[name]}
        if name == "runs":
            rows |= {"end": np.round(rows["start"] + width, 3), **_of_runs(rows, names["outcome"])}
        elif name == "stages":
            rows |= _of_stages(rows)
        loops, attributes = loops[order], _attributes(names)
        for scope in scopes:
            code = names["loop"].code(scope.loop)
            own = slice(*loops.searchsorted(np.array((code, code + 1), loops.dtype)))
            found[scope].tables[name] = _of_scope({k: v[own] for k, v in rows.items()}, scope, attributes, names)
    return found


def _of_scope(rows: Rows, scope: Scope, attributes: Rows, names: dict[str, Names]) -> Rows:
    """The rows of one loop that belong to a scope, with a column for each of their attributes."""
    environment = rows.pop("environment")
    held = environment == names["environment"].code(scope.environment)
    if scope.handover:
        held = np.where(environment == 0, (rows["start"] < scope.handover) == bool(scope.environment), held)
    if not held.all():
        rows = {column: values[held] for column, values in rows.items()}
    combinations = rows.pop("attributes")
    if combinations.any():
        present = np.flatnonzero(np.bincount(combinations))
        rows |= {key: codes.take(combinations) for key, codes in attributes.items() if codes[present].any()}
    return rows


def _attributes(names: dict[str, Names]) -> Rows:
    """For each attribute, the code of its value in each combination that has been read."""
    combinations, codes = names["attributes"].texts, {}
    for place, text in enumerate(combinations):
        for name, value in json.loads(text or "{}").items():
            if (key := ATTRIBUTE + name) not in codes:
                codes[key] = np.zeros(len(combinations), np.int32)
            codes[key][place] = names[key].code(value)
    return codes


def _of_runs(rows: Rows, outcomes: Names) -> Rows:
    def runs(outcome: str) -> Array:
        return np.asarray(rows["runs"] * (rows["outcome"] == outcomes.code(outcome)))

    accepted, settled, known = runs("accepted"), rows["runs"] - runs("cancelled") - runs("paused"), rows.pop("known")
    return {
        "accepted": accepted,
        "all_attempts": rows["runs"] * rows["attempts"],
        "retried": rows["runs"] * (rows["attempts"] > 1),
        "gave_up": runs("exhausted") + runs("escalated") > 0,
        "errors": runs("error"),
        "settled": settled,
        "unaccepted": settled - accepted,
        "unchecked": np.maximum(runs("unverified"), rows.pop("returned_rejected")),
        "attempts_to_pass": accepted * rows["attempts"],
        # An unknown cost or duration is not one of zero.
        "priced": accepted * known * (rows["usd"] > 0),
        "priced_runs": rows["runs"] * known,
        "timed": rows["runs"] * rows["attempts"] * (rows["seconds"] > 0),
    }


def _of_stages(rows: Rows) -> Rows:
    judged, gating = rows["passed"] + rows["rejected"], 1 - rows.pop("advisory")
    return {
        "judged": judged,
        "gate_judged": judged * gating,
        "gate_passed": rows["passed"] * gating,
        "timed": rows["checks"] * (rows["seconds"] > 0),
    }


def _numbers(table: pa.Table, column: str) -> Array:
    return np.from_dlpack(table[column].combine_chunks()) if table.num_rows else np.zeros(0)


def _codes(table: pa.Table, column: str, names: Names) -> Array:
    if not table.num_rows:
        return np.zeros(0, np.int32)
    encoded = pc.dictionary_encode(table[column]).combine_chunks()
    codes = names.codes(encoded.dictionary.to_pylist()).astype(np.int32)
    return codes.take(np.asarray(np.from_dlpack(encoded.indices), np.int64))
