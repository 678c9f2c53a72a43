"""The cause in the output of compilers and test runners, alone and inside a harness."""

import subprocess

import pytest

from tests.support.needs import program
from vloop_otel.reasons.fingerprint import fingerprint

# One error with § for the name to fix, and a warning, as each tool prints them.
COMPILERS = {
    "gcc": (
        "a.c:3:1: error: \u2018§\u2019 undeclared\n    3 | § = 1;\n      | ^~~~~\na.c:3:1: note: reported only once\n",
        "a.c: In function \u2018main\u2019:\na.c:2:5: warning: unused variable \u2018n\u2019 [-Wunused-variable]\n",
    ),
    "g++": (
        "a.cpp: In instantiation of 'int f(T)':\na.cpp:9:4:   required from here\n"
        "a.cpp:1:9: error: no member named '§'\n",
        "a.cpp:2:5: warning: unused variable 'n'\n",
    ),
    "ld": (
        "/usr/bin/ld: a.c:(.text+0x19): undefined reference to `§'\n",
        "/usr/bin/ld: /tmp/a-de8477.o: in function `main':\n",
    ),
    "rustc": (
        "error[E0425]: cannot find value `§` in this scope\n --> src/main.rs:2:9\n"
        "  |\n2 | let a = §;\n  |         ^\n\n",
        "warning: unnecessary parentheses\n --> src/main.rs:1:9\n  |\n\n",
    ),
    "javac": (
        "A.java:2: error: cannot find symbol\n§ = 1;\n^\n  symbol:   variable §\n  location: class A\n",
        "A.java:1: warning: [removal] Integer(int) is deprecated\n",
    ),
    "Maven": (
        "[ERROR] /b/A.java:[1,18] cannot find symbol\n[ERROR]   symbol:   variable §\n",
        "[WARNING] /b/A.java:[1,2] Integer(int) has been deprecated\n",
    ),
    "rustc, no location": ("error[E0463]: can't find crate for `§`\n", "warning: unused\n --> a.rs:1:1\n"),
    "lld": ("ld.lld: error: undefined symbol: §\n>>> referenced by a.c\n", ""),
    "gfortran": ("a.f90:3:5:\n\n    3 | x = §\n      |     1\nError: Symbol '§' at (1) has no IMPLICIT type\n", ""),
    "a path with spaces": ("/my work/a.c:1:1: error: '§' undeclared\n", ""),
    "tsc": ("a.ts(2,1): error TS2304: Cannot find name '§'.\n", ""),
    "go": ("./a.go:3:1: undefined: §\n", "# command-line-arguments\n"),
    "mypy": ('a.py:1: error: Name "§" is not defined  [name-defined]\n', 'a.py:1: note: Revealed type is "int"\n'),
    "perl": (
        'Global symbol "$§" requires explicit package name at a.pl line 12.\na.pl had compilation errors.\n',
        '"my" variable $w masks earlier declaration in same scope at a.pl line 2.\n',
    ),
    "Icarus": (
        "top.v:2: error: Unable to bind wire/reg/memory `§' in `top'\n",
        "top.v:1: warning: implicit wire 'n'.\n",
    ),
    "Icarus, doubled quotes": ("top.v:2: error: port ``§'' is not a port of u0.\n", ""),
    "Verilator": ("%Error: top.sv:2:5: Can't find definition of variable: '§'\n", "%Warning-WIDTH: top.sv:1:1: Wide\n"),
    "GHC": ("a.hs:3:8: error: [GHC-88464]\n    Variable not in scope: §\n", "a.hs:1:1: warning: [-Wtabs]\n"),
    "MSVC": ("a.c(3): error C2065: '§': undeclared identifier\n", "a.c(2): warning C4101: 'n': unreferenced\n"),
    "another language": ("a.odin:3:1: error: unknown name '§'\n", "a.odin:1:1: warning: unused 'n'\n"),
}
FAILURES = {
    "the total column is missing": "total column",
    "total 5 != 6": "total",
    "a.c:1:1: warning: unused variable 'n'\n/usr/bin/ld: cannot find -ltotal: No such file or directory": "-ltotal",
    "test_cart ok\ntest_total F\ntest_tax ok": "test_total",
    "collected 3 items\n\ntests/test_total.py .F.   [100%]": "test_total.py",
    "tests/a.py::test_cart PASSED [ 50%]\ntests/a.py::test_total FAILED [100%]": "test_total",
    "=== short test summary info ===\nERROR tests/test_total.py\n=== 1 error in 0.19s ===": "test_total.py",
    "ImportError while loading conftest '/a/conftest.py'.\nE   ModuleNotFoundError: No module named 'total'": "'total'",
    "test_total (a.T)\nAdds the lines. ... FAIL": "test_total",
    "running 2 tests\ntest cart ... ok\ntest total ... FAILED": "total",
    "✔ cart (1.2ms)\n✖ total (2.8ms)\n  AssertionError [ERR_ASSERTION]: 2 == 9": "total",
    "1/2 Test #1: cart ....   Passed\n2/2 Test #2: total ....***Failed    0.01 sec": "total",
    "There was 1 failure:\n\n1) Shop\\CartTest::testTotal\nFailed asserting that 2 is 9.": "testTotal",
    "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\nKeyError: 'total'": "'total'",
}


