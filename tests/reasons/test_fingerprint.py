"""One fault is one fingerprint, and its template names the cause and holds no values."""

import os
import subprocess
import sys

import pydantic
import pytest
from jsonschema import Draft202012Validator

from benchmarks.fingerprints import CORPUS, pairwise_scores, read
from tests.support.needs import reference_data
from vloop_otel.reasons.fingerprint import MAX_TEMPLATE, fingerprint, signature

# A message with § for a value and # for a number, and what its template must say.
MESSAGES = [
    ("field 'email' has invalid value '§'", "field 'email' has invalid value <value>"),
    ('row #: column "price" has value §, which is not a number', "column 'price' has value <value>, which"),
    ("currency '§' is not supported", "currency <value> is not supported"),
    ("field amount: '§' must be a number", "field amount: <value> must be a number"),
    ("invalid value § is out of range", "invalid value <value> is out of range"),
    ("status must be open or paid; got §", "got <value>"),
    ("Invalid value for priority: §", "Invalid value for priority: <value>"),
    ("expected § but got §", "expected <value> but got <value>"),
    ("order ord_#x of 2024-01-02T03:04:05Z is late by #.5 s", "order <value> of <n> is late by <n> s"),
    ("{'name': '§', 'tags': [#, None]} is not valid under any schema", "<value> is not valid under"),
    ("[" + "#, " * 500 + "'§'] is too long", "<value> is too long"),
    ("'" + "§ " * 5000 + "' is too long", "<value> is too long"),
    ("cannot parse '§\n§ is not right' here", "cannot parse <value> here"),
    ("金额'§'无效", "金额<value>无效"),
    ("Command '['python', '/tmp/t#/x.py', '§']' returned non-zero exit status 2.", "exit status 2"),
    ("""(1062, "Duplicate entry '§' for key 'users.email'")""", "Duplicate entry <value> for key 'users.email'"),
    ("ERROR 1366 (HY000) at line #: Incorrect integer value: '§' for column 'qty' at row #", "column 'qty'"),
    ('violates unique constraint "u_key"\nDETAIL:  Key (name)=(§) already exists.', "constraint 'u_key'"),
    ("relation \"sales_2024\" does not exist\nLINE #: select '§' from\n        ^", "'sales_2024' does not exist"),
    ("KeyError('amount')", "KeyError: 'amount'"),
    ("{'items': {#: {'qty': ['Not a valid integer.']}}}", "items.*.qty: Not a valid integer."),
    ('{"verdict": "fail", "score": #, "reason": "The tone is rude"}', "The tone is rude"),
    ("/tmp/t#/a.py:#: AssertionError: assert '§' == 'b'", "assert <value> == <value>"),
    ('./main.go:#:14: cannot use "§" (untyped string constant) as int value', "cannot use <value> (untyped"),
    ("--- FAIL: TestTotal (0.#s)\n    main_test.go:#: got §, want 4\nFAIL", "TestTotal: failed"),
    ("____ test_sum[§] ____\nE   AssertionError: assert '§ in x' == 'y'", "test_sum: assert <value> == <value>"),
    ("\x1b[1m/tmp/t#/a.c:#:2: \x1b[31merror:\x1b[0m 'n2' undeclared\n  # | f(\"§\")\n", "'n2' undeclared"),
    ("Wrong answer on test #\nInput: §\nExpected: §\nGot: §", "Wrong answer on test <n>"),
    (
        'The reply is polite and reads well. However, it gives no source for the claim "§", made in # by Acme Corp. '
        "A link would help, as would §.",
        "However, it gives no source for the claim <value>, made in <n> by <value>.",
    ),
]


@pytest.mark.parametrize(("message", "expected"), MESSAGES, ids=[expected for _, expected in MESSAGES])
def test_values_reach_neither_the_id_nor_the_template(message, expected):
    found = [
        fingerprint(message.replace("§", value).replace("#", number))
        for value, number in [("zqmarker", "4711"), ("ZQ_MARKER", "815"), ("zq marker", "99999")]
    ]
    assert len(set(found)) == 1
    assert expected in found[0].template
    assert "zq" not in found[0].template


@pytest.mark.parametrize(
    ("message", "one", "other"),
    [
        ("'{}' is a required property", "address_line1", "address_line2"),
        ("no such table: {}", "sales_2023", "sales_2024"),
        ("no such table: {}", "user", "users"),
        ("missing keys: ['id', '{}']", "amount", "currency"),
        ("Missing fields:\n- {}", "amount", "currency"),
        ("{} 5 != 6", "total", "tax"),
        ("HTTP {} from upstream", "404", "503"),
        ("No such file or directory: '/tmp/x1/{}'", "schema.json", "config.yaml"),
        ('File "a.py", line 2, in {}\n    1 / n\nZeroDivisionError: division by zero', "mean", "ratio"),
        ("Fix every error. Do not guess.\n" * 20_000 + "column '{}' does not exist", "total", "price"),
        ("a long fixed header " * 500 + "field '{}' is missing", "total", "price"),
        ("step done\n" * 5000 + "a.c:1:1: error: '{}' undeclared\n" + "step done\n" * 5000, "total", "price"),
    ],
    ids=lambda text: text[:30],
)
def test_a_different_thing_to_fix_is_a_different_cause(message, one, other):
    first, second = fingerprint(message.replace("{}", one)), fingerprint(message.replace("{}", other))
    assert first.id != second.id
    assert one in first.template
    assert len(first.template) <= MAX_TEMPLATE


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("found 1 broken link", "found 2 broken links"),
        ("amount is missing; title is too long", "title is too long; amount is missing"),
        ("data/3/qty must be integer", "data/0/qty must be integer, data/7/qty must be integer"),
        ("a.c:1:1: error: expected ';' before 'return'", "b.c:9:1: error: expected ';' before '}' token"),
        ("a.c:1:1: error: 'n' undeclared", "a.c:1:1: warning: unused 'x'\na.c:4:1: error: 'n' undeclared"),
    ],
)
def test_counts_order_and_warnings_do_not_split_a_cause(one, other):
    assert fingerprint(one).id == fingerprint(other).id


