"""Masks the values in a message's wording: paths, ids, collections, and bare words in a value's place.

Each literal has been replaced by one private-use character, which stays wherever the literal may yet be a name.
"""

import re
from typing import Final

from vloop_otel.reasons.fingerprint.literals import PATH, VALUE, file_name, without_indexes
from vloop_otel.reasons.fingerprint.words import COMPLAINT, DATA_SUFFIX, NAME, SOURCE_SUFFIX, TYPE
from vloop_otel.reasons.patterns import pattern

FIRST_QUOTE: Final = 0xE000
FIRST_NUMBER: Final = 0xE100
QUOTE: Final = r"[\ue000-\ue0ff]"
NUM: Final = r"[\ue100-\ue1ff]"

_LITERAL = r"[\ue000-\ue1ff]"
_MAX_DEPTH = 6
_PROSE_WORDS = 8

_SUGGESTION = pattern(r"(?i)[.,;:!]? \(?(?:did you mean|perhaps you meant|maybe you meant|for (?:further|more) info).*")
_LOG_PREFIX = pattern(rf"^(?:\[?{NUM}[ {NUM[1:-1]}]*+\]? )+(?=\[?(?:ERROR|WARN|FATAL|CRITICAL))")
_DATE = pattern(
    rf"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*+,? )?(?:{NUM} )?(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|April"
    r"|Apr|May|June?"
    rf"|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?|(?:Nov|Dec)(?:ember)?)(?:,? {NUM})++"
)
_REPR = pattern(r"<[\w.]++ (?:object )?(?:[^<>]{0,80} )?at [^<>]*+>|<[A-Z][\w.]*+: [^<>]*+>")
_TOKEN = pattern(
    r"(?:[A-Za-z]:(?=\\)|[a-z]{2,10}+://[^\s,)\]>]*+|[\w$./\\@~+-]|(?<=\w):(?=\d)"
    rf"|(?:(?<=[A-Za-z_])|(?<=[A-Za-z]-)){NUM})++"
)
_DIGITS = pattern(NUM)
_PLAIN_TOKEN = pattern(r"[^\W\d]++\.?|[$.@~+-]++")
_FILE = pattern(
    rf"(?:[A-Za-z]:\\|~/|\.\.?/|/(?:tmp|var|home|usr|opt|etc|srv|mnt|app|root|private|Users|work\w*+)/)"
    rf"|.*[/\\].*\.\w{{1,5}}(?::|$)|.*\w\.(?:{SOURCE_SUFFIX}|{DATA_SUFFIX}):\d"
    r"|[\w-]++\.(?:py|js|ts|cpp|go|rs|java|rb|php|pl|sh|jsonl?|ya?ml|csv|txt|md|pdf|png|jpg)$"
)
_LOCATION = pattern(rf":{NUM}|:? (?:on )?line ")
_RULE_CODE = pattern(r"(?:ORA|PLS|CVE|CWE)-[\d-]++|(?:TS|SC|CS|PL[CERW])\d++")
_LEADING_CODE = pattern(r"[A-Z]{1,4}\d{3,5}")
_FEW_DIGITS = pattern(r"(?:[^\d-]*[^\W\d_]\d{1,2}(?![^\W_]))++\D*+|\D++|(?i:utf|sha|iso|rfc)-?\d++")
_HEX = pattern(r"[0-9a-f]{7,}+(?:-|$)")
_BEFORE_NAME = pattern(
    rf"(?i)\b(?:{NAME}(?: named| name| with name)?|(?:unrecognized|undefined) name|constraint failed|undefined"
    r"|not used):? $"
)

