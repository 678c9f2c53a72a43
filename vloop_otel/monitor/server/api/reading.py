"""The routes that read. They evaluate nothing."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Query, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from vloop_otel.model.answer import FROM_COMMAND, ROW_COUNT, Answer
from vloop_otel.model.errors import InputError
from vloop_otel.monitor import answers
from vloop_otel.monitor.alerts.state import last_evaluated
from vloop_otel.monitor.analysis.runs import LARGEST_PAGE, OUTCOME_FILTERS, PAGE, Sort
from vloop_otel.monitor.answers import Question
from vloop_otel.monitor.server.api import models
from vloop_otel.monitor.server.api.parameters import Choice, Period, Place, PlaceSince
from vloop_otel.monitor.server.backend import Backend, LaneName, Served

router = APIRouter()

By = Annotated[str | None, Query(description="Also group each loop by this dimension or attribute.")]
Attempts = Annotated[int | None, Query(ge=0, lt=2**32)]

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_TIMEOUTS_S: dict[LaneName, float] = {"quick": 60, "slow": 300, "bulk": 3600}
_EXPORTS = {"jsonl": "application/jsonl", "parquet": "application/vnd.apache.parquet"}


@router.get("/report", response_model=models.Report)
async def report(request: Request, backend: Served, chosen: Period, by: By = None) -> Response:
    """What `vloop report --json` prints."""
    return await _answer(request, backend, chosen, partial(answers.report, by=by))


@router.get("/page", response_model=models.Page)
async def page(request: Request, backend: Served, chosen: Period, by: By = None) -> Response:
    """The file that `vloop report --html` writes."""
    return await _answer(request, backend, chosen, partial(answers.page, by=by), "slow")


@router.get("/alerts", response_model=models.Alerts)
async def alerts(request: Request, backend: Served, chosen: Place) -> Response:
    """What `vloop check --json` prints. While evaluation fails, a list without a page is withheld with 503."""

    def current(asked: Question) -> Answer:
        answer = answers.alerts(asked)
        paging = any(alert["severity"] == "page" and not alert.get("silenced") for alert in answer.document["alerts"])
        if not paging and (backend.monitor.error or backend.is_stalled(last_evaluated(asked.store))):
            raise HTTPException(503, "Alerts are not being evaluated, so a page may be due. The server's log says why.")
        return answer

    await backend.first_evaluation()
    return await _answer(request, backend, chosen, current)


@router.get("/runs", response_model=models.Runs)
async def runs(
    request: Request,
    backend: Served,
    chosen: Period,
    outcome: Annotated[str | None, Query(description=f"One of: {', '.join(OUTCOME_FILTERS)}.")] = None,
    fingerprint: Annotated[str | None, Query(description="Only runs that were rejected for this cause.")] = None,
    stuck: bool | None = None,
    stuck_on: Annotated[str | None, Query(description="Only runs that were stuck on this fingerprint.")] = None,
    stage: Annotated[str | None, Query(description="Only runs that this stage rejected.")] = None,
    min_attempts: Attempts = None,
    max_attempts: Attempts = None,
    sort: Sort = "newest",
    limit: Annotated[int, Query(ge=1, le=LARGEST_PAGE)] = PAGE,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> Response:
    """A page of runs, open ones included. The newest is the last to start."""
    wanted: dict[str, Any] = {"outcome": outcome, "fingerprint": fingerprint, "stuck": stuck, "stuck_on": stuck_on}
    wanted |= {"stage": stage, "min_attempts": min_attempts, "max_attempts": max_attempts}
    listing = partial(answers.runs, sort=sort, limit=limit, cursor=cursor, **wanted)
    return await _answer(request, backend, chosen, listing)


@router.get("/runs/{run_id:text}", response_model=models.Run)
async def run(request: Request, backend: Served, chosen: Place, run_id: str) -> Response:
    """What `vloop show --json` prints. The start of an id, or a trace's id, will do if only one run has it."""
    return await _answer(request, backend, chosen, partial(answers.run, run_id=run_id))


@router.get("/advice", response_model=models.Advice)
async def advice(request: Request, backend: Served, chosen: Period) -> Response:
    """What `vloop advise --json` prints."""
    return await _answer(request, backend, chosen, answers.advice, "slow")


@router.get("/compare", response_model=models.Comparison)
async def compare(
    request: Request,
    backend: Served,
    chosen: Period,
    gate_on: Annotated[list[str], Query(default_factory=list)],
    baseline: str | None = None,
    candidate: str | None = None,
    by: Annotated[str | None, Query(description="What the two names are, if that is unclear.")] = None,
    level: float = 0.05,
    tolerance: float = 0,
) -> Response:
    """What `vloop compare --json` prints."""
    gate: dict[str, Any] = {"level": level, "tolerance": tolerance, "gate_on": gate_on}
    comparing = partial(answers.compare, baseline=baseline, candidate=candidate, by=by, **gate)
    return await _answer(request, backend, chosen, comparing, "slow")


@router.get("/backtest", response_model=models.Backtest)
async def backtest(request: Request, backend: Served, chosen: PlaceSince) -> Response:
    """What `vloop backtest --json` prints. It stores nothing and notifies no one."""
    return await _answer(request, backend, chosen, answers.backtest, "bulk")


@router.get("/export", response_class=Response, responses={200: {"content": {kind: {} for kind in _EXPORTS.values()}}})
async def export(
    request: Request,
    backend: Served,
    chosen: Period,
    file_format: Annotated[Literal["jsonl", "parquet"], Query(alias="format")] = "jsonl",
    import_format: bool = False,
    verdict: Literal["accepted", "rejected", "unverified"] | None = None,
) -> Response:
    """The file that `vloop export` writes."""
    if import_format and verdict:
        raise InputError("verdict would leave attempts out of their runs. Use it without import_format.")

    def write() -> tuple[IO[bytes], int]:
        from vloop_otel.monitor.transfer.export import Export

        asked = _question(request, backend, chosen)
        asked.require_names()
        file = tempfile.TemporaryFile()  # noqa: SIM115 (whole before its first byte goes, so that a failure has a status)
        return file, Export(asked.store, asked.selection, import_format, verdict).write(file, file_format)

    file, rows = await backend.read_exactly(write, _TIMEOUTS_S["bulk"], "bulk")
    headers = {**_HEADERS, ROW_COUNT: str(rows), "Content-Length": str(file.tell())}
    return StreamingResponse(_pieces(file), headers=headers, media_type=_EXPORTS[file_format])


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, 2**18), b"")


def _question(request: Request, backend: Backend, chosen: Choice) -> Question:
    now = backend.clock()
    return Question(backend.store, backend.settings, now, chosen(now), lenient=FROM_COMMAND in request.headers)


async def _answer(
    request: Request, backend: Backend, chosen: Choice, answer: Callable[[Question], Answer], lane: LaneName = "quick"
) -> Response:
    from_command = FROM_COMMAND in request.headers

    def encoded() -> bytes:
        found = answer(_question(request, backend, chosen))
        return orjson.dumps(found if from_command else found.document, default=float)  # numpy's floats

    if from_command:
        body = await backend.read_exactly(encoded, _TIMEOUTS_S[lane], lane)
    else:
        key = request.scope["path"], *sorted(request.query_params.multi_items())
        body = await backend.read(key, encoded, _TIMEOUTS_S[lane], lane)
    return Response(body, headers=_HEADERS, media_type="application/json")
