"""Admission's checks and casts as SQL on `sent_<field>`, the text that a record gives for each field."""

from collections.abc import Callable
from typing import Final

from vloop_otel.model import validation
from vloop_otel.model.events import EVENT_VERSION, FIELD_TYPES, KINDS, MEASURES, NULLABLE, RANGES, SCOPE

RECORD_COLUMNS: Final = {
    "service": "toString(ServiceName)",
    "trace_id": "TraceId",
    "span_id": "SpanId",
    "ts": "toString(toUnixTimestamp64Nano(Timestamp))",
}
# The fields that make a refused record a loss. Its key comes from the record, so a replay counts once.
# The rest stay as sent, since each further function adds about 1 ms to every insert of the Collector.
_LOSS: Final = {
    "v": f"'{EVENT_VERSION}'",
    "kind": "'loss'",
    "id": "concat(refusal, '-', hex(sipHash128(sent_loop, sent_run_id, sent_id)))",
    "ts": "toString(toUnixTimestamp64Nano(now64(9)))",
    "started_at": RECORD_COLUMNS["ts"],
    "error": "refusal",
    "count": "'1'",
    **dict.fromkeys(("loop", "run_id", "trace_id", "attempt", "required_passes"), "''"),
}


def is_raw(sent: Callable[[str], str]) -> str:
    """Whether a record is from another SDK, or lacks what `finishing` gives. `sent` is the SQL of a field's text."""
    rejected, reason = f"{sent('verdict')} = 'rejected'", sent("reason")
    signs = (
        f"concat('', COLUMNS('^ScopeName$')) NOT IN ('', '{SCOPE}')",
        f"{sent('v')} = '' OR {sent('id')} = '' OR length({sent('ts')}) != 19",
        f"{sent('kind')} NOT IN ('label', 'exit', 'loss') AND length({sent('started_at')}) != 19",
        f"{rejected} AND {sent('template')} = '' AND ({sent('fingerprint')} = '' OR {reason} != '')",
        f"{sent('usd')} = '' AND {sent('model')} != '' AND {sent('input_tokens')} || {sent('output_tokens')} != ''",
    )
    return f"({sent('v')} IN ('', '{EVENT_VERSION}') AND ({' OR '.join(signs)}))"


def in_range(name: str) -> str:
    number = "toFloat64OrZero" if name in MEASURES else "toUInt64OrZero"
    return f"({RANGES[name].sql(f'{number}(sent_{name})')})"


def well_formed(name: str) -> str:
    """What `validation` asks of a field, as a condition on its text."""
    text, kind, conditions = f"sent_{name}", FIELD_TYPES[name], []
    if choices := validation.CHOICES.get(name) or (("true", "false") if kind is bool else ()):
        conditions.append(f"{text} IN {('', *choices)}")
    elif name in MEASURES:
        conditions.append(f"({text} = '' OR toFloat64OrNull({text}) IS NOT NULL)")
    elif kind is int:
        conditions.append(f"match({text}, '^[0-9]{{0,19}}$')")
    elif name in validation.ID_FIELDS:
        conditions.append(f"lengthUTF8({text}) <= {validation.MAX_NAME}")
    if kinds := [each for each, names in validation.REQUIRED.items() if name in names]:
        given = f"toUInt64OrZero({text}) > 0" if kind is int else f"{text} != ''"
        exempt = [each for each in KINDS if each not in kinds]
        conditions.append(f"({given} OR has({exempt}, sent_kind))" if exempt else given)
    return " AND ".join(conditions)


def column(name: str) -> str:
    kind, sent = FIELD_TYPES[name], f"sent_{name}"
    if name == "attributes":
        return "valid_attributes"
    if name == "started_at":
        sent = f"if(toInt64OrZero({sent}) = 0, sent_ts, {sent})"
    elif name in MEASURES:
        sent = f"if({in_range(name)}, {sent}, '')"
    text = f"if(refusal = '', {sent}, {_LOSS[name]})" if name in _LOSS else sent
    if name in validation.TIME_FIELDS:
        return f"fromUnixTimestamp64Nano(toInt64OrZero({text}), 'UTC')"
    if kind in (int, float):
        number = f"toFloat64Or{'Null' if name in NULLABLE else 'Zero'}({text})"
        return number if kind is float else f"toUInt64({number})"
    if kind is bool:
        return f"{text} = 'true'"
    return f"leftUTF8(toValidUTF8({text}), {validation.LONGEST.get(name, validation.MAX_NAME)})"
