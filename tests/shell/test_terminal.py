"""On a real pseudo-terminal, under a real interactive shell."""

import fcntl
import os
import re
import select
import shlex
import sys
import termios
from contextlib import contextmanager

import pytest

from tests.support.needs import program
from tests.support.shell import started
from tests.support.waiting import wait_until

pytestmark = pytest.mark.system

PROGRAM = """
import os, signal, sys
seen = []
signal.signal(signal.SIGINT, lambda *_: (seen.append(1), print("interrupted", flush=True)))
print("ttys", *map(os.isatty, (0, 1, 2)), "foreground", os.tcgetpgrp(0) == os.getpgrp(), flush=True)
for line in sys.stdin:
    print("got", line.strip(), *os.get_terminal_size(1), "interrupts", len(seen), flush=True)
sys.exit(5)
"""


class Screen:
    def __init__(self, master):
        self.master, self.unread = master, b""

    def type(self, keys):
        os.write(self.master, keys.encode())

    def shows(self, pattern):
        while not (found := re.search(pattern.encode(), self.unread)):
            assert select.select([self.master], [], [], 60)[0], self.unread
            self.unread += os.read(self.master, 4096)
        self.unread = self.unread[found.end() :]
        return found[0].decode()


@contextmanager
def terminal(folder):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (30, 100))
    options = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    options |= {"process_group": None, "start_new_session": True, "env": {"PS1": "prompt>", "TERM": "xterm"}}
    options["preexec_fn"] = lambda: fcntl.ioctl(0, termios.TIOCSCTTY)
    try:
        with started(folder, program("bash"), "--norc", "--noediting", "+o", "history", "-i", **options):
            yield Screen(master)
    finally:
        os.close(master)
        os.close(slave)


def test_typing_resizing_ctrl_c_and_ctrl_z(tmp_path, wrapped):
    (tmp_path / "program.py").write_text(PROGRAM)
    with terminal(tmp_path) as screen:
        screen.type(f"{shlex.join(wrapped)} {sys.executable} program.py\n")
        assert screen.shows(r"ttys.*\n") == "ttys True True True foreground True\r\n"
        screen.type("one\n")
        assert screen.shows(r"got .*\n") == "got one 100 30 interrupts 0\r\n"
        termios.tcsetwinsize(screen.master, (40, 120))
        wait_until(lambda: screen.type("size\n") or "120 40" in screen.shows(r"got .*\n"))
        screen.type("\x03")
        screen.shows("interrupted")
        screen.type("\x1a")
        screen.shows(r"Stopped[^>]*prompt>")
        termios.tcsetwinsize(screen.master, (50, 90))
        screen.type("fg\n")
        wait_until(lambda: screen.type("two\n") or screen.shows(r"got .*\n") == "got two 90 50 interrupts 1\r\n")
        screen.type("\x04echo code $?\n")
        assert screen.shows(r"code \d+") == "code 5"


def test_ctrl_c_ends_the_script_around_the_wrapper(tmp_path, wrapped):
    with terminal(tmp_path) as screen:
        screen.type(f"""bash -c "{shlex.join(wrapped)} sh -c 'echo RE''ADY; exec cat'; touch went-on"\n""")
        screen.shows("READY")
        screen.type("\x03")
        screen.shows("prompt>")
        screen.type("echo code $?\n")
        assert screen.shows(r"code \d+") == "code 130"
    assert not (tmp_path / "went-on").exists()


def test_a_full_screen_program_gets_single_keys_and_leaves_the_terminal_as_it_was(tmp_path, wrapped):
    (tmp_path / "keys.py").write_text(
        "import curses\nprint('key', curses.wrapper(lambda s: (s.addstr('READY'), s.getkey())[1]))"
    )
    with terminal(tmp_path) as screen:
        before = termios.tcgetattr(screen.master)
        screen.type(f"{shlex.join(wrapped)} {sys.executable} keys.py\n")
        screen.shows("READY")
        screen.type("x")
        screen.shows("key x")
        assert termios.tcgetattr(screen.master) == before


def test_a_pager_that_reads_keys_from_its_error_stream_gets_them(tmp_path, wrapped):
    (tmp_path / "pager.py").write_text(
        "import os, tty\nkeys = os.open(os.ttyname(2), os.O_RDONLY)\ntty.setcbreak(keys)\n"
        "print('READY', flush=True)\nprint('key', os.read(keys, 1))"
    )
    with terminal(tmp_path) as screen:
        screen.type(f"{shlex.join(wrapped)} {sys.executable} pager.py\n")
        screen.shows("READY")
        screen.type("q")
        screen.shows("key b'q'")
