"""Templates, how values read in them, and the style and script that go with them."""

import base64
import hashlib
import re
import shlex
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from vloop_otel.model import units
from vloop_otel.model.attributes import OTHER
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.analysis.show import gist, why
from vloop_otel.monitor.console.links import ALL_TIME, PERIODS, Links
from vloop_otel.monitor.store.selection import Selection

# What is served, and what it is joined from. A saved file carries the style and `saved.js`.
ASSETS = {
    "console.css": ("base.css", "views.css"),
    "console.js": ("page.js", "charts.js", "live.js"),
    "saved.js": ("page.js", "charts.js"),
}
_TIME = re.compile(r"(\d{4}-\d\d-\d\d) (\d\d:\d\d) UTC")


def render(template: str, links: Links, **values: Any) -> str:
    return _environment().get_template(template).render(links=links, **values)


@cache
def asset(name: str) -> str:
    return "\n".join((files(__package__) / "assets" / part).read_text(encoding="utf-8") for part in ASSETS[name])


@cache
def digest(name: str) -> str:
    """It lets a browser keep an asset for good, and a saved file's security policy name it."""
    return base64.b64encode(hashlib.sha256(asset(name).encode()).digest()).decode()


def number(value: float | None, places: int = 0) -> str:
    return units.UNKNOWN if value is None else f"{value:,.{places}f}"


def span(seconds: float) -> str:
    """A length of time that is not a measurement: in its two largest units."""
    minutes = max(int(seconds), 0) // units.MINUTE
    parts = ((minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60 * (minutes < 1440), "min"))
    return " ".join(f"{count:,} {unit}" for count, unit in parts if count) or f"{max(int(seconds), 0)} s"


def _time(epoch: float, seconds: bool = False) -> Markup:
    """The script rewrites it in the reader's zone."""
    mark = Markup('<time datetime="{}"{}>{}</time>')
    return mark.format(units.iso(epoch), " data-seconds" * seconds, units.when(epoch))


def _with_times(text: str) -> Markup:
    """An alert's own words, with their times marked like any other."""
    return Markup(_TIME.sub(r'<time datetime="\1T\2Z">\g<0></time>', str(Markup.escape(text))))


def _headline(alert: Alert) -> str:
    text = alert.summary.removeprefix(f"{alert.place}: ").removeprefix(f"{alert.loop}: ")
    return text[:1].upper() + text[1:]


def _runbook_line(markdown: str, loop: str = "", incident: str = "") -> Markup:
    """Code spans become HTML, with the loop and the incident filled in so that a command can be pasted."""
    if incident:
        markdown = markdown.replace("`vloop accept LOOP`", f"`vloop accept LOOP --incident {incident}`")
    parts, name = markdown.split("`"), shlex.quote(loop or "LOOP")
    parts[1::2] = [Markup("<code>{}</code>").format(code.replace("LOOP", name)) for code in parts[1::2]]
    return Markup().join(parts)


def _narrowed(selection: Selection, key: str, value: str) -> Selection:
    if key == "loop":
        return replace(selection, loop=value)
    return replace(selection, matching={**selection.matching, key: value})


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        extensions=["jinja2.ext.do"],
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    shows = (units.usd, units.percent, units.duration, units.counted, units.iso, gist, why, number, span, shlex.quote)
    own = (_time, _with_times, _headline, _runbook_line, _narrowed)
    environment.filters |= {show.__name__.removeprefix("_"): show for show in (*shows, *own)}
    environment.tests["explained"] = why
    environment.globals |= {"asset": asset, "digest": digest, "PERIODS": [*PERIODS, ALL_TIME], "OTHER": OTHER}
    return environment
