"""What the wrappers record."""

import os
import signal
import sys

import pytest

from tests.support.http import MockServer
from tests.support.shell import finished, loop, runs, started

pytestmark = pytest.mark.system

RETRIES = """
for answer in %s; do
    candidate=$(vloop generate --model gpt-4o --usd 0.25 -- echo $answer)
    vloop verify --stage tests -- sh -c "test $candidate = good || { echo KeyError: $candidate >&2; exit 1; }" && exit
done
"""


def test_a_retry_loop_with_every_option(tmp_path):
    flags = "--task T-1 --max-attempts 3 --version v2 --variant b --environment ci --attribute repo=a=b"
    run = loop(tmp_path, RETRIES % "bad good", *flags.split())
    assert (run.code, run.out, run.err) == (0, b"", b"KeyError: bad\n")
    assert (run.outcome, run.verdicts, run.usd) == ("accepted", [(1, "rejected"), (2, "accepted")], 0.5)
    assert (run.checks[0]["stage"], run.checks[0]["reason"]) == ("tests", "KeyError: bad\n")
    described = {"task": "T-1", "max_attempts": 3, "version": "v2", "variant": "b", "environment": "ci"}
    assert (described | {"attributes": '{"repo":"a=b"}'}).items() <= run.start.items()
    assert run.generates[0]["model"] == "gpt-4o"


def test_the_output_is_the_candidate_and_no_output_is_none(tmp_path):
    script = "for n in 1 2; do vloop generate -- sh -c 'echo same; echo noise $$ >&2'; done; vloop generate -- true"
    first, second, silent = (event.get("candidate_sha") for event in loop(tmp_path, script).generates)
    assert (first == second, bool(first), silent) == (True, True, None)


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("vloop verify -- false", "exhausted"),
        ("vloop verify -- false; true", "exhausted"),
        ("true", "unverified"),
        ("vloop verify -- true; vloop verify --advisory -- false; true", "accepted"),
        ("exit 3", "error"),
        ("vloop verify -- false; kill -KILL $$", "error"),
        ("vloop verify -- false; kill -INT $$", "cancelled"),
    ],
)
def test_outcomes(tmp_path, ending, outcome):
    assert loop(tmp_path, f"vloop generate -- echo x; {ending}").outcome == outcome


def test_a_command_that_cannot_start_or_is_killed_is_an_error_and_no_rejection(tmp_path):
    script = """
        vloop verify -- no-such-program
        vloop verify -- sh -c no-such-program
        vloop verify -- sh -c 'kill -KILL $$'
        vloop verify -- sh -c 'trap "exit 1" TERM; kill $PPID; while :; do sleep 0.01; done'
        vloop verify -- sh -c 'kill -KILL $PPID'
        vloop verify -- sh -c 'exit 127'
        vloop generate -- false
    """
    run = loop(tmp_path, script)
    errors = ["FileNotFoundError", "FileNotFoundError", "SIGKILL", "SIGTERM", "SIGKILL"]
    assert [(check["verdict"], check.get("error")) for check in run.checks] == [
        *(("error", name) for name in errors),
        ("rejected", None),
    ]
    assert run.checks[-1]["template"] == "exit status 127"
    assert [event["verdict"] for event in run.generates] == ["error"]


def test_parallel_checks_with_long_output_all_arrive_whole(tmp_path):
    check = 'vloop verify --stage s$n -- sh -c "yes $n | head -30000; exit 1" >/dev/null &'
    run = loop(tmp_path, f"vloop generate -- echo x; for n in 1 2 3 4 5 6; do {check} done; wait")
    assert {check["stage"]: set(check["reason"].replace("[... cut ...]", "").split()) for check in run.checks} == {
        f"s{n}": {str(n)} for n in range(1, 7)
    }


def test_the_stage_is_named_after_the_program(tmp_path):
    script = f"vloop verify -- /bin/true; vloop verify -- make lint; vloop verify -- {sys.executable} -m this"
    script += "; vloop verify -- sh answer1.sh"
    assert [check["stage"] for check in loop(tmp_path, script).checks] == ["true", "make lint", "this", "sh"]


def test_a_secret_in_the_output_is_shown_and_not_recorded(tmp_path):
    secret = "sk-" + "aB3dE6gH9" * 5
    run = loop(tmp_path, f"vloop verify -- sh -c 'echo bad key {secret}; false'")
    assert secret.encode() in run.out
    assert "bad key" in run.checks[0]["reason"]
    assert secret not in str(run.events)


