"""The encoding of a text file, as editors, spreadsheets and Windows shells save it."""

import codecs

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "cp950", "gb18030"),
)


def encoding_of(sample: bytes) -> str:
    # Other encodings seldom spell a valid UTF-8 sequence by chance, so mostly valid ones mean a cut character or two.
    text = sample.decode("utf-8-sig", "replace")
    broken, beyond_ascii = text.count("\ufffd"), len(text) - len(text.encode("ascii", "ignore"))
    if 3 * broken <= beyond_ascii and "\0" not in text:
        return "utf-8-sig" if sample.startswith(codecs.BOM_UTF8) else "utf-8"

    import chardet  # here, since it is slow to load and most commands find no file to read

    found = chardet.detect(sample, max_bytes=2**20, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    return codecs.lookup(found["encoding"] or "utf-8").name
