"""Finds which files of a folder differ from how it was first seen, and hashes them.

Git does the looking, on an index of our own. So the user's index and objects are never written, and the agent's own
staging and commits change nothing here.
"""

import hashlib
import os
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress

State = dict[bytes, str]  # by absolute path. A file that is as it was first seen may be left out.

EMPTY = hashlib.sha256().hexdigest()

_LARGEST = 64 * 2**20  # a larger file is known by its size and time
_SETTLED_NS = 2 * 10**9  # file systems' clocks are coarse, so a younger file may change and keep its time
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.splitIndex": "false",
    "core.untrackedCache": "true",
    "index.sparse": "false",
    "status.showUntrackedFiles": "all",
    "user.name": "vloop",
    "user.email": "vloop",
}
_GIT = ["git", *(word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}"))]
FAILURES = (OSError, subprocess.CalledProcessError)


class Folder:
    """`scratch` takes our indexes. Nothing in the folders `skipped`, or in any `.vloop`, is looked at."""

    def __init__(self, root: bytes, scratch: str, skipped: tuple[bytes, ...]) -> None:
        self._root = self._top = root
        self._scratch, self._skipped = scratch, skipped
        self._hashes: dict[bytes, tuple[tuple[int, ...], str]] = {}
        self._inner: dict[bytes, Folder] = {}  # repositories inside this one
        self._submodules: list[bytes] = []
        self._origin = ""  # a hash of what the index holds; empty without git
        own = tempfile.mkdtemp(dir=scratch)
        for adopt in (self._adopt_repository, self._make_repository):
            # A hook of git's may have started us, with variables that name its repository.
            self._environment = {
                name: value
                for name, value in os.environ.items()
                if not name.startswith("GIT_") or name.startswith(("GIT_CONFIG", "GIT_CEILING", "GIT_EXEC"))
            }
            with suppress(*FAILURES):
                if origin := adopt(own):
                    self._origin = hashlib.sha256(origin).hexdigest()
                    break

    def state(self) -> State:
        state, inner, hashes = {self._root: self._origin}, {}, {}
        for path in self._differing() if self._origin else self._walk(self._root):
            if self._is_skipped(path):
                continue
            if path.endswith(b"/"):
                inner[path] = self._inner.get(path) or Folder(path[:-1], self._scratch, self._skipped)
                state |= inner[path].state()
            else:
                hashes[path] = self._hash(path)
                state[path] = hashes[path][1]
        self._inner, self._hashes = inner, hashes
        return state

    def _is_skipped(self, path: bytes) -> bool:
        return path.startswith(self._skipped) or b"/.vloop/" in path[len(self._root) :]

    def _git(self, *words: str | bytes, given: bytes = b"") -> bytes:
        return subprocess.run(
            [*_GIT, *words],
            input=given,
            cwd=self._root,
            env=self._environment,
            capture_output=True,
            check=True,
            start_new_session=True,  # out of the reach of Ctrl-C
        ).stdout

    def _adopt_repository(self, own: str) -> bytes:
        top, index = self._git("rev-parse", "--show-toplevel", "--git-path", "index").splitlines()
        if top != self._root:
            with suppress(subprocess.CalledProcessError):
                self._git("check-ignore", "--quiet", ".")
                return b""  # the repository around it sees nothing in it
        self._environment["GIT_INDEX_FILE"] = copy = os.path.join(own, "copy")
        with suppress(FileNotFoundError):  # nothing was ever added
            # With its time, by which git knows the entries that are too young to trust.
            shutil.copy2(os.fsdecode(os.path.join(self._root, index)), copy)
        entries = b"\0" + self._git("ls-files", "--stage", "-z")
        links = [rest.partition(b"\0")[0].partition(b"\t")[2] for rest in entries.split(b"\x00160000 ")[1:]]
        self._top, self._submodules = top, [os.path.join(self._root, link, b"") for link in links]
        return entries

    def _make_repository(self, own: str) -> bytes:
        """For a plain folder, one of our own. It holds the files' hashes and not their content."""
        self._environment |= {"GIT_DIR": own, "GIT_WORK_TREE": os.fsdecode(self._root)}
        self._git("init", "--template=")
        names = self._git("ls-files", "--others", "--exclude-standard", "-z").split(b"\0")[:-1]
        indexed = b"".join(name + b"\0" for name in names if self._is_indexed(os.path.join(self._root, name)))
        self._git("update-index", "--add", "--info-only", "-z", "--stdin", given=indexed)
        tree = self._git("write-tree", "--missing-ok").strip()
        self._git("update-ref", "HEAD", self._git("commit-tree", "--no-gpg-sign", tree).strip())
        return tree

    def _is_indexed(self, path: bytes) -> bool:
        """Git compares a link with its stored content, which we lack, so a link that was made again would differ."""
        if path.endswith(b"/") or self._is_skipped(path) or os.path.islink(path):
            return False
        return os.lstat(path).st_size <= _LARGEST

    def _differing(self) -> Iterator[bytes]:
        within = () if self._top == self._root else ("--", ".")  # with any path, git leaves its cache of folders unused
        listing = self._git("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all", *within)
        # The first letter compares our index with HEAD, which moves as the agent commits.
        yield from (os.path.join(self._top, line[3:]) for line in listing.split(b"\0") if line[1:2].strip())
        yield from (path for path in self._submodules if os.path.exists(path + b".git"))

    def _walk(self, root: bytes) -> Iterator[bytes]:
        for folder, folders, files in os.walk(root):
            folders[:] = [name for name in folders if name not in (b".git", b".vloop")]
            links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
            yield from (os.path.join(folder, name) for name in files + links)

    def _hash(self, path: bytes) -> tuple[tuple[int, ...], str]:
        """With the facts that must stay the same for it to hold."""
        try:
            found = os.lstat(path)
        except OSError:
            return (), "deleted"
        facts = (found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if (known := self._hashes.get(path)) and known[0] == facts:
            return known
        is_settled = time.time_ns() - found.st_ctime_ns > _SETTLED_NS
        content = f"{found.st_size} {found.st_mtime_ns}"
        with suppress(OSError):
            if stat.S_ISLNK(found.st_mode):
                content = f"link {os.readlink(path)!r}"
            elif not stat.S_ISREG(found.st_mode):
                content = "deleted"  # as git sees a folder, a socket or a pipe
            elif found.st_size <= _LARGEST:
                with open(path, "rb") as file:
                    content = "x" * bool(found.st_mode & stat.S_IXUSR) + hashlib.file_digest(file, "sha256").hexdigest()
        return facts if is_settled else (), content
