"""A pseudo-terminal that stands in for the real one, for output only.

The command keeps the real one as its input and its controlling terminal, so typing and job control never pass here.
"""

import os
import select
import termios
from contextlib import suppress

_OUTPUT_MODES = 1


class Terminal:
    def __init__(self, real: int) -> None:
        self._real = real
        self.master, self.slave = os.openpty()
        self._name = os.ttyname(self.slave)
        modes = termios.tcgetattr(real)
        self._processes_output = modes[_OUTPUT_MODES] & termios.OPOST
        modes[_OUTPUT_MODES] &= ~termios.OPOST  # the real one does that
        termios.tcsetattr(self.slave, termios.TCSANOW, modes)
        self._modes = termios.tcgetattr(self.slave)
        self.resize()

    def resize(self) -> bool:
        """Take on the real one's size. True if that is a change."""
        with suppress(OSError, termios.error):
            if (size := termios.tcgetwinsize(self._real)) != termios.tcgetwinsize(self.master):
                termios.tcsetwinsize(self.master, size)
                return True
        return False

    def relay(self) -> None:
        """Serve programs that use their output as the whole terminal: curses sets modes on it, and less reads it."""
        with suppress(OSError, termios.error):
            if (modes := termios.tcgetattr(self.master)) != self._modes:
                self._modes = modes[:]
                modes[_OUTPUT_MODES] |= self._processes_output
                termios.tcsetattr(self._real, termios.TCSANOW, modes)
            if select.select([self._real], [], [], 0)[0] and self._is_being_read():
                os.write(self.master, os.read(self._real, 1024))

    def _is_being_read(self) -> bool:
        """Linux refuses even an empty read while another process waits in one."""
        probe = os.open(self._name, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            os.read(probe, 0)
        except BlockingIOError:
            return True
        finally:
            os.close(probe)
        return False
