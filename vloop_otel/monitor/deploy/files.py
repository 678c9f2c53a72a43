"""Everything that `vloop render` writes."""

from pathlib import Path

import jinja2

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.deploy.grafana import cost, fleet, loop, prometheus, provisioning, rejections, sql, verifiers
from vloop_otel.monitor.deploy.options import SECRETS, RenderOptions
from vloop_otel.monitor.deploy.prometheus import application_cases, served
from vloop_otel.monitor.deploy.runbooks import runbooks
from vloop_otel.monitor.deploy.text import GENERATED, as_json, as_yaml, quoted

CONTACT_POINTS = "alerts/grafana/contact-points.yaml"


def generate(options: RenderOptions) -> dict[str, str]:
    """Each file's text, by its path."""
    return _grafana(options) | _prometheus(options) | _exporters(options) | {"alerts/runbooks.md": runbooks()}


def write(directory: Path, options: RenderOptions, *, force: bool = False) -> list[str]:
    """Write the files and return their paths. Without `force`, nothing is written if one would replace another's."""
    files = generate(options)
    try:
        foreign = [name for name in files if (directory / name).exists() and not _is_ours(directory / name)]
        if foreign and not force:
            raise InputError(
                f"{directory} has files that `vloop render` did not write and would replace: {', '.join(foreign)}. "
                "Nothing was written. Choose another folder, or add --force."
            )
        for name in files:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (directory / name).write_text(text, encoding="utf-8", newline="\n")
        # Left over from an earlier render, it would stop Grafana for want of its secret.
        if CONTACT_POINTS not in files and _is_ours(directory / CONTACT_POINTS):
            (directory / CONTACT_POINTS).unlink()
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}. Choose another folder.") from error
    return sorted(files)


def _is_ours(path: Path) -> bool:
    return path.is_file() and GENERATED.encode() in path.read_bytes()


def _grafana(options: RenderOptions) -> dict[str, str]:
    files = {}
    for module in (fleet, loop, rejections, cost, verifiers, prometheus):
        board = module.dashboard(options)
        files[f"dashboards/{board['uid'].removeprefix('vloop-')}.json"] = sql.in_database(as_json(board), options)
    files["dashboards/provisioning/datasources/vloop.yaml"] = as_yaml(
        provisioning.datasources(options),
        "For Grafana's provisioning/datasources/. The hosts are those of exporters/compose.yaml.",
    )
    files["dashboards/provisioning/dashboards/vloop.yaml"] = as_yaml(
        provisioning.providers(options), "For Grafana's provisioning/dashboards/. The JSON files go in the path below."
    )
    files["alerts/grafana/rules.yaml"] = as_yaml(
        provisioning.rules(options),
        "For Grafana's provisioning/alerting/. Load it only if Grafana, and not `vloop serve`, is to notify.",
    )
    if points := provisioning.contact_points(options):
        names = ", ".join(SECRETS[contact] for contact in sorted(options.contacts))
        files[CONTACT_POINTS] = as_yaml(points, f"For Grafana's provisioning/alerting/. Its environment needs {names}.")
    return files


def _prometheus(options: RenderOptions) -> dict[str, str]:
    files = {}
    for rules in (served.health(options), served.incidents(options), application_cases.rule_file(options)):
        files[f"alerts/prometheus/{rules.name}.rules.yaml"] = as_yaml(rules.to_json(options), rules.purpose)
        files[f"alerts/prometheus/tests/{rules.name}.test.yaml"] = as_yaml(
            rules.test(options), "Run it with `promtool test rules`."
        )
    return files


def _exporters(options: RenderOptions) -> dict[str, str]:
    # Other brackets than Jinja's own, since Alertmanager's templates use those.
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("vloop_otel.monitor.deploy", "exporters"),
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        lstrip_blocks=True,
        trim_blocks=True,
    )
    templates.filters["quoted"] = quoted
    values = {
        "generated": GENERATED,
        "options": options,
        "secrets": {contact: SECRETS[contact] for contact in sorted(options.contacts)},
        "reader": provisioning.READER,
        "dashboards_path": provisioning.DASHBOARDS_PATH,
        **provisioning.TEMPLATES,
    }
    return {
        f"exporters/{name.removesuffix('.jinja')}": templates.get_template(name).render(values)
        for name in templates.list_templates(["jinja"])
    }
