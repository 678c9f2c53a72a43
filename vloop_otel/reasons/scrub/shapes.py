"""Secrets that are known by their own shape."""

import re

from vloop_otel.reasons.patterns import pattern
from vloop_otel.reasons.scrub.values import SECRET

_SHORTEST_OPAQUE = 32

_PRIVATE_KEY = pattern(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:[^-]++|-(?!----))*+(?:-----END [A-Z0-9 ]{0,50}-----)?"
)
_TOKEN = pattern(
    r"""(?x)(?<![A-Za-z0-9_-])(?:
      eyJ[\w-]{5,}+\.[\w-]{2,}+\.[\w-]*+                         # JSON web token
    | (?:sk|pk|rk)[-_](?:live|test|proj|ant|or|lf|svcacct|admin)[-_][\w*-]{8,}+
    | sk-[\w*-]{13,}+
    | (?:gh[pousr]|hf|gsk|npm|whsec|r8|sk|shp(?:at|ca|pa|ss)|do[opr]_v1|lin_api|ntn|sbp|sntry[su])_[A-Za-z0-9]{16,}+
    | (?:github_pat_|gl(?:pat|rt|dt|ptt)-|gl(?:sa|c)_|lsv2_|xai-|pplx-|nvapi-|tvly-|pypi-Ag|AIza|GOCSPX-|dckr_pat_
        |pcsk_|xkeysib-|PMAK-|NRAK-|ATATT3|AGE-SECRET-KEY-)[\w-]{16,}+
    | (?:xox[a-z]|xapp)-[\w-]{10,}+
    | (?:AKIA|ASIA)[A-Z0-9]{16} | (?:dapi|key-)[0-9a-f]{32}
    | (?:ya29|SG|hv[sb])\.[\w.-]{20,}+ | bot\d{6,12}+:[\w-]{30,}+
    | hooks\.slack\.com/[\w/]++ | discord(?:app)?\.com/api/webhooks/[\w/-]++
    )"""
)
_OPAQUE = pattern(r"(?<![\w+/-])[\w+/-]{32,}+={0,2}")
_CASE_CHANGE = pattern(r"[a-z][A-Z0-9]|[0-9][A-Za-z]|[A-Z][0-9]")
_SHORTEST_TOKEN = 14


def without_private_keys(text: str) -> str:
    return _PRIVATE_KEY.sub(SECRET, text)


def without_keys(text: str) -> str:
    for word in text.split():
        if len(word) >= _SHORTEST_TOKEN and (len(word) >= _SHORTEST_OPAQUE or _TOKEN.search(word)):
            return _OPAQUE.sub(_opaque, _TOKEN.sub(SECRET, text))
    return text


def _opaque(match: re.Match[str]) -> str:
    """A long run of both cases and digits in no order is a key of some unknown service. Hashes and names are not."""
    token = match[0]
    mixed = token != token.lower() and token != token.upper() and any(map(str.isdigit, token))
    return SECRET if mixed and len(_CASE_CHANGE.findall(token)) * 5 >= len(token) else token
