import enum
import uuid

import pytest

from vloop_otel.model.attributes import MAX_VALUE, OTHER, BadAttributeError, decode, encode, stored_value
from vloop_otel.reasons.scrub import scrub_attribute


def test_equal_attributes_have_one_text():
    tier = enum.Enum("Tier", {"GOLD": "gold"}).GOLD
    given = {"z": 1, "paid": True, "gone": None, "blank": "", "nan": float("nan"), "city": "Köln", "tier": tier}
    assert encode(given) == '{"city":"Köln","paid":"true","tier":"gold","z":"1"}'
    assert encode({"gone": None}) == ""
    assert decode("") == {}
    assert decode(encode({"id": uuid.UUID(int=0)})) == {"id": str(uuid.UUID(int=0))}


@pytest.mark.parametrize(
    "bad", [{"loop": "x"}, {"model": "x"}, {"a b": "x"}, {"a\n": "x"}, {"k" * 65: "x"}, {1: "x"}, {"k": ["x"]}]
)
def test_a_bad_attribute_raises_or_is_left_out(bad):
    with pytest.raises(BadAttributeError):
        encode(bad)
    refused = []
    assert encode(bad | {"tenant": "acme"}, refused=refused.append) == '{"tenant":"acme"}'
    assert len(refused) == 1


def test_the_first_eight_are_kept():
    refused = []
    assert list(decode(encode(dict.fromkeys("jihgfedcba", 1), refused=refused.append))) == list("cdefghij")
    assert len(refused) == 2


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("x" * 20_000 + "1", "x" * 20_000 + "2"),
        ("ann@example.com", "bob@example.com"),
        ("password=hunter2", "password=hunter3"),
        ("a\nb", "a b"),
        ("\ud800", "\ud801"),
        (OTHER, "other"),
    ],
    ids=["long", "address", "secret", "control", "surrogate", "other"],
)
def test_values_that_are_changed_stay_apart(one, other):
    stored = stored_value("k", one, scrub_attribute)
    assert stored not in (one, stored_value("k", other, scrub_attribute))
    assert len(stored) <= MAX_VALUE
    assert "example.com" not in stored
    assert "hunter" not in stored
    assert decode(encode({"k": stored}, scrub_attribute)) == {"k": stored}