def test_a_loop_inside_a_loop_is_a_run_of_its_own(tmp_path):
    paid = """echo '{"type":"result","total_cost_usd":0.5}'"""
    (tmp_path / "inner.sh").write_text(f"vloop generate -- {paid}; {paid}; vloop verify -- false")
    script = "vloop generate -- echo x; vloop loop part -- sh inner.sh; vloop verify -- true"
    finished(tmp_path, "vloop", "loop", "whole", "--", "sh", "-c", script)
    outer, inner = runs(tmp_path)
    assert (outer.verdicts, outer.usd) == ([(1, "accepted")], None)
    assert (inner.verdicts, inner.start["parent_run_id"]) == ([(1, "rejected")], outer.start["run_id"])


def test_a_killed_loop_keeps_its_steps_and_its_command_goes_on(tmp_path):
    script = "vloop generate -- echo x; vloop verify -- false; kill -KILL $PPID; vloop verify -- echo still here"
    run = loop(tmp_path, script, env={"TMPDIR": tmp_path})
    assert (run.code, run.out, run.err) == (-signal.SIGKILL, b"x\nstill here\n", b"")
    assert (run.outcome, run.verdicts) == (None, [(1, "rejected")])


def test_a_loop_that_does_not_answer_only_delays_a_check(tmp_path):
    run = loop(tmp_path, "kill -STOP $PPID; vloop verify -- echo ran; kill -CONT $PPID")
    assert (run.code, run.out) == (0, b"ran\n")
    assert b"its loop does not answer" in run.err


def test_after_the_loop_has_ended_a_wrapper_only_runs_its_command(tmp_path):
    script = "exec 3<&0; (read word <&3; vloop verify -- echo $word) &"
    with started(tmp_path, "vloop", "loop", "fix", "--", "sh", "-c", script) as process:
        assert process.wait(60) == 0
        assert process.communicate(b"late\n") == (b"late\n", b"")
    assert [run.checks for run in runs(tmp_path)] == [[]]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("mv temp shared; mkdir temp; vloop verify -- echo ran; rmdir temp; mv shared temp", b"is not shared with it"),
        ("rm temp/*; vloop verify -- echo ran", b"was removed"),
    ],
    ids=["a temporary folder of its own", "a cleared temporary folder"],
)
def test_a_check_that_cannot_reach_its_loop_runs_and_that_is_said(tmp_path, script, said):
    (tmp_path / "temp").mkdir()
    run = loop(tmp_path, script, env={"TMPDIR": tmp_path / "temp"})
    assert (run.code, run.out, run.checks, run.err.count(b"\n")) == (0, b"ran\n", [], 1)
    assert said in run.err


def test_it_ships_before_it_exits_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "temp").mkdir()
    with MockServer() as server:
        env = {"VLOOP_ENDPOINT": server.url, "TMPDIR": tmp_path / "temp"}
        words = ["vloop", "loop", "fix", "--workspace", ".", "--", "vloop", "verify", "--stage", "zebra", "--", "true"]
        result = finished(tmp_path, *words, env=env)
    assert (result.code, result.err, os.listdir(tmp_path / "temp")) == (0, b"", [])
    sent = b"".join(request.body for request in server.accepted)
    assert b"zebra" in sent
    assert b"vloop.outcome" in sent


def test_it_says_so_if_it_could_not_ship_and_keeps_the_exit_code(tmp_path, dead_url):
    run = loop(tmp_path, "vloop verify -- true", env={"VLOOP_ENDPOINT": dead_url})
    assert (run.code, run.outcome) == (0, "accepted")
    assert b"could not ship" in run.err


def test_spans_join_the_jobs_trace(tmp_path):
    with MockServer() as server:
        env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": server.url, "OTEL_METRICS_EXPORTER": "none"}
        env["TRACEPARENT"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
        run = loop(tmp_path, "vloop verify --stage tests -- true", "--export", env=env)
    assert run.checks[0]["trace_id"] == "ab" * 16
    assert b"verify tests" in b"".join(request.body for request in server.accepted)


@pytest.mark.parametrize(
    ("env", "said"), [({"VLOOP_ENDPOINT": "ftp://"}, b"not an http"), ({"VLOOP_DIR": "/dev/null"}, b"is a file")]
)
def test_wrong_settings_are_named_and_the_command_still_runs(tmp_path, env, said):
    result = finished(tmp_path, "vloop", "loop", "fix", "--", "vloop", "verify", "--", "echo", "ran", env=env)
    assert (result.code, result.out) == (0, b"ran\n")
    assert said in result.err


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("verify pytest -q", "after --"),
        ("generate --usd -1 -- touch ran", "US dollars"),
        ("loop fix --workspace absent -- touch ran", "'absent' is not a folder"),
        ("loop fix --attribute model=x -- touch ran", "'model'"),
        ("loop fix --max-attempts 0 -- touch ran", "1 or more"),
    ],
)
def test_a_wrong_command_line_is_refused_before_anything_runs(tmp_path, line, said):
    result = finished(tmp_path, "vloop", *line.split())
    assert (result.code, os.listdir(tmp_path)) == (2, [])
    assert said in result.err.decode()
