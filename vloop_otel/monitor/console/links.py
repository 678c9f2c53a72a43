"""The address of each view. All of a view's state is in its address."""

from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.store.selection import Selection

PERIODS = {"1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
ALL_TIME = "all"
IN_QUERY = "-"  # stands in a path for a name that a parameter gives

Value = str | int | list[str] | None


@dataclass(frozen=True)
class Links:
    """Addresses are relative, so that a proxy may serve the console under a path. In a saved file each is empty."""

    now: float
    path: str | None = None  # of the request, as it was sent; None for a saved file
    query: tuple[tuple[str, str], ...] = ()

    @property
    def live(self) -> bool:
        return self.path is not None

    def to(self, route: str, /, **params: Value) -> str:
        if self.path is None:
            return ""
        query = urlencode({name: value for name, value in params.items() if value is not None}, True, safe=":")
        return ("../" * (self.path.count("/") - 1) or "./") + route + f"?{query}" * bool(query)

    def here(self, **changes: Value) -> str:
        """This view from its first page, with some parameters changed. None removes one."""
        kept: dict[str, Value] = {name: self.values(name) for name, _ in self.query if name not in ("page", "cursor")}
        return self.to((self.path or "").removeprefix("/"), **kept | changes)

    def values(self, name: str) -> list[str]:
        return [value for each, value in self.query if each == name and value]

    def loop(self, name: str, selection: Selection | None = None, **more: Value) -> str:
        params = self._params(selection) if selection else {}
        if selection and selection.since is None:
            params["since"] = ALL_TIME
        return self._named("loops", "loop", name, params | {"loop": None} | more)

    def runs(self, selection: Selection, **filters: Value) -> str:
        return self.to("runs", **self._params(selection) | filters)

    def run(self, run_id: str, loop: str | None = None) -> str:
        return self._named("runs", "id", run_id, {"loop": loop})

    def incident(self, incident_id: str) -> str:
        return self.to(f"incidents/{quote(incident_id, safe='')}")

    def period(self, selection: Selection) -> str | None:
        """The name of the selection's period, if it is one of the usual ones."""
        if selection.until is not None:
            return None
        usual = (name for name, seconds in PERIODS.items() if self.now - seconds == selection.since)
        return ALL_TIME if selection.since is None else next(usual, None)

    def _named(self, route: str, parameter: str, name: str, params: dict[str, Value]) -> str:
        if name not in (".", ".."):  # a browser resolves these, however they are encoded
            return self.to(f"{route}/{quote(name, safe='')}", **params)
        return self.to(f"{route}/{IN_QUERY}", **params | {parameter: name})

    def _params(self, selection: Selection) -> dict[str, Value]:
        environment = selection.environment or None  # an empty parameter means any, so runs without one need `where`
        pairs = selection.matching.items()
        return {
            "loop": selection.loop,
            "environment": environment,
            "where": [f"{key}={value}" for key, value in pairs if not (key == "environment" and environment)],
            "since": None if selection.since is None else self.period(selection) or _minute(selection.since),
            "until": None if selection.until is None else _minute(selection.until),
        }


def _minute(epoch: float) -> str:
    return f"{datetime.fromtimestamp(epoch, UTC):%Y-%m-%dT%H:%M}Z"
