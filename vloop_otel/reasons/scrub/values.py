"""How far a value reaches, and whether it can be a secret at all."""

from typing import Final

from vloop_otel.reasons.patterns import pattern

SECRET: Final = "<secret>"

# A quotation that is never closed runs to the end of its line. Inside other text, its marks come escaped.
QUOTED: Final = (
    r"""(?:\"{3}(?:[^"]|"(?!""))*+"{0,3}|'{3}(?:[^']|'(?!''))*+'{0,3}|\\++"[^"\n]*+"?|\\++'[^'\n]*+'?"""
    r"""|"(?:[^"\\\n]|\\.|""(?=\w))*+"?|'(?:[^'\\\n]|\\.|''(?=\w))*+'?|`[^`\n]*+`?|&quot;[^&\n]*+(?:&quot;)?)"""
)
OPENING: Final = pattern(r"""\\*+["'`]++|&quot;""")

_WORD = pattern(r"[\w.~+/=!@#$%^*|:-]++")
_WORDS = pattern(r"[A-Z]?[a-z]++|[A-Z]++(?![a-z])")
_NAME = pattern(
    r"[A-Za-z]{1,15}+\d{0,3}(?:(?:[_./-]|::)(?:[A-Za-z]{1,15}+\d{0,2}|\d))++"
    r"|[A-Z]{0,2}(?:[A-Z]?[a-z]{2,14}+)++|[A-Z]++\d{0,3}"
)
_PLACEHOLDER = pattern(
    r"""(?x)<(?:secret|value|n|path|email)> | \$(?:\{|\(|[A-Z_]++\b) | \{\{ | %[sv(] | [*.]{3}
    | \[?(?i:redacted|filtered) | (?i:none|null|nil|undefined|true|false)(?![\w@#$%!-])"""
)
# What follows "password:" in a validator's message, or in a declaration.
_PROSE = pattern(
    r"""(?x)(?:(?i:must|should|is|was|are|has|does|can(?:not|'t)?|could|may|not?|required?s?|field|input|invalid
      |missing|too|expect(?:ed|s)|this|the|an?|value|ensure|please|passwords?|at|too_\w++|blank|empty|needs
      |m(?:in|ax)(?:imum|_?length)?|incorrect|wrong|unknown|unable|failed|error|expired|permission|option
      |argument|flag|and|or|to|for|in|with|when|str(?:ing)?|bytes|int|number|bool(?:ean)?
      |any|yes|Optional|SecretStr|extra|contains|denied)
      (?=[.,;:)]*+(?:[\s"'\\\[<|]|$))
    | [A-Z]++(?:_[A-Z]++)++\b | &(?:'\w++\ |mut\ )?(?:str|[A-Z\[]) | \*?[A-Z]\w*+(?:<(?!/)|::)
    | [^\w\s]{1,3}(?:\s|$) )"""
)
# An expression in a quoted line of source.
_CODE = pattern(
    r"""(?x)(?:new|await)[ ]
    | [&*$]?[A-Za-z_]++(?:(?:\.|::|->)[A-Za-z_]++)*+!?(?:\((?:[)"'&]|[a-z_.]++[,)])|\[(?:["']|\w\]))
    | [a-z_]++\.[A-Za-z_]++\( | [a-z_]++\.[a-z_]*?(?:password|secret|token|key)\b
    | (?:self|this|os|process|settings|config|args|request|req)(?:\.[A-Za-z_]++)++(?!\d)"""
)


def words_in(name: str) -> str:
    """In lower case and with spaces, however the name joins them."""
    return " ".join(_WORDS.findall(name)).lower()


def is_placeholder(value: str) -> bool:
    return not value or bool(_PLACEHOLDER.match(value))


def is_prose(value: str) -> bool:
    return bool(_PROSE.match(value))


def is_code(value: str) -> bool:
    return bool(_CODE.match(value))


def looks_random(value: str, shortest: int = 6) -> bool:
    """Whether it starts with one word that is no name and no number. That decides where the place leaves a doubt."""
    word = match[0].rstrip(".:") if (match := _WORD.match(value)) else ""
    if len(word) < shortest or not any(map(str.isalpha, word)):
        return len(word) >= 16 and word.isdigit()
    return not _NAME.fullmatch(word) or (len(word) >= 20 and word.isalnum() and word.isupper())
