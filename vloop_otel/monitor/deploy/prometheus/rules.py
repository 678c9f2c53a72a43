"""A rule file, and the promtool test that goes with it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from vloop_otel.model.catalog.alerts import AlertKind
from vloop_otel.monitor.alerts.alert import place_of
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.runbooks import annotations_of
from vloop_otel.monitor.deploy.text import Json, quoted

VALUE = '{{ $value | printf "%.2f" }}'
PERCENT = "{{ $value | humanizePercentage }}"
_PLACE = "{{ $labels.loop }}{{ with $labels.environment }} [{{ . }}]{{ end }}"


@dataclass(frozen=True)
class Rule:
    kind: AlertKind
    expr: str
    labels: Mapping[str, str]
    # `{value}` and `{LABEL}` stand for the alert's value and labels, and `{place}` for its loop and environment.
    summary: str
    value: str = VALUE
    wait: str | None = None
    of_incident: bool = False  # it has that label

    def to_json(self, options: RenderOptions) -> Json:
        labels = {name: f"{{{{ $labels.{name} }}}}" for name in ("stage", "notifier", "cause", "incident")}
        return {
            "alert": self.kind.name,
            "expr": self._where_enabled(options),
            **({"for": self.wait} if self.wait else {}),
            "labels": dict(self.labels),
            "annotations": self._annotations(options, value=self.value, place=_PLACE, **labels),
        }

    def fired(self, options: RenderOptions, value: str = "", **labels: str) -> Json:
        """The alert as a test expects it."""
        place = place_of(labels.get("loop", ""), labels.get("environment", ""))
        return {
            "exp_labels": {**labels, **self.labels},
            "exp_annotations": self._annotations(options, value=value, place=place, **labels),
        }

    def _where_enabled(self, options: RenderOptions) -> str:
        loops = options.exceptions(self.kind.name)
        if not loops or "{place}" not in self.summary:
            return self.expr
        named = " or ".join(
            f'label_replace(vector(1), "loop", {quoted(loop.replace("$", "$$"))}, "", "")' for loop in loops
        )
        return f"({self.expr})\n{'unless' if options.enabled(self.kind.name) else 'and'} on (loop) ({named})"

    def _annotations(self, options: RenderOptions, **fields: str) -> dict[str, str]:
        link = {"incident_url": options.incident_url(fields["incident"])} if self.of_incident else {}
        return {"summary": self.summary.format(**fields), **link, **annotations_of(self.kind, options)}


@dataclass(frozen=True)
class Case:
    """Series, and what fires at some moments. A check with no alerts says that the rule is quiet."""

    name: str
    series: Mapping[str, str]
    checks: list[Json]


@dataclass(frozen=True)
class RuleFile:
    name: str
    purpose: str
    rules: list[Rule]
    cases: list[Case]
    records: Mapping[str, str] = field(default_factory=dict)
    test_step: str = "1m"

    def to_json(self, options: RenderOptions) -> Json:
        records = [{"record": name, "expr": expr} for name, expr in self.records.items()]
        rules = [*records, *(rule.to_json(options) for rule in self.rules if options.needs_rule(rule.kind.name))]
        return {"groups": [{"name": f"vloop-{self.name}", "interval": "1m", "rules": rules}]}

    def test(self, options: RenderOptions) -> Json:
        tests = [
            {
                "name": case.name,
                "interval": self.test_step,
                "input_series": [{"series": name, "values": values} for name, values in case.series.items()],
                "alert_rule_test": [_without_disabled(each, options) for each in case.checks],
            }
            for case in self.cases
        ]
        return {"rule_files": [f"../{self.name}.rules.yaml"], "evaluation_interval": self.test_step, "tests": tests}


def _without_disabled(check: Json, options: RenderOptions) -> Json:
    name = check["alertname"]
    fired = [each for each in check["exp_alerts"] if options.enabled(name, each["exp_labels"].get("loop"))]
    return check | {"exp_alerts": fired}


def check(rule: Rule, minute: int, alerts: Iterable[Json] = ()) -> Json:
    return {"eval_time": f"{minute}m", "alertname": rule.kind.name, "exp_alerts": list(alerts)}
