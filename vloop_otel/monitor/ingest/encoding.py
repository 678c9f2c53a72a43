"""Reads text in the encodings that editors, spreadsheets and Windows shells save."""

import codecs
import re

from vloop_otel.model.errors import InputError

# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Where the zero bytes of mostly ASCII text fall, in groups of four.
_ZEROS = {(1, 3): "utf-16-le", (0, 2): "utf-16-be", (1, 2, 3): "utf-32-le", (0, 1, 2): "utf-32-be"}
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"]
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]+")
_SAMPLE_BYTES = 2**16


def marked(start: bytes) -> str | None:
    """The encoding that a file's first bytes give away, by a byte-order mark or by the zeros of wide characters."""
    for mark, name in _MARKS:
        if start.startswith(mark):
            return name
    start = start[:4096]
    return _ZEROS.get(tuple(at for at in range(4) if start[at::4].count(0) > len(start) / 8))


def legacy(data: bytes) -> str:
    """The likeliest Windows encoding of text that is not UTF-8."""
    lines = b"\n".join(line for line in data.splitlines() if not line.isascii())
    runs = _BEYOND_ASCII.findall(lines[:_SAMPLE_BYTES])
    # Western text has accents here and there, and detectors guess wildly on so little. Other scripts come in runs.
    if sum(len(run) for run in runs if len(run) > 3) * 2 <= sum(map(len, runs)):
        try:
            data.decode("cp1252")
        except UnicodeDecodeError:
            pass
        else:
            return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(lines[:_SAMPLE_BYTES].rpartition(b"\n")[0] or lines, cp_isolation=_LEGACY).best()
    return best.encoding if best else "latin-1"


def argument(text: str) -> str:
    """A command-line argument as real text, also where the locale could not decode it."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def decode(data: bytes) -> str:
    """A whole file as text, without its byte-order mark. Raises `InputError` where it breaks its own encoding."""
    name = marked(data)
    try:
        return data.decode(name or "utf-8")
    except UnicodeDecodeError as error:
        if name:
            raise InputError(
                f"byte {error.start} is not valid {name.removesuffix('-sig').upper()}. Save the file again as UTF-8."
            ) from None
    return data.decode(legacy(data), "replace")
