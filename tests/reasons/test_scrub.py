"""Secrets go, and the message around them stays."""

import pytest

from vloop_otel.reasons.scrub import scrub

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
        "task-1234567890123456 at http://host:8080/a@b",
    ],
)
def test_what_is_no_secret_stays(text):
    assert scrub(text) == text
