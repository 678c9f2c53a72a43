"""Secrets go, and the message around them stays."""

import pytest

from tests.reasons.spellings import DOUBTFUL, HARMLESS, SURE, UNTOLD, messages
from vloop_otel.model.attributes import decode, encode
from vloop_otel.reasons.describe import describe
from vloop_otel.reasons.scrub import scrub, scrub_attribute

# Put together here, so that secret scanners do not take this file for a leak.
BODY = "a1b2c3d4" * 3
KEY_EDGE = "-----{} RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    "secret",
    [
        *(prefix + BODY for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "hf_", "xoxb-", "AIza", "glpat-")),
        "AKIA" + "ABCD2345" * 2,
        "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
        "wJa1rXU7nFEMI/K7MDeNG/bPx3fiCY9zXAmP4EkEy",
        f"{KEY_EDGE.format('BEGIN')}\nProc-Type: 4\nMIIE\nabcd\n{KEY_EDGE.format('END')}",
    ],
)
def test_a_key_is_known_by_its_shape(secret):
    assert scrub(f"refused '{secret}' today") == "refused '<secret>' today"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("to o'neil+x@mail.example.co.uk.", "to <email>."),
        ("'jörg@bücher.example' is taken", "'<email>' is taken"),
        ("/u?mail=a.b%40example.com&x=1", "/u?mail=<email>&x=1"),
        ("postgres://app:p@ss@db:5432/x", "postgres://app:<secret>@db:5432/x"),
        ("redis://:hunter2@cache", "redis://:<secret>@cache"),
        ("sent Bearer abc.def-123 twice", "sent Bearer <secret> twice"),
        ("Authorization: Basic dTpw failed", "Authorization: <secret> failed"),
        ("Cookie: a=1; sid=xyz refused", "Cookie: <secret> refused"),
        ("host=db password=hunter2 user=x", "host=db password=<secret> user=x"),
        ("DB_PASSWORD: hunter2", "DB_PASSWORD: <secret>"),
        ('{"api_key": "two words", "n": 1}', '{"api_key": <secret>, "n": 1}'),
        ("connect(client_secret='x')", "connect(client_secret=<secret>)"),
        ("GET /a?key=abc&sig=def&page=2", "GET /a?key=<secret>&sig=<secret>&page=2"),
        ("tool --token abc -v", "tool --token <secret> -v"),
        ("CREATE USER a IDENTIFIED BY 'x y'", "CREATE USER a IDENTIFIED BY <secret>"),
        (f"cut short {KEY_EDGE.format('BEGIN')}\nMIIE", "cut short <secret>"),
    ],
)
def test_a_secret_is_known_by_its_place(text, expected):
    assert scrub(text) == expected
    assert scrub(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "password: Field required",
        "{'password': ['Too short.']}",
        "Unexpected token: foo",
        "max_tokens=512, 3 passed, missing key: amount",
        "bearer token missing",
        "@pytest.mark.slow and lodash@4.17.21",
        "commit 3294a13629711ffb5cc4c876622cc080d7269107",
        "TestAssertReprCompareAttrsClass2_test_attrs_verbose in /usr/lib/Python3/site-packages/some_package/module",
        *messages(HARMLESS),
        "task-1234567890123456 at http://host:8080/a@b",
    ],
)
def test_what_is_no_secret_stays(text):
    assert scrub(text) == text


RANDOM = ["notreal" + "x" * 9 + "7", "Zq4" + "k9Lm2Pw8x", "9f8e7d6c" * 4]
WEAK = ["zq" + "hunter", "Zq!" + "p4$s#w"]


@pytest.mark.parametrize("message", messages(SURE) + messages(DOUBTFUL))
def test_a_secret_reaches_no_field_in_any_notation(message):
    causes = set()
    for secret in RANDOM + WEAK * (message in messages(SURE)):
        text = message.replace("§", secret)
        fields = describe(text)
        assert secret[-5:] not in str(fields) + encode({"note": text}, scrub_attribute)
        assert scrub(fields["reason"]) == fields["reason"]
        causes.add(fields["fingerprint"])
    assert len(causes) == 1


@pytest.mark.parametrize("message", [*messages(UNTOLD), "api_key\n  Too short [type=short, input_value='§']"])
def test_a_long_random_word_goes_where_only_its_neighbours_tell(message):
    for secret in (RANDOM[0], RANDOM[2], "Zq8v" + "T2mXp4Lw9RbK"):
        fields = describe(message.replace("§", secret))
        assert secret[-5:] not in str(fields)
        assert scrub(fields["reason"]) == fields["reason"]


@pytest.mark.parametrize("key", ["api_key", "db.password", "X-Api-Key", "token", "BILLING_KEY", "stripeKey"])
def test_an_attribute_is_a_secret_by_its_key(key):
    stored = decode(encode({key: RANDOM[0]}, scrub_attribute))
    assert stored[key].startswith("<secret>")
    assert decode(encode(stored, scrub_attribute)) == stored


def test_attributes_that_group_runs_stay():
    given = {"session": RANDOM[1], "cache_key": RANDOM[1], "pass": "2", "has_password": "true", "tenant_key": "acme"}
    assert decode(encode(given, scrub_attribute)) == given
