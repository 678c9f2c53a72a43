"""Removes what differs between two runs of a verifier on the same fault, and nothing else."""

from operator import itemgetter

from vloop_otel.reasons.fingerprint.harness import without_margin
from vloop_otel.reasons.patterns import pattern

_FIRST_GROUP = itemgetter(1)  # several times faster than the template r"\1"
_TEMP_FOLDER = pattern(
    r"(?:/private)?(?:/var/folders/[^/\s]++/[^/\s]++/T|(?:/var)?/tmp|\\+Te?mp)[/\\]++"
    r"(?:pytest-of-[^/\\\s]++[/\\]++pytest-\d++|[\w.-]++)((?:[/\\]++[\w.-]++)*+)"
)
_RANDOM_PART = pattern(r"^.*[/\\]|(?<![\w-])[\w-]*?\d[\w-]*+")
_TEMP_NAME = pattern(r"tmp(?<![a-zA-Z0-9]tmp)\.?\w{6,10}\b")
_SANDBOX = pattern(r"/(?:[a-z]{1,20}[_-])?(?=[a-f]*+\d)[0-9a-f]{8}[0-9a-f-]*+(?=/[\w/-]{1,200}+\.\w)")
_ADDRESS = pattern(r"0x(?:(?<=at 0x)|(?<=\+0x)|(?=[0-9a-fA-F]{9}))[0-9a-fA-F]++")
# Spelled out in each case, since a pattern that ignores case is several times slower to search for.
_PLACE = pattern(
    r"(line(?<![a-z]line)|Line|LINE|lineno|column|Column|col(?<![a-z]col)|Col|char|at character|JSON at position"
    r"|pid(?<![a-z]pid)|PID|seed|SEED)"
    r"[\"']?[ :=]{1,3}\d++"
)
_FILE_PLACE = pattern(r"(\.[A-Za-z]{1,6}|>)(?::\d++(?::\d++)?|\(\d++, ?\d++\))")
_GUTTER = pattern(r"(?m)^[ >]*+\d++(?: ?[|│█]| [+~-] |:\d++ )")
# rustc used to pad a line number on its right, tsc puts no bar after one, and Erlang a comment's mark before it.
_PADDED_GUTTER = pattern(r"(?m)^(?:[ >]*+\d++(?: {2,}+(?:[|│]|[+~-](?= |$))| [+~-]$| (?=.*+\n *+~++$))|% *+\d++\|)")
_RARE_PLACE = pattern(r"(\.[A-Za-z]\w{0,5})(?::\[\d++,\d++\]|\(\d++\)(?= ?: )|:\d++:\d++-\d++|(?<=\d):\d++:\d++)")
_REQUEST = pattern(
    r"(?i)((?:request|job)(?:[ _-]?id)?|(?:req|trace|span|correlation|run|session"
    r"|query)[ _-]id)(?:[\"']?[ :=_]{1,3}[\"']?)"
    r"(?=[a-z_-]{0,40}+\d)[\w-]{12,}+"
)
_THREAD = pattern(r"\(\d++\) panicked|\(node:\d++\)|==\d++==|duration_ms:? [\d.]++")
# These begin with a digit, and only then look behind, since the engine skips fastest to a known first character.
# A time in single quotes is a value that the verifier is quoting.
_TIME = pattern(
    r"""(?x)\d(?<![\w.:'-]\d)(?:
      \d{3}[-/]\d\d[-/]\d\d[T\ ]\d\d:\d\d(?::\d\d)?(?:[.,]\d++)?(?:Z|[+-]\d\d:?\d\d)?
    | \d?:(?<!'\d{4}-\d\d-\d\d\ \d\d:)\d\d:\d\d(?:[.,]\d++)?
    | \d*+(?:m\ ?\d++)?(?:\.\d++)?\ ?(?:[mnuµ]?s|secs?|(?:milli)?seconds?)\b
    )"""
)


def without_noise(text: str, rules: int) -> str:
    """The text less its temporary paths, line numbers, addresses, request ids, times and spacing.

    What a later version of the rules removes is a step of its own, so that an earlier signature can be checked.
    """
    if rules >= 2:
        if "\n" in text:
            text = without_margin(text)
            if "-->" in text or "^" in text or "~" in text or "─" in text:  # or else the numbers may be a table's
                text = _PADDED_GUTTER.sub("|", text)
        if ":" in text:
            text = _RARE_PLACE.sub(_FIRST_GROUP, text)
    lower = text.lower()
    if "tmp" in lower or "\\temp" in lower or "/var/folders" in lower:
        # The name of a file inside a temporary folder is part of the fault.
        text = _TEMP_FOLDER.sub(lambda match: "<tmp>" + _RANDOM_PART.sub("", match[1]), text)
        text = _TEMP_NAME.sub("<tmp>", text)
    if "/" in text:
        text = _SANDBOX.sub("/<tmp>", text)
    if "0x" in text:
        text = _ADDRESS.sub("0x", text)
    if "line" in lower or "col" in lower or "char" in lower or "json at" in lower or "pid" in lower or "seed" in lower:
        text = _PLACE.sub(_FIRST_GROUP, text)
    if "request" in lower or "job" in lower or " id" in lower or "_id" in lower or "-id" in lower:
        text = _REQUEST.sub(_FIRST_GROUP, text)
    text = _TIME.sub("<time>", text)
    if "\n" in text:
        text = _THREAD.sub("", _GUTTER.sub("|", text))
    if ":" in text:
        text = _FILE_PLACE.sub(_FIRST_GROUP, text)
    return " ".join(text.split())
