"""Secrets that have no name beside them: in an address, after a short option, or as HTTP credentials."""

import re

from vloop_otel.reasons.patterns import pattern
from vloop_otel.reasons.scrub.values import QUOTED, SECRET, is_placeholder, is_prose, looks_random

# A password may hold a slash, but a port followed by a path is none.
_IN_URL = pattern(r"""(://[^\s/:'"]{0,200}+:)(?:(?!\d++[/?])[^\s@'"]{0,200}+@)(?:[^\s/@'"]{0,200}+@){0,4}""")
_AS_USER = pattern(r"(://)([\w.~%-]{12,200}+)(?=@|:x-oauth-basic@|:@)")
_HOST = (
    r"(?:(?:tcp|unix)?\(|\[[\da-f]*+:|/|(?!sha\d)[\w.-]{1,200}+(?::\d{2,5}\b|/\w)"
    r"|localhost\b|\d++(?:\.\d++){3}|[a-z]++(?![\w.@:-]))"
)
_IN_DSN = pattern(
    rf"""(?<![\w.-])((?!mailto:|npm:|\d)[\w.-]{{1,60}}+:(?!\\?/\\?/|\d++[/?]))(?:[^\s@'"<]{{1,100}}+@){{1,3}}(?={_HOST})"""
)
_IN_ORACLE = pattern(r"((?:jdbc:oracle:\w++:|sqlplus (?:-\w )?)\w{1,60}+/)[^\s@]{1,100}+@")

_GAP = r"""(?:\\?["']?,\ ?\\?["']?|\ |=)"""  # between two arguments, in a shell or in a list
_ARGUMENT = rf"""(?:{QUOTED}|[^\s"'\\]++)"""
_SHORT_OPTION = pattern(r"""-(?<=[\s"']-)(?:[uUpPabw]|-(?:proxy-)?user\b)""")
_USER = pattern(rf"""(-(?<=[\s"']-)(?:[uU]|-(?:proxy-)?user){_GAP}?["']?[\w.@-]{{0,100}}+:)(?!\d++\b|//)[^\s"']++""")
# The same letters mean a port or a parent elsewhere, so the program decides.
_OPTIONS = [
    pattern(rf"""(?x)(\b(?:{programs})\b[^\n|;]{{0,200}}?[\s"']-{option})(?!-){_ARGUMENT}""")
    for programs, option in (
        (r"mysql\w{0,5}|mariadb|7z", r"p(?![\s\"'],?\ )"),
        (r"sshpass|login|twine|mongo\w{0,7}", rf"p{_GAP}?"),
        (r"sqlcmd|bcp|(?:un)?zip|ipmitool|mosquitto_\w{3}", f"P{_GAP}"),
        ("redis-cli", f"a{_GAP}"),
        ("ldap[a-z]{3,6}", f"w{_GAP}"),
        ("curl", f"b{_GAP}"),
    )
]

_SCHEME = pattern(
    r"(?i)\b(bearer(?: ++|%20)|(?-i:Basic) ++)((?=[a-z]*+[\d._~+/=-][\w=]|[a-z]{20}|[a-z]{6,}+\d)[\w.~+/=-]{6,}+)"
)
_USER_AND_PASSWORD = pattern(
    r"""(?i)((?:auth|authentication|credentials?)(?:\\?["']?(?: ?=>? ?|: ?))?"""
    rf"""[(\[]b?(?:"[^"\n]{{0,100}}+"|'[^'\n]{{0,100}}+'), ?b?){QUOTED}(?=[)\]]|\.to)"""
)
# An HTTP client that refuses a header quotes its value without its name.
_REFUSED_HEADER = pattern(rf"(?i)((?:header(?: field)? value|has field value):? b?)(?!<){QUOTED}")
_REFUSED_BY_FETCH = pattern(r""""[^"]{1,500}+"(?= is an invalid header value)""")


def without_passwords_in_addresses(text: str) -> str:
    if "oracle" in text or "sqlplus" in text:
        text = _IN_ORACLE.sub(rf"\1{SECRET}@", text)
    if "://" in text:
        text = _IN_URL.sub(rf"\1{SECRET}@", _AS_USER.sub(_user, text))
    return _IN_DSN.sub(rf"\1{SECRET}@", text) if ":" in text else text


def without_passwords_in_commands(text: str) -> str:
    if not _SHORT_OPTION.search(text):
        return text
    for option in (_USER, *_OPTIONS):
        text = option.sub(_rest, text)
    return text


def without_credentials(text: str) -> str:
    if "header value" in text:
        text = _REFUSED_BY_FETCH.sub(SECRET, text)
    for place in (_REFUSED_HEADER, _USER_AND_PASSWORD, _SCHEME):
        text = place.sub(_rest, text)
    return text


def _user(match: re.Match[str]) -> str:
    return match[1] + SECRET if looks_random(match[2]) else match[0]


def _rest(match: re.Match[str]) -> str:
    value = match[0][len(match[1]) :]
    return match[0] if is_placeholder(value) or (value.isalpha() and is_prose(value)) else match[1] + SECRET
