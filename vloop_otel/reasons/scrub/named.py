"""Secrets that stand beside their name, in whatever notation: a name, what joins it to a value, and the value.

A name is sure (`password`, `X-Api-Key`) or doubtful (`token`, `billing_key`). After a sure one, anything goes that is
not plainly something else. After a doubtful one, only what looks random does.
"""

import re
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase

from vloop_otel.reasons.patterns import pattern
from vloop_otel.reasons.scrub.values import (
    OPENING,
    QUOTED,
    SECRET,
    is_code,
    is_placeholder,
    is_prose,
    looks_random,
    words_in,
)

_PEEK = 100  # how much of a value is read to judge it, which keeps time linear
_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)

_Q = r"""(?:\\{0,7}+["'`]|&quot;|%22)"""
_NAME_AND_JOINT = pattern(
    rf"""(?x)(?:pass|pw|secret|cred|jwt|key|token|auth|cookie|sig|sess|sid|_pat|identified)
    (?P<end>[\w-]{{0,30}}+)(?:
      (?P<value>{_Q}?(?:,\s{{0,40}}+|\s{{1,40}}+){_Q}?value{_Q}?\ ?(?:=>|[:=])\ *+)         # name=... value=...
    | (?P<tag>(?:{_Q}|\ \w{{1,20}}+="[^"<>]{{0,100}}+")?>(?:<!\[cdata\[)?(?=[^<\n]{{1,2000}}+</)
        | </key>\s{{0,40}}+<string> | ">\s{{0,40}}+<value>(?=[^<\n]{{1,2000}}+</))
    | (?P<assign>
          :\ [&'\w\[\]\ ]{{1,20}}+=\ (?=b?["']) | \ string\ =[ ]
        | (?:\[\])?{_Q}?\]?\ {{0,40}}+(?:=>|[:?]?=(?![=~]))\ *+ | %3d
        | {_Q}\ (?:to|->)\  | \ (?:->|<-)\  | {_Q};s:\d{{1,4}}+: )
    | (?P<colon>{_Q}?\]?\ ?(?::(?!:)|%3a)[\ \t]*+(?:[|>]-?\n\ ++)?)
    | (?P<comma>{_Q}?,\s{{0,40}}+|"\ (?="))
    | (?P<space>(?:\ (?:by|is|was|provided:))?[\ \t]{{1,8}}+|\((?=["']))
    )"""
)
_START = pattern(r"(?i) (?:ipa|ssecca|terces|etavirp)\b|[\w.-]*+")  # of a name, read backwards: "API key" is one
_SURE = pattern(
    r"""(?x)(?:pass(?:word|wd|phrase|code) | \ (?:pwd|pw|pat)
      | (?:db|user|admin|smtp|mail|root|redis|store|key|ssh)\ ?pass
      | secret | cred(?:entials?|s) | authorization | cookie | jsessionid | sessid
      | (?:api|access|private|account|secret|signing|encryption|license|routing|subscription)\ ?key
      | (?:master|app|auth|admin)\ ?key
      | (?:api|access|refresh|auth|bearer|id|session|security|private|bot|oauth|csrf|xsrf|github|vault|slack)\ ?token
      )(?:\ (?:value|confirm(?:ation)?|hash|base|data|b|prod(?:uction)?|old|new))?$"""
)
_DOUBTFUL = pattern(
    r"(?:token|secrets|(?:api ?)keys|cookies|(?:^| )(?:auth|jwt|pass|pwd|pw|sid|sig|signature|session|sessionid)"
    r"|\w key)$"
    r"|(?:password|secret|api ?key|token) "
    r"(?!(?:id|name|type|file|path|ur[il]|endpoint|arn|ref|count|length|limit)$)\w++$"
)
_NO_SECRET = pattern(
    r"(?:primary|foreign|sort|partition|cache|public|unique|idempotency|object|row|hash|range|duplicate|lookup|issue"
    r"|group|index|shard|dedup|project|\bs) key$"
    r"|(?:page|next|continuation|eos|bos|pad|unk|stop|cancellation) token$"
)
_AFTER_PARSER = pattern(
    r"(?i)(?:expect\w++|unrecogni[sz]ed|next|stray|start of|illegal|near|before|last|current|unknown|found|at"
    r"|syntax error\W++\w++) $"
)
_TEST = pattern(r"(?:^|\.)[tT]est")
_IN_PAIR = pattern(r"""(?:[\[(]|[)\]}],\s*+)\s*+[(\[{]b?\\*+["']$|(?i:header|env|property|put|set|add)\(b?\\*+["']$""")
# What stands around a value: a list, a prefix for bytes, or a wrapper such as Some(...).
_WRAPPING = pattern(
    r"""\s{0,40}+string\(\d++\) |(?:\[\]string\{|\[\s{0,40}+(?=[\w"'\\<])"""
    r"""|array ?\(\s*+0 => |(?:Some|Optional|String|Secret\w*+|List|String::from)\(|(?:Just|Some) (?=["<]))*+"""
    r"""(?:(?:[bru@]|br)(?=\\*+["']|<secret))?(?:%22)?"""
)
_BARE = r"""(?:[^\s"'&;<\\]++|\\++(?!["'nr])|(?<=\w)'(?=\w)|[&;](?![\w ]{1,30}=|\s|$|quot;)|<(?![/b]))++"""
_VALUE = pattern(rf"{QUOTED}|\{{[^{{}}\n]{{1,100}}+\}}|{_BARE}")
_PARAMETER = r"""[\w.-]++=(?:"[^"\n]*+"|[^\s"',;\\]*+)"""
_HEADER_VALUE = pattern(rf"""{QUOTED}|(?:[A-Za-z][\w-]*+ )?(?:{_PARAMETER}|[^\s"',;\\]++)(?:[;,] ?{_PARAMETER})*+""")
_TAG_VALUE = pattern(r"[^<\n]++")
_CLOSED = pattern(r"[^<\n]++</secret>")  # an element, and not what was put in a secret's place
# As in a validator's mapping from each field to its errors.
_COMPLAINT = pattern(
    r"""(?i)[a-z]++ [a-z][^"'\n]*?\.\\*+["']|(?:[a-z']++ )*?(?:must|should|not|is|be|too) [a-z]"""
    r"""|(?:[a-z]++ )*?(?:required|missing|invalid|blank|string)\\*+["' ]"""
)
_SCHEME = pattern(r"[A-Za-z]++ (?=\S)")
_ENDS_PAIR = pattern(r"""[^"'\n]*+["']\s*+[)\]}]""")
# A count, or a kind of token as a lexer names it.
_SMALL_NUMBER = pattern(r"\d{1,3}+(?=[\s,;)]|$)")
_KIND = pattern(r"(?:[A-Z][A-Za-z]++\.)?[A-Z_]{2,15}+(?=[\s,;)]|$)")
_STRUCTURE = pattern(r"""[\[{(](?:[\s"'\\\[{(\]})]|$|\w++[:=(])""")


