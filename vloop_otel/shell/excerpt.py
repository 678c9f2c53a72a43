"""What is kept of a command's output, in a fixed amount of memory."""

import re
import zlib

from vloop_otel.reasons.text import ERROR_MARKS

_WHOLE = 192 * 1024
_HEAD = 48 * 1024
_TAIL = 64 * 1024
_SUMMARY = 450  # a stored reason keeps about twice this of its end
_LONGEST_LINE = 4096  # that is searched whole
_LEAD = 300  # of a line, before the words that make it an error
_CUT = b"\n[... cut ...]\n"
_ERRORS = {word.encode(): re.compile((word + rest).encode()) for word, rest in ERROR_MARKS.items()}


class Excerpt:
    """One stream: all of it if it is short, and otherwise its first error and its end."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._head = b""  # once something is cut
        self._error = bytearray()  # from the start of the first line that reports one
        self._line = b""  # not yet ended, and so not yet searched
        self._checksum = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        self._checksum = zlib.crc32(data, self._checksum)
        if self._error:
            self._error += data[: max(_HEAD - len(self._error), 0)]
        else:
            self._find_error(self._line + data)
        if len(self._kept) > _WHOLE:
            self._head = self._head or bytes(self._kept[:_HEAD])
            del self._kept[:-_TAIL]

    def _find_error(self, text: bytes) -> None:
        end = max(text.rfind(b"\n") + 1, len(text) - _LONGEST_LINE)
        self._line = text[end:]
        # Looking for one letter costs almost nothing, and rules out most words.
        possible = (pattern for word, pattern in _ERRORS.items() if all(letter in text for letter in word))
        if places := [found.start() for pattern in possible if (found := pattern.search(text, 0, end))]:
            start = max(text.rfind(b"\n", 0, min(places)) + 1, min(places) - _LEAD)
            self._error += text[start : start + _HEAD]

    def candidate(self) -> str:
        """Text that differs whenever the output does."""
        if not self._head:
            return self._kept.decode(errors="backslashreplace")
        return (self._head + b"\n[... cut: %08x ...]\n" % self._checksum + self._tail()).decode(errors="replace")

    def _tail(self, size: int = _TAIL) -> bytes:
        tail = bytes(self._kept[-size:])
        return tail if len(tail) < size else tail.partition(b"\n")[2] or tail

    def reason(self, errors: "Excerpt") -> str:
        """Of this standard output and that standard error together."""
        if not (self._head or errors._head):
            return b"\n".join(filter(None, (self._kept, errors._kept))).decode(errors="replace")
        first = bytes(self._error or errors._error or self._head or errors._head)
        parts = [first.rpartition(b"\n")[0] or first, self._tail(), errors._tail()]
        if len(parts[-1]) > _SUMMARY:  # the summary may be on either
            parts.append(self._tail(_SUMMARY))
        return _CUT.join(filter(None, parts)).decode(errors="replace")