_GROUP = pattern(r"\[[^\[\](){}]*+\]|\([^\[\](){}]*+\)|\{[^\[\](){}]*+\}|[\[{][^\[\](){}]*+$")
_ONLY_VALUES = pattern(
    rf"(?:[\s,:.…]|b?(?:{_LITERAL}|<secret>)|{VALUE}|\w++(?:=|(?={VALUE}))|None|True|False|null|true|false|nan)*+"
)
_ONLY_QUOTES = pattern(rf"(?:{QUOTE}(?:, ?)?)++")
_BEFORE_NAMES = pattern(rf"(?i)(?:\b(?:{NAME}|missing|required|one of|contain):? |[\w\]\x02])$")
_BEFORE_ROW = pattern(r"(?:=|\b(?:contains|(?i:values|value(?=:)|row|record)):? )$")
_SHELTER = str.maketrans("[](){}", "\x01\x02\x03\x04\x05\x06")
_UNSHELTER = str.maketrans("\x01\x02\x03\x04\x05\x06", "[](){}")

_CLAUSE = (
    r"(?:(?! - | at | @ | for | in (?:field|column)| as | to | is | out of | exceeds | instead"
    r"|,? (?:but|expected|want|which|fails)|\. |\.$)[^;()\[\]])++"
)
_ASSIGNED = pattern(
    rf"(?i)\b(?!(?:{NAME}|code|status|status_code|errno|check|stage|reason|error|msg)=)(\w++=)(?!=)[^\s,;)\]]++"
)
_OBSERVED = pattern(
    r"(?i)((?:(?:^|[,;:.(] ?|\bbut |\binstead )(?:got|received|saw|actual(?: value)?)|(?:, |\bbut )(?:found"
    r"|was))[: ] ?"
    rf"|\b(?:got|received|actual|given|provided|value|input_value): (?!line )){_CLAUSE}"
)
_BAD_VALUE = pattern(
    r"(?i)\b((?:invalid|illegal|unallowed|disallowed|unsupported|unknown|unexpected|bad|wrong|duplicate|has"
    r"|with)(?: enum)? value "
    r"|value (?=(?!must|should|does|was|is\b|may|can|that\b|which\b)[^\s:]++ "
    r"(?:is not|is too|is invalid|out of|exceeds))"
    rf"|(?:parse|convert) (?!{TYPE}\b|{_LITERAL})(?=[^\s:]++ (?:as|to) ))"
    rf"(?!(?:for|of|in|at|type|that|which)\b){_CLAUSE}"
)
_BAD_TAIL = pattern(
    r"(?i)\b((?:invalid|illegal|unsupported|unknown|unrecogni[sz]ed|unexpected|malformed|bad|wrong|duplicate"
    r"|valid|parse"
    r"|convert|banned|forbidden|leaked|contains|not found|not allowed)(?: [^\s:;]++){0,5}: )"
    rf"(?!line |{QUOTE})([^:;]++)(?=;|$)"
)
_OPERANDS = pattern(r"(^assert |AssertionError: (?:assert )?)(?:[^\s:]++ ){1,4}?(==|!=) [^;:]++")
_WANTED = pattern(
    rf"(?i)\b(expected:? ?)(?!(?:an?|one|at|no|{TYPE})\b"
    rf"|{_LITERAL})[^\s,;]++(?: [^\s,;]++){{0,2}}?(?=,? (?:but )?(?:got|was)\b)"
)
_PROPER_NOUN = pattern(r"(?<=[a-z,] )[A-Z][a-z]++(?: [A-Z][a-z]++)*+(?![\w:/])")
# "unknown currency XYZ", "customer Alice was not found"
_CAPITALS = r"[A-Z][A-Za-z]*+(?: [A-Z][a-z]++)*+"
_BAD_SUBJECT = pattern(
    rf"(?:^|(?<=[:;] ))((?i:unknown|unsupported|unrecogni[sz]ed|invalid) [a-z]++ (?={_CAPITALS}\.?$)"
    rf"|[A-Za-z][a-z]++ (?={_CAPITALS} (?:is not|was not|not found|does not exist|already))){_CAPITALS}"
)
_RUN = pattern(rf"(?:{NUM}|{VALUE}|{PATH})(?:(?:, ?| )(?:{NUM}|{VALUE}|{PATH}))++")
_AMOUNT = pattern(rf"[$€£¥](?={NUM})")


