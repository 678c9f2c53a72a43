"""`POST /api/v1/attempts`: `vloop import` over HTTP, for attempts as they happen."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.server.backend import Served
from vloop_otel.monitor.transfer.importing.columns import parse_attributes, parse_mapping
from vloop_otel.monitor.transfer.importing.ledger import EXAMPLES
from vloop_otel.monitor.transfer.importing.source import ImportOptions
from vloop_otel.monitor.transfer.importing.values import option_name

router = APIRouter()

_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"type": "array", "items": {"type": "object"}}},
        "application/x-ndjson": {"schema": {"type": "string"}},
    },
}


class Receipt(BaseModel):
    """Each row is in one of the first four counts."""

    stored: int
    already_stored: int
    skipped: int = Field(description="Bad rows with `skip-bad`, and rows beyond the limits on loops and environments.")
    expired: int = Field(description="Rows of runs that started before the store's retention.")
    labels: int = Field(description="Labels that were stored.")
    errors: list[str] = Field(description="The place and cause of the first skipped rows.")
    notes: list[str]


@router.post("/attempts", openapi_extra={"requestBody": _BODY})
async def post_attempts(
    request: Request,
    backend: Served,
    mapping: Annotated[list[str], Query(alias="map", default_factory=list)],
    attribute: Annotated[list[str], Query(default_factory=list)],
    loop: str | None = None,
    environment: str | None = None,
    id_prefix: Annotated[str, Query(alias="id-prefix")] = "",
    zero_based: Annotated[bool, Query(alias="zero-based")] = False,
    price: bool = False,
    skip_bad: Annotated[bool, Query(alias="skip-bad")] = False,
) -> Receipt:
    """Store rows of the import format. The parameters are the options of `vloop import`."""
    options = ImportOptions(
        mapping=parse_mapping(mapping) | parse_attributes(attribute),
        loop=loop and option_name("loop", loop),
        environment=environment and option_name("environment", environment),
        id_prefix=id_prefix and option_name("id-prefix", id_prefix),
        zero_based=zero_based,
        price=price,
        skip_bad=skip_bad,
    )
    if not backend.monitor.ready:
        backend.require_store()
    try:
        post = await backend.receiver.take_rows(request, options)
    except InputError as error:
        raise InputError(f"{error} An option goes in the query, as in ?skip-bad=true.") from None
    ledger = post.source.ledger
    return Receipt(
        stored=post.stored,
        already_stored=post.already_stored,
        skipped=ledger.skipped,
        expired=ledger.expired,
        labels=post.labels,
        errors=ledger.examples[:EXAMPLES],
        notes=ledger.notes[:EXAMPLES],
    )
