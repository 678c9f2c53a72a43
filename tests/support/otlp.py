"""A loopback OTLP backend with scripted answers, and requests built with OpenTelemetry's own protobuf classes."""

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support.http import MockServer

_VALUE_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value", bytes: "bytes_value"}


def records_in(body):
    request = ExportLogsServiceRequest.FromString(body)
    return [record for each in request.resource_logs for scope in each.scope_logs for record in scope.log_records]


def attributes_of(owner):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes}


def events_in(body):
    return [{key.removeprefix("vloop."): v for key, v in attributes_of(record).items()} for record in records_in(body)]


def request_of(events):
    request = ExportLogsServiceRequest()
    records = request.resource_logs.add().scope_logs.add().log_records
    for event in events:
        attributes = records.add().attributes
        for name, value in event.items():
            setattr(attributes.add(key=f"vloop.{name}").value, _VALUE_FIELDS[type(value)], value)
    return request


class Backend(MockServer):
    """An OTLP receiver. Answer with `protobuf(...)` to give it a body."""

    def __init__(self, tls=None):
        super().__init__(tls=tls)
        self.posts = self.requests

    @property
    def events(self):
        """Those of the requests that were accepted, less the shipper's probes."""
        return [event for post in self.accepted for event in events_in(post.body) if event["id"] != "exit-probe"]

    def of_kind(self, kind):
        return [event for event in self.events if event["kind"] == kind]


def protobuf(status, message):
    return status, {"content-type": "application/x-protobuf"}, message.SerializeToString()
