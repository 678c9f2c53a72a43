"""A wrapped command behaves as it does bare."""

import os
import resource
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.shell import finished, sh, started

COUNTS_SIGNALS = """
import signal, sys
asked = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, asked)
print("ready", flush=True)
while (number := signal.sigwait(asked)) != signal.SIGUSR2:
    print(number.name, flush=True)
sys.exit(7)
"""


def test_bytes_go_in_and_out_unchanged_with_the_streams_apart(tmp_path, wrapped):
    data = bytes(range(256)) * 4000 + b"no newline"
    result = finished(tmp_path, *wrapped, "sh", "-c", r"cat; printf 'e\377\r\n' >&2; exit 42", given=data)
    assert (result.code, result.err, result.out) == (42, b"e\xff\r\n", data)


def test_streams_that_share_a_place_keep_their_order(tmp_path, wrapped):
    script = "for n in $(seq 300); do echo out $n; echo err $n >&2; done"
    result = finished(tmp_path, *wrapped, "sh", "-c", script, stderr=subprocess.STDOUT)
    assert result.out.decode() == "".join(f"out {n}\nerr {n}\n" for n in range(1, 301))


def test_a_prompt_shows_before_its_answer_and_unread_input_stays(tmp_path, wrapped):
    script = f"{shlex.join(wrapped)} sh -c 'printf name?; read name; echo hi $name'; cat"
    with started(tmp_path, "sh", "-c", script) as process:
        assert process.stdout.read(5) == b"name?"
        assert process.communicate(b"Ada\nthe rest\n")[0] == b"hi Ada\nthe rest\n"


def test_arguments_variables_descriptors_and_ignored_signals_are_the_given_ones(tmp_path, wrapped):
    probe = r"""sh -c 'printf "[%s]" "$@"; env | grep -v ^VLOOP_RUN= | sort; grep -E "^Sig(Ign|Blk)" /proc/self/status
        ls /proc/$$/fd; echo extra >&5' sh '' -- --help 'a b' "$(printf '\377')" 5>&1 <&-"""
    before = "unset LC_ALL LC_CTYPE LANG; trap '' HUP;"
    bare, ours = (finished(tmp_path, "sh", "-c", f"{before} {prefix} {probe}") for prefix in ("", shlex.join(wrapped)))
    assert b"[][--][--help][a b][\xff]" in bare.out
    assert (ours.code, ours.err, sorted(ours.out.splitlines())) == (0, b"", sorted(bare.out.splitlines()))


def test_closed_output_stays_closed(tmp_path, wrapped):
    assert sh(tmp_path, f"{shlex.join(wrapped)} sh -c 'ls /proc/$$/fd >&3 & wait' 3>&1 >&- 2>&-").split() == ["0", "3"]


def test_a_command_that_cannot_start_exits_as_in_a_shell(tmp_path, wrapped):
    (tmp_path / "plain").write_text("echo no first line $1")
    absent, forbidden = (finished(tmp_path, *wrapped, name) for name in ("no-such-program", "./plain"))
    assert (absent.code, absent.err) == (127, b"vloop: no-such-program: command not found\n")
    assert (forbidden.code, forbidden.err) == (126, b"vloop: ./plain: Permission denied\n")
    (tmp_path / "plain").chmod(0o755)
    assert finished(tmp_path, *wrapped, "./plain", "needed").out == b"no first line needed\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, signal.SIGSEGV], ids=lambda number: number.name)
def test_death_by_a_signal_shows_as_that(tmp_path, wrapped, number):
    result = finished(tmp_path, *wrapped, "sh", "-c", f"ulimit -c 0; echo last words; kill -{int(number)} $$")
    assert (result.code, result.out, result.err) == (-number, b"last words\n", b"")


def test_a_signal_arrives_once_whether_sent_to_the_wrapper_or_its_group(tmp_path, wrapped):
    with started(tmp_path, *wrapped, sys.executable, "-c", COUNTS_SIGNALS) as process:
        assert process.stdout.readline() == b"ready\n"
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            for send in (os.killpg, os.kill):
                send(process.pid, number)
                assert process.stdout.readline().decode().strip() == number.name
                process.send_signal(signal.SIGUSR1)  # a copy would come before this
                assert process.stdout.readline() == b"SIGUSR1\n"
        process.send_signal(signal.SIGUSR2)
        assert (process.communicate(), process.returncode) == ((b"", b""), 7)


def test_a_signal_is_passed_on_while_nobody_reads_the_output(tmp_path, wrapped):
    with started(tmp_path, *wrapped, "yes") as process:
        process.stdout.read(1)
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM


def test_a_reader_that_leaves_closes_the_commands_pipe(tmp_path, wrapped):
    with started(tmp_path, *wrapped, "yes") as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (-signal.SIGPIPE, b"")


def test_output_that_cannot_be_written_is_a_failure(tmp_path, wrapped):
    with open("/dev/full", "wb") as full:
        result = finished(tmp_path, *wrapped, "echo", "lost", stdout=full)
    assert result.code == 1
    assert b"write error" in result.err


def test_a_non_blocking_reader_loses_nothing(tmp_path, wrapped):
    if wrapped[1:] == ["verify", "--"] and "VLOOP_RUN" not in os.environ:
        wrapped = ["vloop", "loop", "fix", "--"]  # bare, `head` itself fails on such a pipe
    reading, writing = os.pipe2(os.O_NONBLOCK)
    os.set_blocking(reading, True)
    with started(tmp_path, *wrapped, "head", "-c", "3000000", "/dev/zero", stdout=writing), open(reading, "rb") as out:
        os.close(writing)
        assert len(out.read()) == 3_000_000


def test_a_background_child_neither_holds_the_wrapper_nor_loses_its_output(tmp_path, wrapped):
    with started(tmp_path, *wrapped, "sh", "-c", "exec 3<&0; (read word <&3; echo $word) & echo first") as process:
        assert process.wait(60) == 0
        assert process.communicate(b"later\n") == (b"first\nlater\n", b"")


@pytest.mark.parametrize("wrapper", ["verify", "generate"])
def test_killing_the_wrapper_alone_kills_the_command_and_not_its_children(tmp_path, inside, wrapper):
    script = "exec 3<&0; (read word <&3; echo $word) & echo first; exec sleep 600"
    with started(tmp_path, "vloop", wrapper, "--", "sh", "-c", script, env=inside) as process:
        assert process.stdout.readline() == b"first\n"
        process.kill()
        assert process.communicate(b"later\n", timeout=30) == (b"later\n", b"")


def test_the_inner_wrappers_load_nothing_heavy(tmp_path, inside):
    result = finished(tmp_path, "vloop", "verify", "--", "false", env=inside | {"PYTHONPROFILEIMPORTTIME": 1})
    loaded = {line.rpartition("|")[2].strip() for line in result.err.decode().splitlines()}
    assert "vloop_otel.shell.step" in loaded
    packages = {name.removeprefix("vloop_otel.").partition(".")[0] for name in loaded}
    assert not packages & {"opentelemetry", "pydantic", "typer", "orjson", "runtime", "monitor"}
    assert {name for name in loaded if ".reasons." in name} == {f"vloop_otel.reasons.{n}" for n in ("text", "patterns")}


def test_too_few_descriptors_leave_the_command_to_run_bare(tmp_path, inside):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (9, 9))

    result = finished(tmp_path, "vloop", "verify", "--", "sh", "-c", "echo ran; exit 3", env=inside, preexec_fn=limit)
    assert (result.code, result.out) == (3, b"ran\n")
