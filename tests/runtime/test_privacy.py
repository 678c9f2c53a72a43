"""What of the user's text leaves the process, looked for in the journal's bytes and in the spans."""

from contextlib import suppress

import pydantic
import pytest

import vloop_otel as vloop
from tests.support.loops import check, events, only, write
from vloop_otel.reasons.describe import MAX_REASON, describe

MARKERS = ("PROMPT1", "CANDIDATE1", "VALUE1", "is not allowed", "CRASH1", "ann@example.com", "hunter2hunter2")


class Order(pydantic.BaseModel):
    quantity: int


@pytest.fixture
def exported(tracing, tmp_path):
    def run_with(body, **settings):
        vloop.configure(directory=tmp_path / "journal", tracer_provider=tracing, **settings)
        with suppress(OSError, ValueError), vloop.run("orders"):
            body()
        files = b"".join(path.read_bytes() for path in (tmp_path / "journal").rglob("*") if path.is_file())
        return files.decode() + "".join(span.to_json() for span in tracing.finished())

    return run_with


def leaky_loop():
    candidate = vloop.generate(lambda prompt: "CANDIDATE1")(prompt="PROMPT1 for ann@example.com")
    check((False, "the value 'VALUE1' is not allowed"), candidate)
    check((False, "ann@example.com sent password=hunter2hunter2"), candidate)
    check(OSError("CRASH1"), candidate)


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ("none", []),
        ("template", ["is not allowed"]),
        (None, ["VALUE1", "is not allowed"]),
        ("full", ["PROMPT1", "CANDIDATE1", "VALUE1", "is not allowed"]),
    ],
)
def test_each_level_of_content_exports_what_it_says_and_no_more(content, shown, exported):
    text = exported(leaky_loop, content=content)
    assert '"rejected"' in text
    assert [marker for marker in MARKERS if marker in text] == shown


def test_the_environment_sets_the_level_too(exported, monkeypatch):
    monkeypatch.setenv("VLOOP_CONTENT", "template")
    assert "VALUE1" not in exported(leaky_loop)


def test_a_validation_error_is_recorded_without_the_input_that_it_quotes(exported):
    validate = vloop.verify(Order.model_validate, rejects=pydantic.ValidationError)
    text = exported(lambda: validate({"quantity": "CANDIDATE1"}))
    assert "quantity" in text
    assert "CANDIDATE1" not in text


def test_the_redact_hook_sees_every_text(exported):
    def body():
        with vloop.run("inner", task="VALUE1"):
            leaky_loop()

    text = exported(body, content="full", redact=lambda text: text.replace("1", "*").replace("allowed", "*"))
    assert "CANDIDATE*" in text
    assert not [marker for marker in MARKERS if marker in text]


@pytest.mark.parametrize("redact", [lambda text: 1 / 0, lambda text: None])
def test_a_redact_hook_that_fails_lets_no_text_through(redact, exported, contained_faults):
    text = exported(leaky_loop, content="full", redact=redact)
    assert '"rejected"' in text
    assert not [marker for marker in MARKERS if marker in text]
    assert contained_faults.pop("the redact hook failed")


@pytest.mark.parametrize(
    "reason", ["no such column: a1", "two\nlines ", "\x1b[31mred\x1b[0m", "mail ann@example.com", " ", "x " * 5000]
)
def test_a_reason_is_described_the_same_whether_or_not_that_waits_for_the_reader(reason, seen):
    with vloop.run("sql"):
        check((False, reason), write("a"))
    event = only(events(seen, "check"))
    fields = ("fingerprint", "template", "signature", "reason")
    assert {field: event[field] for field in fields if field in event} == describe(reason)
    assert event["fingerprint"] == vloop.fingerprint(reason).id
    assert len(event.get("reason", "")) <= MAX_REASON
