"""Random words that their neighbours give away, whatever the notation between them.

Such a word may as well be a hash or an id. So it goes only beside a word for a secret, or as the value of a variable,
an option or a custom header, whose names need not say what they hold. One that is called an id or a hash stays.
"""

import re

from vloop_otel.reasons.patterns import pattern
from vloop_otel.reasons.scrub.values import SECRET, words_in

_BEFORE, _AFTER = 70, 40  # characters within reach

_SHORTEST = 12
_ONLY_ALPHANUMERIC = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))
_CANDIDATE = pattern(r"(?<![\w+/~-])[\w+/~-]{12,}+(?:={1,2}+(?![\w\"']))?")
_SYLLABLE = pattern(r"[A-Z]?[a-z]++|[A-Z]++(?![a-z])|[0-9]++")
_LONGEST_WORD, _USUAL_SYLLABLE = 15, 3.2
_PATH_OR_CODE = pattern(r"[/~-]|_[ZR]|[a-z_-]++/|[\w+/~-]++\.[a-z]{1,5}\b")
_HASH = pattern(r"[0-9a-fA-F-]++")

_SECRET_WORD = pattern(
    r"\b(?:\w*pass(?:words?|wd|phrase)|secrets?|cred(?:entials?|s)|auth(?:orization)?|cookies?|bearer|tokens?"
    r"|(?:api|access|private) ?keys?|login|p?sk|otp|salt|pepper|webhook|secure string|get connection)\b"
)
_KEY = pattern(r"(?<!cache )(?<!duplicate )(?<!public )(?<!idempotency )\b(?:key|licen[cs]e)$")
_NO_SECRET = pattern(
    r"\b(?:(?<!secret )ids?|[ug]uid|sha|md|hash|digest|checksum|commit|rev(?:ision)?|ref|etag|tag|version|build|branch"
    r"|trace|span|request|run|job|container|image|pod|host(?:name)?|name|model|target|path|dir|file|bucket|error"
    r"|(?:page|next|continuation) token)$"
)
_JOINT = r"""\\*+["']?\]?(?:\ ?=>?\ ?|:\ ?)b?\\*+["']?$"""
_UNTOLD = pattern(
    rf"""(?x)\b[A-Z][A-Z0-9]*+_[A-Z0-9_]++(?:["']?,?\s++"?value)?{_JOINT} | \b[A-Z]{{3,}}+=["']?$
    | \b[xX]-[\w-]++{_JOINT} | [?&](?:code|appid|access)=$"""
)
_OPTION = pattern(r"""(?<![\w-])-([A-Za-z])(?:\ |=|["'],\ ?)["']?(?:[\w.-]++[%,:])?$""")
_TAKES_HASHES = pattern(r"\b(?:git|hg|docker|podman)\b")
_UNREAD = pattern(r"<secret>|&#?\w{2,4};|\\u00\w\w|\\[nrt]")


def without_random_words(text: str) -> str:
    if not _has_random_run(text):
        return text
    pieces, done, before = [], 0, ""
    for match in _CANDIDATE.finditer(text):
        if _has_random_run(match[0]) and not _PATH_OR_CODE.match(text, match.start()):
            # What has been replaced counts as it will read, so that scrubbing again finds nothing more.
            before = (before + text[done : match.start()])[-_BEFORE:]
            word = SECRET if _is_given_away(match, before) else match[0]
            pieces += [text[done : match.start()], word]
            done, before = match.end(), before + word
    return "".join([*pieces, text[done:]])


def _has_random_run(text: str) -> bool:
    """Names with digits, such as Base64Encoder, are made of a few syllables of ordinary length."""
    for run in text.encode("ascii", "replace").translate(_ONLY_ALPHANUMERIC).split():  # far faster than a pattern
        if len(run) >= _SHORTEST and not run.isalpha() and not run.isdigit() and not run.startswith(b"0x"):
            sizes = list(map(len, _SYLLABLE.findall(run.decode())))
            if max(sizes) > _LONGEST_WORD or len(run) < _USUAL_SYLLABLE * len(sizes):
                return True
    return False


def _is_given_away(match: re.Match[str], before: str) -> bool:
    words = words_in(_UNREAD.sub(" ", before))
    if _NO_SECRET.search(words):
        return False
    if _SECRET_WORD.search(words) or _UNTOLD.search(before):
        return True
    if "://" in before.rpartition(" ")[2] and match.string.startswith("@", match.end()):
        return True
    option = _OPTION.search(before)
    if _HASH.fullmatch(match[0]):
        return bool(option and option[1] in "kpPtuU" and not _TAKES_HASHES.search(words))
    after = match.string[match.end() : match.end() + _AFTER].partition("\n")[0]
    return bool(option or _KEY.search(words) or _SECRET_WORD.search(words_in(_UNREAD.sub(" ", after))))
