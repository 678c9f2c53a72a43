"""vloop.toml, as people save and type it."""

import re
from pathlib import Path

import pytest

from tests.support.needs import ROOT
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.settings import Retention, Settings, load_settings
from vloop_otel.monitor.settings.alerts import AlertOptions
from vloop_otel.monitor.settings.notifiers import AlertmanagerOptions, PagerDutyOptions

SAMPLE = """\
# Réglages de l'équipe
abandon_after = "2h"

[alerts]
min_shift = 0.2
slow_attempts = 4

[loops."résumé"]
min_shift = 0.5

[retention]
events = "2w"
rollups = "forever"

[notifiers.pagerduty]

[notifiers.team]
type = "slack"
loops = ["résumé"]
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(content):
    Path("vloop.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_settings()


def test_without_a_file_everything_is_kept_and_no_one_is_notified():
    settings = load_settings()
    assert (settings.abandon_after_s, settings.retention.events_days, settings.notifiers) == (3600, None, {})


def test_a_loop_overrides_only_what_it_sets_and_no_secret_is_needed_to_read_the_file():
    settings = load(SAMPLE)
    assert (settings.alerts_for("résumé").min_shift, settings.alerts_for("résumé").slow_attempts) == (0.5, 4)
    assert settings.alerts_for("other").min_shift == 0.2
    assert (settings.abandon_after_s, settings.retention.events_days) == (7200, 14)
    assert [each.type for each in settings.notifiers.values()] == ["pagerduty", "slack"]


def test_a_loop_adds_its_own_limits_to_the_common_ones():
    options = load('[alerts]\nmax_run_usd = 5\n[loops.a]\nmax_run_age = "2h"').alerts_for("a")
    assert (options.max_run_usd, options.max_run_age, options.max_run_attempts) == (5, 7200, None)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_and_line_endings_change_nothing(encoding, ending):
    assert load(SAMPLE.replace("\n", ending).encode(encoding)) == load(SAMPLE)


def test_spaces_from_a_web_page_change_nothing_outside_quotes():
    assert load(SAMPLE.replace(" = ", "\xa0=\xa0") + "\ufeff\n") == load(SAMPLE)
    assert list(load('[loops."a\xa0b"]').loops) == ["a\xa0b"]


def test_a_type_may_have_capitals_and_a_name_either_form_of_its_accents():
    settings = load('[notifiers.PagerDuty]\n[loops."cafe\u0301"]\nmin_shift = 1')
    assert settings.notifiers["PagerDuty"].type == "pagerduty"
    assert settings.alerts_for("caf\xe9").min_shift == settings.alerts_for("cafe\u0301").min_shift == 1


def test_vloop_config_names_the_file(monkeypatch, tmp_path):
    monkeypatch.setenv("VLOOP_CONFIG", str(tmp_path / "other.toml"))
    with pytest.raises(InputError, match="does not exist"):
        load_settings()
    (tmp_path / "other.toml").write_text('abandon_after = "90s"')
    assert load("not even read").abandon_after_s == 90


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('abandon_afer = "1h"', "abandon_afer is not a setting. The nearest is abandon_after."),
        ("[alert]", "The nearest is alerts"),
        ("[loops.a]\nMin-Shift = 1", "loops.a.Min-Shift is not a setting. The nearest is min_shift."),
        ('[retention]\nevents_days = "3d"', "The nearest is events"),
        (
            '[notifiers.pagerduty]\nroutingkey = "x"',
            "notifiers.pagerduty.routingkey is not a setting. The nearest is routing_key",
        ),
        ("[notifiers.slak]", 'Write type = "slack"'),
        ("[notifiers.team]", "Add `type`; the types are alertmanager, pagerduty, slack, webhook"),
        ("[slack]", "The heading is [notifiers.slack]"),
        ("min_shift = 1", "Move it under [alerts]"),
        ('[alerts]\npublic_url = "http://a"', "Move it above the first [heading]"),
        ("[loops.etl.daily]\nmin_shift = 1", '[loops."etl.daily"]'),
        ("[alerts]\nzzz = 1", "The settings here are false_pages_per_month, "),
        ("[alerts]\nmin_shift = true", "alerts.min_shift cannot be true or false"),
        ("[alerts]\nmin_shift = nan", "must be a finite number"),
        ("[alerts]\nstuck_share = 35", "stuck_share must be less than or equal to 1"),
        ("[alerts]\nmin_acceptance = 90", "min_acceptance must be a share above 0 and below 1: write 0.9 for 90%"),
        ('[loops.a]\nmax_usd_per_day = "$50"', "loops.a.max_usd_per_day must be a plain number"),
        ("[alerts]\nmax_run_usd = 0", "max_run_usd must be greater than 0"),
        ("[alerts]\nmax_run_attempts = 2.5", "max_run_attempts must be a whole number"),
        ("[alerts]\nmax_run_age = 60", "alerts.max_run_age must be a length of time with its unit"),
        ("[alerts]\nmin_shift = 0,2", "decimal point"),
        ("[alerts]\nmin_shift = 20%", "0.1 for 10%"),
        ('[alerts]\ndisabled = ["CostDrif"]', "CostDrift"),
        ('[alerts]\ndisabled = "CostDrift"', "must be a list"),
        ("[alerts]\n[alerts]", "once"),
        ("abandon_after = 60", "with its unit"),
        ("abandon_after = 1h", "(at line 1, column 18). Give each"),
        ("abandon_after = \u201c1h\u201d", "straight quotes"),
        ("abandon_after: 1h", "name = value"),
        ("[loops.my loop]", '[loops."my loop"]'),
        ('[retention]\nevents = "12h"', "whole days"),
        ('[retention]\nevents = "30d"\nrollups = "7d"', "at least as long as events"),
        ('[retention]\nrollups = "7d"', "at least as long as events"),
        ("[notifiers.webhook]", "notifiers.webhook.url is required"),
        ('[[notifiers]]\ntype = "slack"', "notifiers must be a table"),
        ('[notifiers.slack]\nseverities = ["critical"]', "must be 'page' or 'ticket'"),
        ('[notifiers.alertmanager]\nurl = "http://a"\nlabels = {"a.b" = "c"}', "letters, digits and _"),
        ('[notifiers.alertmanager]\nurl = "http://a"\nlabels = {loop = "c"}', "must leave loop to vloop"),
        pytest.param("a = " + "[" * 50_000, "nested too deeply", id="deep arrays"),
        pytest.param("a = " + "{a=" * 20 + "1" + "}" * 20, "a is not a setting", id="deep tables"),
        pytest.param("a." * 400_000 + "a = 1", "nested too deeply", id="a deep key"),
        pytest.param("#" * (2**20 + 1), "limit of 1 MiB", id="too large"),
        pytest.param("a = " + "9" * 5000, "not valid TOML", id="a huge number"),
        pytest.param("a = 1".encode("utf-16") + b"x", "Save it again as UTF-8", id="a broken encoding"),
        pytest.param(bytes(range(256)), "not valid TOML", id="not text"),
    ],
)
def test_a_fault_is_refused_with_its_place_and_its_fix(content, message):
    with pytest.raises(InputError, match=f"^vloop.toml: .*{re.escape(message)}"):
        load(content)


@pytest.mark.parametrize("line", ['url = "hooks.example/s3cret"', 'url = "s3cret', 'urll = "s3cret"', "url = s3cret"])
def test_no_refusal_repeats_a_value(line):
    with pytest.raises(InputError) as refused:
        load(f"[notifiers.slack]\n{line}")
    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize("page", ["operations/paging.md", "reference/settings.md"])
def test_the_examples_in_the_docs_are_valid(page):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        assert load(example) != Settings()


@pytest.mark.parametrize("model", [Settings, AlertOptions, Retention, AlertmanagerOptions, PagerDutyOptions])
def test_the_reference_lists_every_setting(model):
    page = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
    names = [field.alias or name for name, field in model.model_fields.items()]
    assert [name for name in names if not re.search(rf"`\[?{name}\b", page)] == []
