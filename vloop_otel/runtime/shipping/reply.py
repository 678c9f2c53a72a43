"""What a backend's answer means for the batch that was sent, whichever protocol carried it."""

from enum import Enum, auto
from typing import NamedTuple

from vloop_otel.runtime.shipping import forks


class Answer(Enum):
    TAKEN = auto()
    TOO_LARGE = auto()
    REFUSED = auto()  # this batch will never be taken
    BUSY = auto()  # the specification's retryable answers
    UNREACHABLE = auto()
    DOUBTFUL = auto()  # such as 401, 404 or 500: more likely the backend's or a setting's fault than the batch's


class Reply(NamedTuple):
    answer: Answer
    detail: str = ""
    retry_after: float = 0.0  # seconds
    rejected: int = 0  # records that a partial success left out


def printable(text: str) -> str:
    """A backend's words, fit for one line of a log."""
    return "".join(char if char.isprintable() else " " for char in text[:300]).strip()


def taken(body: bytes, *, json: bool = False) -> Reply:
    """Read an ExportLogsServiceResponse. One that cannot be read is still a success."""
    if body.strip() in (b"", b"{}"):
        return Reply(Answer.TAKEN)
    with forks.held_off():
        from google.protobuf import json_format, message
        from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

    response = ExportLogsServiceResponse()
    try:
        if json:
            json_format.Parse(body, response, ignore_unknown_fields=True)
        else:
            response.ParseFromString(body)
    except (message.DecodeError, json_format.ParseError, ValueError):
        return Reply(Answer.TAKEN)
    partial = response.partial_success
    return Reply(Answer.TAKEN, printable(partial.error_message), rejected=max(partial.rejected_log_records, 0))
