"""A scripted coding agent on the decorators, and the figures that every way of recording it must give.

`python agent_story.py ENDING` plays it in a process of its own, which the `VLOOP_*` variables configure.
"""

import os
import signal
import sys

import vloop_otel as vloop

AT_FIRST, A, B = "AssertionError: test_total expected 3, got 0", "KeyError: 'price'", "TypeError: unsupported operand"
# "think" is a model call, and "edit" one followed by a change. Anything else is a test run with that verdict.
OPENING = (AT_FIRST, "edit", "edit", "edit")
ENDINGS = {
    "accepted": ("pass", "think"),
    "exhausted": (A, "edit", B, "think"),
    "stuck": (A, "edit", A, "think"),
    "edited": ("pass", "edit", "think"),
    "killed": (A, "edit", "kill"),
}
_KEYS = ("outcome", "attempts", "candidates", "checks", "rejections", "stuck", "usd", "input_tokens", "output_tokens")
FIGURES = {
    "accepted": dict(zip(_KEYS, ("accepted", 1, 1, 1, 0, False, 0.04, 4000, 400), strict=True)),
    "exhausted": dict(zip(_KEYS, ("exhausted", 2, 2, 2, 2, False, 0.05, 5000, 500), strict=True)),
    "stuck": dict(zip(_KEYS, ("exhausted", 2, 2, 2, 2, True, 0.05, 5000, 500), strict=True)),
    "edited": dict(zip(_KEYS, ("unverified", 2, 2, 1, 0, False, 0.05, 5000, 500), strict=True)),
    "killed": dict(zip(_KEYS, ("abandoned", 2, 2, 1, 1, False, 0.04, 4000, 400), strict=True)),
}


@vloop.spend(model="gpt-4o")
def think():
    vloop.usage(input_tokens=1000, output_tokens=100, usd=0.01)


@vloop.generate
def edit(path, text):
    return "ok"


@vloop.verify(stage="tests")
def run_tests(result):
    return result == "pass" or (False, result)


@vloop.loop("fix", agent=True)
def fix(ending):
    for n, step in enumerate((*OPENING, *ENDINGS[ending])):
        if step == "kill":
            vloop.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        elif step in ("think", "edit"):
            think()
            if step == "edit":
                edit("cart.py", f"version {n}")
        else:
            run_tests(step)
    return "Done."


if __name__ == "__main__":
    fix(sys.argv[1])
