"""The JSON API, one router a file."""

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from vloop_otel.monitor.server.api import actions, attempts, incidents, reading
from vloop_otel.monitor.server.api.parameters import known_parameters
from vloop_otel.monitor.server.errors import Error

# For the description only: the guard has checked it by now.
_TOKEN = HTTPBearer(auto_error=False, description="VLOOP_TOKEN. VLOOP_INGEST_TOKEN serves for POST /attempts alone.")

router = APIRouter(
    prefix="/api/v1",
    dependencies=[Depends(known_parameters), Depends(_TOKEN)],
    responses={"4XX": {"model": Error}, "5XX": {"model": Error}},
)
router.include_router(reading.router)
router.include_router(incidents.router)
router.include_router(actions.router)
router.include_router(attempts.router)
