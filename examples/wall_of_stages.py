"""Several checks, the cheap ones first, and a judge that scores without gating. The models are scripted."""

import ast
import subprocess
import sys

import vloop_otel as vloop

SCRIPT = ["def double(x) return x", "def double(x): return x + 2", "def double(x): return x * 2"]


@vloop.generate(usd=0.012)
def write_code(attempt):
    return SCRIPT[attempt]


@vloop.verify(stage="syntax", rejects=SyntaxError)
def parse(code):
    return ast.parse(code)


@vloop.verify(stage="tests", usd=0.001)
def run_tests(code):
    program = f"{code}\nassert double(5) == 10, f'double(5) is {{double(5)}}'"
    return subprocess.run([sys.executable, "-I", "-c", program], capture_output=True, text=True)


@vloop.verify(stage="style", kind="judge", gate=False, usd=0.003)
def judge_style(code):
    return vloop.Verdict(False, "it has no docstring", score=0.6)


@vloop.loop("codegen", max_attempts=3)
def implement():
    for attempt in range(3):
        code = write_code(attempt)
        try:
            parse(code)
        except SyntaxError:
            continue
        if run_tests(code).returncode == 0:
            judge_style(code)
            return code
    raise RuntimeError("no candidate passed")


if __name__ == "__main__":
    vloop.configure()
    print(implement())
