"""The encoding of a text file, as editors, spreadsheets and Windows shells save it."""

import codecs

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "cp950", "gb18030"),
)


def encoding_of(sample: bytes) -> str:
    import chardet  # here, since it is slow to load and most commands find no file to read

    found = chardet.detect(sample, max_bytes=2**20, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    return codecs.lookup(found["encoding"] or "utf-8").name
