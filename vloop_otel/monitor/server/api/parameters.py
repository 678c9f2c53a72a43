"""Query parameters. One that is misspelt, empty or repeated would silently widen a question, so it is an error."""

from collections.abc import Iterator
from typing import Any, get_origin

from fastapi import Request
from fastapi.dependencies.models import Dependant

from vloop_otel.model.errors import InputError


async def known_parameters(request: Request) -> None:
    known = dict(_declared(request.scope["route"].dependant))
    for name in request.query_params:
        values = request.query_params.getlist(name)
        if name not in known:
            raise InputError(f"There is no parameter {name!r}. This route takes {', '.join(known) or 'none'}.")
        if "" in values:
            raise InputError(f"The parameter {name} is empty. Give it a value, or leave it out.")
        if len(values) > 1 and get_origin(known[name]) is not list:
            raise InputError(f"The parameter {name} is given {len(values)} times. Give it once.")


def _declared(dependant: Dependant) -> Iterator[tuple[str, Any]]:
    for each in dependant.dependencies:
        yield from _declared(each)
    for field in dependant.query_params:
        yield field.alias, field.field_info.annotation