def lines(margin):
    return lambda output: "".join(f"{margin}{line}\n" for line in output.splitlines())


HARNESSES = {
    "make": "make[1]: Entering directory '/b'\n./check.sh -v\n{}\nmake[1]: *** [Makefile:4: check] Error 1\n".format,
    "npm": "\n> shop@1.0.0 test\n> ./check.sh\n\n{}\nnpm error Lifecycle script `test` failed with error:\n".format,
    "yarn": "yarn run v1.22\n$ ./check.sh\n{}\nerror Command failed with exit code 1.\n".format,
    "tox": (
        "py: commands[0]> ./check.sh\n{}\npy: exit 1 (0.2 seconds) /b> ./check.sh pid=7\n"
        "  py: FAIL code 1 (0.3=setup[0.1]+cmd[0.2] seconds)\n  evaluation failed :( (0.4 seconds)"
    ).format,
    "conda": (
        "Test Script: conda run ./check.sh --no-cache;\n[shop] [shop-1] Std. Output:\n"
        "/b/a.py:3: DeprecationWarning: not for long\n  import b\n"
        "ERROR conda.cli.main_run:execute(124): `conda run ./check.sh` failed.\n{}\n>>>>> Some Tests Failed"
    ).format,
    "subprocess": (
        '{}\nTraceback (most recent call last):\n  File "ci.py", line 1, in main\n    run(check=True)\n'
        "subprocess.CalledProcessError: Command '['./check.sh']' returned non-zero exit status 1."
    ).format,
    "GitHub": lambda output: lines("2026-03-02T10:00:00.1234567Z ")(
        f"##[group]Run ./check.sh\n##[endgroup]\n{output}\n##[error]Process completed with exit code 1."
    ),
    "Docker": lambda output: (
        lines("#8 0.312 ")(output) + '#8 ERROR: process "./check.sh" did not complete successfully'
    ),
}


@pytest.mark.parametrize("tool", COMPILERS)
def test_the_first_error_is_the_cause(tool):
    error, warning = COMPILERS[tool]
    total, price = (error.replace("§", name) for name in ("total", "price"))
    cause = fingerprint(total)
    assert "total" in cause.template
    assert fingerprint(warning + total + warning + price) == cause
    assert fingerprint(price + total).id != cause.id
    assert {fingerprint(around(warning + total + price)) for around in HARNESSES.values()} == {cause}


def test_a_linters_findings_do_not_follow_from_one_another():
    unused, undefined = "a.py:1:8: F401 `os` imported but unused\n", "a.py:2:1: F821 Undefined name `total`\n"
    assert fingerprint(unused + undefined).id == fingerprint(undefined + unused).id != fingerprint(unused).id


def test_a_later_errors_details_are_not_the_firsts():
    first = "error[E0308]: mismatched types\n --> a.rs:1:1\n  |\n\n"
    later = "error[E0308]: mismatched types\n --> a.rs:2:1\n  |\n2 | x\n  | ^ expected `u8`, found `i8`\n"
    assert fingerprint(first + later) == fingerprint(first)


def test_old_style_quotes_keep_a_name_and_hide_a_bad_value():
    assert fingerprint("cannot bind `carry' in `top'").template == "cannot bind 'carry' in 'top'"
    assert fingerprint("seq: invalid number `abc'").template == "seq: invalid number <value>"


@pytest.mark.parametrize("output", FAILURES, ids=lambda text: text[:30])
def test_a_harness_changes_no_cause(output):
    cause = fingerprint(output)
    assert FAILURES[output] in cause.template
    assert {name: fingerprint(around(output)) for name, around in HARNESSES.items()} == dict.fromkeys(HARNESSES, cause)


def test_where_only_the_harness_speaks_it_is_the_cause():
    assert "check] Error" in fingerprint(HARNESSES["make"]("")).template
    assert "CalledProcessError" in fingerprint(HARNESSES["subprocess"]("")).template


def test_a_log_that_is_cut_before_its_failure_says_so():
    log = HARNESSES["conda"]("test_cart ok\nplatform linux\n" * 100)[:2000]
    assert fingerprint(log).template == "(the output ends before any failure)"


@pytest.mark.system
def test_real_gcc_under_make_with_and_without_colour(tmp_path):
    gcc = program("gcc")
    found = set()
    for colour, rest in (("never", ""), ("always", "int unused; price = 2;")):
        (tmp_path / "a.c").write_text("int main(void) {" + "\n" * len(rest) + f"total = 1;\n{rest} }}")
        (tmp_path / "Makefile").write_text(f"all:\n\t{gcc} -Wall -fdiagnostics-color={colour} -c a.c\n")
        done = subprocess.run([program("make")], cwd=tmp_path, capture_output=True, text=True, check=False)
        found.add(fingerprint(done.stdout + done.stderr).template)
    assert found == {"'total' undeclared (first use in this function)"}
