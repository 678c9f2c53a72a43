"""OTLP logs in binary protobuf.

The request is opened one level at a time, through copies of OpenTelemetry's messages whose children stay bytes. So
records are counted before any is built, other programs' logs are never parsed, and an attribute that repeats is decoded
once. Parsed whole, 16 MiB of empty records take 1 GB instead of 0.3, and ordinary events a fifth longer.
"""

import math
from functools import cache
from typing import Any, Final

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, LogsData, ResourceLogs, ScopeLogs
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from vloop_otel.model.events import FIELD_TYPES, SCOPE
from vloop_otel.model.validation import LARGEST, LONGEST, MAX_NAME, TIME_FIELDS
from vloop_otel.otlp import decode
from vloop_otel.otlp.decode import FIELDS, MAX_ATTRIBUTES, BadRequestError, Decoded, TooLargeError, checked

_KIND_KEY: Final = KeyValue(key=decode.KIND).SerializeToString()
_RESOURCE_KEYS: Final = tuple(
    KeyValue(key=key).SerializeToString() for keys in decode.RESOURCE_KEYS.values() for key in keys
)
_OUR_SCOPE: Final = InstrumentationScope(name=SCOPE).SerializeToString()
_ABOVE: Final = dict.fromkeys(LARGEST, 0) | dict.fromkeys(TIME_FIELDS, decode.LEAST_NANOSECONDS)
_MAX_ATTRIBUTE_BYTES: Final = 2**19  # over the longest text that is kept, at four bytes a character
_MAX_ATTRIBUTES_IN_ALL: Final = 1_000_000


@cache
def _shallow(official: Any) -> Any:
    """The parser of a message that has bytes in place of the official one's texts and children."""
    file = FileDescriptorProto(name="shallow.proto", syntax="proto3")
    official.CopyToProto(message := file.message_type.add())
    for field in message.field:
        if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING, field.TYPE_ENUM):
            field.type = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.TYPE_BYTES
            field.ClearField("type_name")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(message.name)).FromString


_request, _resource_logs, _scope_logs = (_shallow(each.DESCRIPTOR) for each in (LogsData, ResourceLogs, ScopeLogs))
_resource, _record = (_shallow(each.DESCRIPTOR) for each in (Resource, LogRecord))


class _Attributes(dict[bytes, tuple[str, object]]):
    def __missing__(self, raw: bytes) -> tuple[str, object]:
        if len(raw) > _MAX_ATTRIBUTE_BYTES:
            raise TooLargeError(f"An attribute of an event may take {_MAX_ATTRIBUTE_BYTES:,} bytes.")
        pair = KeyValue.FromString(raw)
        result: tuple[str, object] = decode.NOT_OURS
        if name := FIELDS.get(pair.key):
            value = pair.value
            # Ids, times and durations seldom repeat, so the plain ones skip the full check.
            if name in LONGEST and 0 < len(text := value.string_value) <= MAX_NAME:
                result = name, text
            elif name in LARGEST and _ABOVE[name] < (whole := value.int_value) <= LARGEST[name]:
                result = name, whole
            elif FIELD_TYPES[name] is float and 0 < (number := value.double_value) < math.inf:
                result = name, number
            else:
                which = value.WhichOneof("value")
                result = checked(name, which and getattr(value, which))
        self[raw] = result
        return result


def decode_protobuf(body: bytes) -> Decoded:
    try:
        return _decode(body)
    except DecodeError as error:
        raise BadRequestError("The body is not an OTLP ExportLogsServiceRequest in binary protobuf.") from error


def count_protobuf(body: bytes, signal: decode.Signal) -> int:
    """How many spans or data points a request holds. None of them is opened."""
    parts = Decoded()

    def count(message: bytes, official: Any, depth: int) -> int:
        parsed, total = _shallow(official)(message), 0
        for name in decode.NESTING[signal][depth]:
            children = getattr(parsed, name)
            if depth + 1 == len(decode.NESTING[signal]):
                return len(children)
            if children:
                children = [children] if isinstance(children, bytes) else children
                parts.expect(len(children))
                total += sum(count(child, official.fields_by_name[name].message_type, depth + 1) for child in children)
        return total

    try:
        return count(body, (TracesData if signal == "traces" else MetricsData).DESCRIPTOR, 0)
    except DecodeError as error:
        raise BadRequestError(f"The body is not an OTLP request of {signal} in binary protobuf.") from error


def _decode(body: bytes) -> Decoded:
    decoded = Decoded()
    attribute = _Attributes().__getitem__
    attributes_left = _MAX_ATTRIBUTES_IN_ALL
    resources = _request(body).resource_logs
    decoded.expect(len(resources))
    for resource in map(_resource_logs, resources):
        decoded.expect(len(resource.scope_logs))
        shared = _shared(resource.resource)
        for scope in map(_scope_logs, resource.scope_logs):
            decoded.expect(len(scope.log_records))
            ours = scope.scope.startswith(_OUR_SCOPE)
            for raw in scope.log_records:
                if _KIND_KEY not in raw:
                    decoded.ignored += 1
                    continue
                record = _record(raw)
                attributes = record.attributes
                if len(attributes) > MAX_ATTRIBUTES:
                    decoded.reject(f"an event may have {MAX_ATTRIBUTES} attributes")
                    continue
                if (attributes_left := attributes_left - len(attributes)) < 0:
                    raise TooLargeError(f"A request may hold {_MAX_ATTRIBUTES_IN_ALL:,} attributes.")
                fields = dict(map(attribute, attributes[:]))
                if "ts" in fields and ("trace_id" in fields or not record.trace_id):
                    decoded.add(fields, shared, ours)
                else:
                    time = record.time_unix_nano or record.observed_time_unix_nano
                    decoded.add(fields, shared, ours, (time, record.trace_id.hex(), record.span_id.hex()))
    return decoded


def _shared(resource: bytes) -> dict[str, str]:
    wanted = (raw for raw in _resource(resource).attributes[:MAX_ATTRIBUTES] if raw.startswith(_RESOURCE_KEYS))
    pairs = (KeyValue.FromString(raw) for raw in wanted if len(raw) <= _MAX_ATTRIBUTE_BYTES)
    return decode.resource_fields({pair.key: pair.value.string_value for pair in pairs})
