"""The state of the work in a folder: its files, less what checks and logs have written."""

import glob
import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress

from vloop_otel.shell.folders import EMPTY, FAILURES, Folder, State

File = tuple[int, int]  # its device and inode


class Workspace:
    def __init__(self, root: str, journal: str) -> None:
        self._root, self._scratch = os.fsencode(root), tempfile.mkdtemp(prefix="vloop-")
        ours = (os.fsencode(os.path.realpath(each)) for each in (journal, self._scratch))
        # If the journal's folder holds the workspace, only the journal is ours.
        self._skipped = tuple(
            os.path.join(path, b"journal/" if (self._root + b"/").startswith(path + b"/") else b"") for path in ours
        )
        self._folder = Folder(self._root, self._scratch, self._skipped)
        self._seen = self._scan()
        self._work = self._seen  # what that counts as
        self._written: dict[bytes, tuple[str | None, str | None]] = {}  # how a check left a file, and how it was before
        self._logs: set[bytes] = set()

    @property
    def state(self) -> str:
        """Equal for equal work."""
        return hashlib.sha256(repr(sorted(self._work.items())).encode()).hexdigest()

    def look(self, *, after_check: bool, logs: Collection[File]) -> bool:
        """Whether the work has changed since the last look. It never has `after_check`, which owns all that is new."""
        seen, before = self._scan(), self._work
        for path in {path for path, _ in seen.items() ^ self._seen.items()}:
            if logs and _file(path) in logs:
                self._logs.add(path)
            if after_check or path in self._logs:
                self._written[path] = seen.get(path), before.get(path)
        work = dict(seen)
        for path, (left, was) in self._written.items():
            now = seen.get(path)
            if now == left or (was is None and now == EMPTY):  # `tee` empties its file before the check begins
                work.pop(path, None)
                if was is not None:
                    work[path] = was
        self._seen, self._work = seen, work
        return work != before

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _scan(self) -> State:
        try:
            return self._folder.state()
        except FAILURES:  # its repository or our index is gone, so begin again from what is there
            os.makedirs(self._scratch, 0o700, exist_ok=True)
            self._folder = Folder(self._root, self._scratch, self._skipped)
            return self._folder.state()


def teed_files() -> list[File]:
    """Those that a running `tee` writes, as in `make test | tee test.log`. Only Linux tells."""
    files = []
    for name in glob.iglob("/proc/[0-9]*/"):
        with suppress(OSError), open(name + "comm", "rb", buffering=0) as program:
            if program.read() == b"tee\n":
                held = (os.stat(f"{name}fd/{number}") for number in os.listdir(name + "fd") if int(number) > 2)
                files += [(each.st_dev, each.st_ino) for each in held]
    return files


def _file(path: bytes) -> File | None:
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_dev, found.st_ino
    return None
