"""A small process beside each wrapper, in the same process group and with every signal blocked.

It tells the wrapper whether a signal went to the whole group, in which case the command has it already. And if the
wrapper is gone while the command or its background child still writes, it goes on copying that output. It also
passes on SIGKILL, which the wrapper cannot.
It runs as a script, whose arguments are pairs of descriptors to copy from and to. Its input is a socket.
"""

import os
import select
import signal
import sys

CLOSE = 128  # a request is a signal's number, or this plus a descriptor to copy to no longer
BIND = 127  # before four bytes: the process to kill if the wrapper is killed, or 0


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # another program has made the descriptor that we share non-blocking
            select.select([], [descriptor], [])


def _answer(sources: dict[int, int]) -> None:
    bound = 0
    try:
        while request := os.read(0, 1):
            if request[0] >= CLOSE:
                os.close(sources.pop(request[0] - CLOSE))
            elif request[0] == BIND:
                bound = int.from_bytes(os.read(0, 4))
            elif request[0] in signal.sigpending():
                signal.sigwait(request)
                os.write(0, b"y")
            else:
                os.write(0, b"n")
    finally:
        if bound:
            os.kill(bound, signal.SIGKILL)


def _copy(sources: dict[int, int]) -> None:
    for target in {1, 2} - sources.keys():
        os.closerange(target, target + 1)  # it may be closed already
    while sources:
        ready = select.select(sources.values(), [], [])[0]
        for target, source in list(sources.items()):
            if source in ready and not _copy_once(source, target):
                os.close(sources.pop(target))
                os.close(target)


def _copy_once(source: int, target: int) -> bool:
    try:
        write_all(target, data := os.read(source, 65_536))
    except OSError:
        return False
    return bool(data)


if __name__ == "__main__":
    numbers = list(map(int, sys.argv[1:]))
    streams = dict(zip(numbers[1::2], numbers[::2], strict=True))
    try:
        _answer(streams)
    finally:
        _copy(streams)
        os._exit(0)