def holds_secret(key: str, value: str) -> bool:
    """For a key and a value that come apart."""
    if (sure := _is_sure(key, "", "=")) is None or key == "pass" or is_placeholder(value):
        return False
    return sure or (key.lower().endswith("key") and looks_random(value, 12))


def without_values(text: str) -> str:
    lower = text.lower() if text.isascii() else text.translate(_LOWER)
    pieces, done, at = [], 0, 0
    while match := _NAME_AND_JOINT.search(lower, at):
        at = match.end("end")
        if span := _secret_after(match, text):
            pieces += [text[done : span[0]], SECRET]
            done = at = span[1]
    return "".join([*pieces, text[done:]]) if pieces else text


def _secret_after(match: re.Match[str], text: str) -> tuple[int, int] | None:
    before, joint = text[max(match.start() - 60, 0) : match.start()], match.lastgroup
    cut = len(before) - len(_matched(_START, before[::-1]))
    before, name = before[:cut], before[cut:] + text[match.start() : match.end("end")]
    if before[-1:] + name == SECRET[:-1] and not _CLOSED.match(text, match.end()):
        return None
    if (sure := _is_sure(name, before[-1:], match[joint or 0])) is None:
        return None
    start = match.end() + len(_matched(_WRAPPING, text, match.end()))
    quote = _matched(OPENING, text[start : start + 9])
    value = text[start + len(quote) : start + _PEEK].partition("\n")[0]
    if is_placeholder(value) or (quote and (len(quote.lstrip("\\")) == 2 or value[0] in ",)]}")):
        return None
    if not quote and (is_code(value) or _STRUCTURE.match(value) or value.rstrip(",;)").lower() == name.lower()):
        return None
    if not quote and name.lower().endswith(("pass", "key", "token")) and _SMALL_NUMBER.match(value):
        return None
    if not quote and name == "token" and before[-1:] not in ("?", "&", "-") and _KIND.match(value):
        return None
    if joint == "assign" and match[0].endswith("="):
        joint = "tight"  # as in a query or a variable, where no prose follows
    if not _gives_away(joint, sure, before, name, value, quoted=bool(quote)):
        return None
    header = name.lower().endswith(("authorization", "cookie")) and joint != "space"
    found = _matched(_TAG_VALUE if joint == "tag" else _HEADER_VALUE if header else _VALUE, text, start)
    if not quote and not found.startswith("{"):
        found = found.rstrip(",;)}]>")
    return (start, start + len(found)) if found else None


