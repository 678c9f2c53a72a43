import pytest

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import duration, parse_time, times, usd

NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (usd, None, "-"),
        (usd, 0, "$0.00"),
        (usd, 0.0002, "$0.0002"),
        (usd, 0.5, "$0.50"),
        (usd, -1234.567, "-$1,234.57"),
        (duration, 0.0757, "75.7 ms"),
        (duration, 0.9999, "1000 ms"),
        (duration, 90, "90.0 s"),
        (duration, 9000, "2.5 h"),
        (times, 60.0, "60x"),
        (times, 9.99, "10x"),
        (times, 0.017, "0.017x"),
        (times, 1.3e-05, "<0.001x"),
    ],
)
def test_figures_read_without_exponents_and_unknown_is_not_zero(show, value, text):
    assert show(value) == text


@pytest.mark.parametrize(
    ("text", "epoch"),
    [("24h", NOW - 86400), ("1.5 D", NOW - 129600), ("1970-01-02", 86400), ("1970-01-02T01:00+01:00", 86400)],
)
def test_a_time_is_an_age_or_iso_and_utc_unless_it_says_otherwise(text, epoch):
    assert parse_time(text, NOW) == epoch


def test_an_ambiguous_time_is_refused():
    with pytest.raises(InputError, match="Give an age"):
        parse_time("03/04/2026", NOW)
