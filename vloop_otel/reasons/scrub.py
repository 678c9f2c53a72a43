"""Removes e-mail addresses and secrets from text.

Every pattern starts at a literal or at the start of a token and does not backtrack, so time is linear. Substring
tests skip the patterns that cannot match, which for most reasons is all of them.
"""

import re

from vloop_otel.reasons.patterns import pattern

_SECRET = "<secret>"
_SHORTEST_TOKEN = 12
_SHORTEST_OPAQUE = 32

_PRIVATE_KEY = pattern(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:[^-]++|-(?!----))*+(?:-----END [A-Z0-9 ]{0,50}-----)?"
)
_URL_PASSWORD = pattern(r"(://[^\s/:'\"]{0,200}+:)(?:[^\s/@]{0,200}+@){1,5}")
_EMAIL = pattern(r"(?<![\w.+%-])(?:[\w.+%-]++'(?=\w))?[\w.+%-]++@(?:[\w-]++\.)+[^\W\d_]{2,}+")
_ENCODED_EMAIL = pattern(r"(?<![\w.+-])[\w.+-]++%40(?:[\w-]++\.)+[A-Za-z]{2,}+")
_TOKEN = pattern(
    r"""(?x)(?<![A-Za-z0-9_-])(?:
      eyJ[\w-]{5,}+\.[\w-]{2,}+\.[\w-]*+                         # JSON web token
    | (?:sk|pk|rk)[-_](?:live|test|proj|ant|or|lf|svcacct|admin)[-_][\w*-]{8,}+
    | sk-[\w*-]{13,}+
    | (?:gh[pousr]|hf|gsk|npm|whsec|r8|sk|shpat|dop_v1)_[A-Za-z0-9]{16,}+
    | (?:github_pat_|glpat-|glsa_|lsv2_|xai-|pplx-|nvapi-|tvly-|pypi-Ag|AIza|GOCSPX-)[\w-]{16,}+
    | (?:xox[a-z]|xapp)-[\w-]{10,}+
    | (?:AKIA|ASIA)[A-Z0-9]{16}
    | (?:ya29|SG|hvs)\.[\w.-]{20,}+
    | hooks\.slack\.com/[\w/]++ | discord(?:app)?\.com/api/webhooks/[\w/-]++
    )"""
)
_OPAQUE = pattern(r"(?<![\w+/-])[\w+/-]{32,}+={0,2}")
_CASE_CHANGE = pattern(r"[a-z][A-Z0-9]|[0-9][A-Za-z]|[A-Z][0-9]")
_SCHEME = pattern(r"(?i)\b(bearer +|(?-i:Basic) +)((?=[a-z]*+[\d._~+/=-][\w=]|[a-z]{20})[\w.~+/=-]{6,}+)")
_HEADER = pattern(
    r"""(?i)((?:authorization|cookie)\\?["']?(?:: *+"""
    r"""|=)\\?["']?)(?:(?:\w++ )?[^\s"',;]++(?:; [^\s"';=]++=[^\s"';]*+)*+)"""
)
_VALUE = r"""(?:\\"[^"\n]*+"?|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[^\s"'&]++)"""
_ASSIGNMENT = pattern(
    r"""(?ix)(
      (?: pass(?:word|wd|phrase) | (?<![a-z])(?:pwd|pass(?==)) | secret(?:[_-]?key(?:_base)?)? | credentials?
        | (?:api|access|private|account|signing|encryption|license|routing|subscription)[_ -]?key
        | token | (?<=[?&])(?:key|sig) | (?<=[?&-])signature(?==) )
      \\?["']?(?:\ ?=>?\ ?|\ ?:\ *+)
    | --(?:password|token|api-key|secret)\ | \b(?:password|identified\ by)\ (?=['"])
    )("""
    + _VALUE
    + ")"
)
# What follows "password:" or "token:" in a validator's or a parser's message is no secret.
_PROSE = pattern(
    r"(?i)(?:\[|<(?:secret|value|n)>|(?:must|should|is|not|required|field|string|input|invalid|missing|too"
    r"|expected|none|null)\b[.,;]?$)"
)
_PARSER_TOKEN = pattern(r"(?i)(?:unexpected|expected|unrecognized|next|stray) $")


def scrub(text: str) -> str:
    """Replace e-mail addresses with `<email>`, and keys, tokens and passwords with `<secret>`."""
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(_SECRET, text)
    if "@" in text:
        text = _EMAIL.sub("<email>", _URL_PASSWORD.sub(rf"\1{_SECRET}@", text))
    if "%40" in text:
        text = _ENCODED_EMAIL.sub("<email>", text)
    lower = text.lower()
    if "authorization" in lower or "cookie" in lower:
        text = _HEADER.sub(_header, text)
    if "bearer" in lower or "Basic " in text:
        text = _SCHEME.sub(rf"\1{_SECRET}", text)
    if (
        "pass" in lower
        or "key" in lower
        or "token" in lower
        or "secret" in lower
        or "pwd" in lower
        or "sig" in lower
        or "credential" in lower
        or "identified by" in lower
    ):
        text = _ASSIGNMENT.sub(_assignment, text)
    for word in text.split():
        if len(word) >= _SHORTEST_OPAQUE or (len(word) >= _SHORTEST_TOKEN and _TOKEN.search(word)):
            return _OPAQUE.sub(_opaque, _TOKEN.sub(_SECRET, text))
    return text


def _header(match: re.Match[str]) -> str:
    return match[0] if _PROSE.match(match[0][len(match[1]) :].partition(" ")[0]) else match[1] + _SECRET


def _assignment(match: re.Match[str]) -> str:
    name, value = match.groups()
    before = match.string[max(match.start() - 14, 0) : match.start()]
    if value in ("[", "{") or value.startswith(_SECRET):
        return match[0]
    if ":" in name and (_PROSE.match(value) or (name.startswith("token") and _PARSER_TOKEN.search(before))):
        return match[0]
    return name + _SECRET + value[len(value.rstrip(",;)}]")) :]


def _opaque(match: re.Match[str]) -> str:
    """A long run of both cases and digits in no order is a key of some unknown service. Hashes and names are not."""
    token = match[0]
    mixed = token != token.lower() and token != token.upper() and any(map(str.isdigit, token))
    return _SECRET if mixed and len(_CASE_CHANGE.findall(token)) * 5 >= len(token) else token