def mask_unquoted(text: str, *, code: bool, absent_file: bool) -> str:
    text = _LOG_PREFIX.sub("", _SUGGESTION.sub("", text))
    text = _REPR.sub(VALUE, _DATE.sub(VALUE, _AMOUNT.sub("", text)))
    text = _TOKEN.sub(lambda match: _token(match, code, absent_file), text)
    if not code:
        text = _without_collections(text)
        text = _ASSIGNED.sub(rf"\1{VALUE}", text)
        text = _OPERANDS.sub(rf"\1{VALUE} \2 {VALUE}", text)
        text = _WANTED.sub(rf"\1{VALUE}", text)
        text = _OBSERVED.sub(rf"\1{VALUE}", text)
        text = _BAD_VALUE.sub(rf"\1{VALUE}", text)
        text = _BAD_TAIL.sub(_bad_tail, text)
        text = _BAD_SUBJECT.sub(lambda match: match[0] if _BEFORE_NAME.search(match[1]) else match[1] + VALUE, text)
        if text.endswith(".") and text.count(" ") >= _PROSE_WORDS:
            text = _PROPER_NOUN.sub(lambda match: match[0] if _follows_name(match) else VALUE, text)
    return _RUN.sub(VALUE, text)


def _follows_name(match: re.Match[str]) -> bool:
    return bool(_BEFORE_NAME.search(match.string, max(match.start() - 30, 0), match.start()))


def _token(match: re.Match[str], code: bool, absent_file: bool) -> str:
    if _PLAIN_TOKEN.fullmatch(match[0]):
        return match[0]
    token = _DIGITS.sub("000", match[0].rstrip("."))
    stop = match[0][len(match[0].rstrip(".")) :]
    kept = without_indexes(match[0])
    if "://" in token or ("@" in token[1:] and "." in token):
        return VALUE + stop
    if _FILE.match(token):
        located = _LOCATION.match(match.string, match.end())
        return (file_name(token) if absent_file and not located else PATH) + stop
    token = without_indexes(token)
    if _HEX.match(token) and not token.isalpha():
        return VALUE + stop
    if _FEW_DIGITS.fullmatch(token) or _RULE_CODE.fullmatch(token) or code:
        return kept
    after_error = match.string.endswith(("rror ", "rror[", "ode ", "ode: "), 0, match.start())
    if (_LEADING_CODE.fullmatch(token) and after_error) or (_follows_name(match) and "-" not in token):
        return kept
    return VALUE + stop


def _without_collections(text: str) -> str:
    """Hide lists, rows and mappings from the inside out. Brackets that stay are sheltered from the next round."""
    for _ in range(_MAX_DEPTH):
        text, count = _GROUP.subn(_group, text)
        if not count:
            break
    return text.translate(_UNSHELTER)


def _group(match: re.Match[str]) -> str:
    group, before = match[0], match.string[max(match.start() - 30, 0) : match.start()]
    inside = group[1:].rstrip(")]}")
    attached = before[-1:].isalnum() or before.endswith(("]", "_"))
    if _ONLY_QUOTES.fullmatch(inside):
        named = _BEFORE_NAMES.search(before) and not (attached and group[0] == "(")
    elif group[0] == "{":
        named = False
    elif not inside or (group[0] == "[" and attached):
        named = attached
    else:
        named = not _ONLY_VALUES.fullmatch(inside) and not _BEFORE_ROW.search(before)
    if named:
        return group.translate(_SHELTER)
    return f"\x03{VALUE}\x04" if attached and group[0] == "(" else VALUE


def _bad_tail(match: re.Match[str]) -> str:
    """In "invalid date: next week" the tail is a value; in "unknown column: total" or a further clause it is not."""
    head, tail = match.groups()
    names = _BEFORE_NAME.search(head) or head.endswith(("JSON: ", "syntax: ", "rror: "))
    return match[0] if names or COMPLAINT.search(tail) or tail.count(" ") > 5 else head + VALUE
