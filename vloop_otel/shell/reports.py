"""Picks out of a command's output the lines and JSON documents that may say what it spent."""

import re
from collections.abc import Callable

_LONGEST = 4 * 2**20
_JSON_MARKS = (b'"usage', b'"agent_message"', b'"stats"', b'"eval_count"', b'cost_usd"', b'"init"')
_AIDER_MARKS = (b"Tokens: ", b"Cost: $", b"odel: ")
_OPENINGS = (b"{", b"[{", b"data:", b"Tokens: ", b"Cost: $", b"Model: ", b"Main model: ")
_ESCAPES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")


class Reports:
    def __init__(self, found: Callable[[str], None]) -> None:
        self._found = found
        self._line = bytearray()  # not yet ended
        self._document: bytearray | None = None  # JSON over several lines, not yet closed

    def add(self, data: bytes) -> None:
        lines, newline, rest = data.rpartition(b"\n")
        if newline:
            self._read(b"".join((b"\n", self._line, lines, b"\n")))
            self._line.clear()
        if len(self._line) < _LONGEST:
            self._line += rest

    def close(self) -> None:
        self.add(b"\n")
        self._offer_document()

    def _read(self, text: bytes) -> None:
        """Whole lines, with a newline before the first."""
        has_mark = _is_marked(text)
        # Of JSON lines that say nothing, only the last can have left a document open.
        if not has_mark and self._document is None:
            text = text[start:] if b"{" in text and (start := text.rfind(b"\n{")) >= 0 else b""
        for line in (_ESCAPES.sub(b"", text) if b"\x1b" in text else text).splitlines():
            self._read_line(line.rstrip(), has_mark)

    def _read_line(self, line: bytes, may_have_mark: bool) -> None:
        if line.startswith(b"{") and not line.endswith(b"}"):
            self._offer_document()
            self._document = bytearray(line)
        elif line.startswith(_OPENINGS):
            self._offer_document()
            if may_have_mark and _is_marked(line):
                self._found(line.decode(errors="replace"))
        elif self._document is not None:
            self._document += line
            if line.startswith(b"}"):
                self._offer_document()
            elif len(self._document) > _LONGEST:
                self._document = None

    def _offer_document(self) -> None:
        document, self._document = self._document, None
        if document is not None and _is_marked(document):
            self._found(document.decode(errors="replace"))


def _is_marked(text: bytes | bytearray) -> bool:
    marks = _JSON_MARKS + _AIDER_MARKS if b'"' in text else _AIDER_MARKS
    return any(all(letter in text for letter in mark) and mark in text for mark in marks)  # a letter is faster to find