# An error with § for a name and ¶ for its line, and an error that follows from it.
COMPILERS = {
    "OCaml": (
        'File "a.ml", line ¶, characters 8-11:\n¶ | let x = §\n            ^^^\nError: Unbound value §',
        'File "b.ml", line 9, characters 1-2:\nError: Syntax error',
    ),
    "Scala 3": (
        "-- [E006] Not Found Error: A.scala:¶:2 ---\n¶ |  §()\n   |  ^^^\n   |  Not found: §",
        "-- [E007] Type Mismatch Error: A.scala:99:2 ---\n99 |  1\n   |  ^\n   |  Found: Int",
    ),
    "Dafny": ("a.dfy(¶,4): Error: unresolved identifier: §", "a.dfy(99,4): Error: wrong number of arguments"),
    "Nim": ("/a/a.nim(¶, 5) Error: undeclared identifier: '§'", "/a/a.nim(99, 5) Error: expression has no type"),
    "Elixir": ('  error: undefined variable "§"\n  │\n¶ │ § + 1\n  │ ^^^', "  error: undefined function g/0\n  │"),
    "Erlang": ("a.erl:¶:5: variable '§' is unbound\n%  ¶| §.\n%   | ^", "a.erl:99:1: function g/0 undefined"),
    "Questa": ("** Error: top.v(¶): (vlog-2730) Undefined variable: '§'.", "** Error: top.v(99): syntax error"),
    "Vivado": ("ERROR: [VRFC 10-2989] '§' is not declared [top.v:¶]", "ERROR: [VRFC 10-2865] module 'top' ignored"),
    "CMake": ('CMake Error at a.cmake:¶ (f):\n  Unknown CMake command "§".', "CMake Error at a.cmake:99 (g):\n  No"),
    "MSVC's linker": ("a.obj : error LNK2019: unresolved external symbol §", "a.exe : fatal error LNK1120: 1 left"),
    "Terraform": (
        "╷\n│ Error: Unsupported argument\n│ \n│   on a.tf line ¶:\n│   ¶:   § = 1\n│ \n"
        '│ An argument named "§" is not expected here.\n╵',
        "",
    ),
}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_compilers_first_error_is_the_cause_at_any_line(compiler):
    error, later = COMPILERS[compiler]
    first, moved, other = (
        error.replace("§", name).replace("¶", line) for name, line in [("carry", "9"), ("carry", "112"), ("sum", "9")]
    )
    assert fingerprint(first) == fingerprint(f"{moved}\n{later}")
    assert "carry" in fingerprint(first).template
    assert signature(first) == signature(moved) != signature(other)


class Line(pydantic.BaseModel):
    qty: int


class Order(pydantic.BaseModel):
    lines: list[Line]


def test_every_form_of_a_pydantic_error_is_one_cause_however_many_rows_have_it():
    found = set()
    for rows in (1, 5):
        with pytest.raises(pydantic.ValidationError) as caught:
            Order(lines=[{"qty": 1}] * rows + [{"qty": f"zq{rows}"}] * rows)
        found |= {fingerprint(text) for text in (str(caught.value), caught.value.json(), str(caught.value.errors()))}
    assert [cause.template for cause in found] == ["lines.*.qty: Input should be a valid integer [int_parsing]"]


@pytest.mark.parametrize("value", ["zq", None, 1.5, ["zq"], {"zq": {"zq": True}}])
def test_a_json_schema_error_is_its_path_and_rule_whatever_the_instance(value):
    schema = {"items": {"properties": {"qty": {"type": "integer"}}}}
    (error,) = Draft202012Validator(schema).iter_errors([{}, {"qty": value}])
    assert fingerprint(str(error)).template == "*.qty: is not of type 'integer'"


def test_ids_are_the_same_in_every_process():
    """If the pinned id changes, so does that of every cause, also where no reason was stored to read again."""
    script = "from vloop_otel.reasons.fingerprint import fingerprint as f; print(f('b is missing; a is missing').id)"
    for seed in "12":
        output = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
        assert output.decode().strip() == "v1-0931ec7418038c3f"


@pytest.mark.parametrize("corpus", [lambda: CORPUS, lambda: reference_data("reasons/messages.jsonl")])
def test_the_output_of_real_verifiers_groups_by_cause(corpus):
    *_, f1 = pairwise_scores(read(corpus()), lambda text: fingerprint(text).id)
    assert f1 >= 0.98


@pytest.mark.parametrize("clause", ["a value that is not in the text", "an invalid value which nothing accepts"])
def test_a_clause_about_a_value_is_not_taken_for_one(clause):
    assert fingerprint(f"field 'city' has {clause}").template == f"field 'city' has {clause}"
