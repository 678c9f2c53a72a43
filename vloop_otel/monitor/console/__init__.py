"""The report page: one HTML file that needs nothing else and asks the network for nothing."""

import base64
import hashlib
import shlex
import time
from collections.abc import Collection
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from vloop_otel.model import units
from vloop_otel.monitor.analysis.show import gist, why
from vloop_otel.monitor.console.content import gather
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.selection import Selection


def render_page(
    store: Store,
    selection: Selection | None = None,
    now: float | None = None,
    disabled: Collection[str] = (),
    by: str | None = None,
) -> str:
    """The page for these runs, by default all that are stored, as it stands at `now` (epoch seconds).

    `disabled` names the alerts that the settings turn off. `by` is a key to group each loop by.
    """
    page = gather(store, selection or Selection(), time.time() if now is None else now, disabled, by)
    scripts = _scripts() if page.loops else {}
    template = _templates().get_template("page.html")
    return template.render(page=page, style=_asset("page.css"), scripts=scripts.values(), allowed=" ".join(scripts))


@cache
def _scripts() -> dict[str, Markup]:
    """Each script under its hash. The page's security policy lets these run, and no other."""
    return {
        f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'": Markup(code)
        for code in (get_plotlyjs(), _asset("page.js"))
    }


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    shows = (units.usd, units.percent, units.duration, units.when, units.counted, gist)
    environment.filters |= {show.__name__: show for show in shows}
    environment.filters |= {"number": _number, "span": _span, "runbook_line": _runbook_line}
    environment.tests["explained"] = why
    return environment


def _asset(name: str) -> Markup:
    return Markup((files(__name__) / "assets" / name).read_text(encoding="utf-8"))


def _number(value: float | None, places: int = 0) -> str:
    return units.UNKNOWN if value is None else f"{value:,.{places}f}"


def _span(seconds: float) -> str:
    """A duration that is not a measurement, and so needs no `.0`."""
    return units.duration(seconds).replace(".0 ", " ")


def _runbook_line(markdown: str, loop: str) -> Markup:
    """Code spans become HTML, with the loop's name filled in so that a command can be pasted."""
    parts = markdown.split("`")
    parts[1::2] = [Markup("<code>{}</code>").format(code.replace("LOOP", shlex.quote(loop))) for code in parts[1::2]]
    return Markup().join(parts)