def _gives_away(joint: str | None, sure: bool, before: str, name: str, value: str, *, quoted: bool) -> bool:
    if name.startswith("-") and joint in ("comma", "space"):  # an option and its argument
        in_usage = value.split(" ")[0].strip("]<>").replace("_", "-") in name.upper()  # [--token TOKEN]
        return not (in_usage or value.startswith("-") or is_prose(value)) and (sure or looks_random(value))
    if joint == "comma":  # a pair, or merely a list of names
        if not quoted or _COMPLAINT.match(value) or _SURE.fullmatch(words_in(value.split("'")[0].split('"')[0])):
            return False
        paired = sure and _IN_PAIR.search(before) and _ENDS_PAIR.match(value)
        return bool(paired) or looks_random(value[len(_matched(_SCHEME, value)) :])
    if name == "PWD" and value.startswith("/"):
        return False
    if (not sure and _AFTER_PARSER.search(before)) or (joint == "colon" and not quoted and _TEST.search(name)):
        return looks_random(value, 16)
    if joint == "space":
        lower = name.lower()
        if quoted and (lower in ("password", "identified") or before.endswith(":")):
            return True
        named = lower != "identified" and (sure or lower.endswith("token") or name.isupper())
        return named and looks_random(value, 8) and not value.startswith(("/", "./", "http"))
    if not sure:
        return looks_random(value)
    if quoted:
        return joint != "colon" or not _COMPLAINT.match(value)
    return joint == "tight" or not is_prose(value)


@lru_cache(maxsize=512)
def _is_sure(name: str, mark: str, joint: str) -> bool | None:
    """None if it names no secret at all. `mark` is the character before it."""
    words, tight = words_in(name), joint in ("=", "%3d")
    if _SURE.search(words) or words == "identified":
        return True
    if mark in ("?", "&") and tight and words in ("key", "sig", "signature", "auth"):
        return True
    if (
        (name == "PASS" and not tight)
        or _NO_SECRET.search(words)
        or not (_DOUBTFUL.search(words) or name == "--key" or name.endswith("KEY"))
    ):
        return None
    variable = name.isupper() and "_" in name
    header = name.lower().startswith("x-")
    if words.endswith(("token", "pass", "pwd")):
        return tight or variable or header or name.startswith("-") or words == "pwd"
    return (variable and words.endswith("key") and joint.strip() != "") or header


def _matched(regex: re.Pattern[str], text: str, at: int = 0) -> str:
    return match[0] if (match := regex.match(text, at)) else ""
