"""OTLP logs in binary protobuf.

The request is opened one level at a time, through messages whose children stay bytes. So records are counted before
any is built, other programs' logs are never parsed, and an attribute that repeats is decoded once.
"""

from typing import Any, Final

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from vloop_otel.model.validation import MAX_NAME, TEXT_FIELDS
from vloop_otel.otlp.decode import (
    FIELDS,
    KIND,
    MAX_ATTRIBUTES,
    NOT_OURS,
    BadRequestError,
    Decoded,
    TooLargeError,
    checked,
    fill_from_record,
)

_KIND_KEY: Final = KeyValue(key=KIND).SerializeToString()
_SERVICE_KEY: Final = KeyValue(key="service.name").SerializeToString()
_MAX_ATTRIBUTE_BYTES: Final = 2**19  # over the longest text that is kept, at four bytes a character
_MAX_ATTRIBUTES_IN_ALL: Final = 1_000_000


def _shallow(*, lists: dict[str, int], blobs: dict[str, int], times: dict[str, int]) -> Any:
    """The parser of a message with only these fields, by their numbers in opentelemetry-proto."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="shallow.proto", syntax="proto3")
    message = file.message_type.add(name="Shallow")
    for fields, kind, label in (
        (lists, field.TYPE_BYTES, field.LABEL_REPEATED),
        (blobs, field.TYPE_BYTES, field.LABEL_OPTIONAL),
        (times, field.TYPE_FIXED64, field.LABEL_OPTIONAL),
    ):
        for name, number in fields.items():
            message.field.add(name=name, number=number, type=kind, label=label)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Shallow")).FromString


_list = _shallow(lists={"items": 1}, blobs={}, times={})  # the request, and a resource
_group = _shallow(lists={"items": 2}, blobs={"about": 1}, times={})  # ResourceLogs and ScopeLogs
_record = _shallow(lists={"attributes": 6}, blobs={"trace_id": 9, "span_id": 10}, times={"ts": 1})


class _Attributes(dict[bytes, tuple[str, object]]):
    def __missing__(self, raw: bytes) -> tuple[str, object]:
        if len(raw) > _MAX_ATTRIBUTE_BYTES:
            raise TooLargeError(f"An attribute of an event may take {_MAX_ATTRIBUTE_BYTES:,} bytes.")
        pair = KeyValue.FromString(raw)
        result: tuple[str, object] = NOT_OURS
        if name := FIELDS.get(pair.key):
            value = pair.value
            if name in TEXT_FIELDS and 0 < len(text := value.string_value) <= MAX_NAME:
                result = name, text  # ids, which seldom repeat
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


def _decode(body: bytes) -> Decoded:
    decoded = Decoded()
    attribute = _Attributes().__getitem__
    attributes_left = _MAX_ATTRIBUTES_IN_ALL
    resources = _list(body).items
    decoded.expect(len(resources))
    for resource in map(_group, resources):
        decoded.expect(len(resource.items))
        service = _service(resource.about)
        for scope in map(_group, resource.items):
            decoded.expect(len(scope.items))
            for raw in scope.items:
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
                if "ts" not in fields or ("trace_id" not in fields and record.trace_id):
                    fill_from_record(fields, record.ts, record.trace_id.hex(), record.span_id.hex())
                decoded.add(fields, service)
    return decoded


def _service(resource: bytes) -> str:
    for raw in _list(resource).items[:MAX_ATTRIBUTES]:
        if raw.startswith(_SERVICE_KEY) and len(raw) <= _MAX_ATTRIBUTE_BYTES:
            return KeyValue.FromString(raw).value.string_value
    return ""
