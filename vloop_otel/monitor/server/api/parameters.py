"""Query parameters. One that is misspelt, empty or repeated would silently widen a question, so it is an error."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, get_origin

from fastapi import Depends, Query, Request
from fastapi.dependencies.models import Dependant
from starlette.convertors import PathConvertor, register_url_convertor

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.store.selection import Selection, parse_selection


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


class _AnyText(PathConvertor):
    regex = r"[\s\S]*"  # `path` stops at a line break


register_url_convertor("text", _AnyText())

_WHEN = "an age (30m, 24h, 7d) or an ISO date or time. It is taken to the minute."
Loop = Annotated[str | None, Query(description="Only this loop.")]
Environment = Annotated[str | None, Query(description="Only this one. For runs with none: `where=environment=`.")]
Where = Annotated[list[str], Query(default_factory=list, description="KEY=VALUE, of a dimension or an attribute.")]
Since = Annotated[str | None, Query(description=f"Only runs that ended since {_WHEN}")]
Until = Annotated[str | None, Query(description=f"Only runs that ended before {_WHEN}")]
Choice = partial[Selection]  # of the time, since an age counts back from when the question is answered


async def _place(where: Where, loop: Loop = None, environment: Environment = None) -> Choice:
    return partial(parse_selection, loop=loop, environment=environment, where=where)


Place = Annotated[Choice, Depends(_place)]


async def _place_since(place: Place, since: Since = None) -> Choice:
    return partial(place, since=since)


PlaceSince = Annotated[Choice, Depends(_place_since)]


async def _period(place: PlaceSince, until: Until = None) -> Choice:
    return partial(place, until=until)


Period = Annotated[Choice, Depends(_period)]
